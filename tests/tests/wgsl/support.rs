//! Contexts, places and errors.

use taskweft::compile::Compiler;
use taskweft::{Context, Error, Place, Result};
use taskweft_places::testing::{has_c_compiler, or_skip};

pub fn compiler() -> Compiler {
    Compiler::new().cache_folder(concat!(env!("CARGO_TARGET_TMPDIR"), "/wgsl"))
}

pub fn context() -> Result<Context> {
    Context::builder().compiler(compiler()).build()
}

/// The place, if it is there and can run WGSL. If not, the test is noted as skipped.
pub fn place(ctx: &Context, name: &str) -> Option<Place> {
    or_skip(ctx.place(name)).filter(|_| !name.starts_with("cpu") || has_c_compiler())
}

#[track_caller]
pub fn assert_says(error: &Error, words: &[&str]) {
    let text = error.to_string();
    for word in words {
        assert!(text.contains(word), "{word:?} is not in: {text}");
    }
}
