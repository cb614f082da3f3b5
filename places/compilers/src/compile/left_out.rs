//! The compiler of a build without the `drivers` feature.

use super::{Artifact, CompileError, CompileErrorKind, Request, Settings};
use crate::left_out::missing;

/// Refuses every request.
#[derive(Debug)]
pub struct Compiler;

impl Compiler {
    /// Ignores the settings.
    pub fn new(_: Settings) -> Self {
        Self
    }

    /// There is no cache.
    pub fn cached(&self, _: &Request) -> Option<Artifact> {
        None
    }

    /// Fails, naming the feature.
    pub fn compile(&self, _: &Request) -> Result<Artifact, CompileError> {
        Err(CompileError::new(
            CompileErrorKind::Missing,
            missing().message,
        ))
    }
}
