//! Turns a source into code for a place.

mod compiler;
mod running;
mod source;

pub use compiler::{CompileError, Compiled, Compiler, Language};
pub(crate) use running::Compiles;
pub use source::Source;
