//! Turns a source into code for a place.

mod archive;
mod choice;
mod compiled;
mod compiler;
mod running;
mod signature;
mod source;

pub use archive::ParameterArchive;
pub use choice::CompilerInfo;
pub use compiled::Compiled;
pub(crate) use compiler::compile_error;
pub use compiler::{CompileError, Compiler, Language};
pub(crate) use running::{Built, Compiles};
pub use signature::{Signature, Value};
pub use source::Source;
