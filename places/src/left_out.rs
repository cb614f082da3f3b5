//! What a build without the `drivers` feature has in place of the drivers and compilers: refusals.

use std::io;
use std::path::{Path, PathBuf};

use crate::compile::{Artifact, CompileError, CompileErrorKind, Request, Settings};
use crate::{Fault, FaultKind};

pub(crate) fn missing() -> Fault {
    let message = "this build has only `cpu` places and Rust kernels: enable the `drivers` feature of taskweft";
    Fault::new(FaultKind::Missing, message)
}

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

/// No compiler is ever called, so there is none.
#[derive(Debug)]
pub enum Reproducer {}

impl Reproducer {
    /// Cannot be called.
    pub fn write_to(&self, _: &Path) -> io::Result<PathBuf> {
        match *self {}
    }
}

/// Refuses MLIR.
pub mod mlir {
    use std::sync::Arc;

    use crate::compile::Artifact;
    use crate::{Argument, Device, Launch, Program, Result, Scalar, Stream};

    /// Nothing loads, so there is none.
    #[derive(Debug)]
    pub enum MlirProgram {}

    /// Fails, naming the feature.
    pub fn load(_: &Arc<dyn Device>, _: &Artifact, _: &str) -> Result<MlirProgram> {
        Err(super::missing())
    }

    impl MlirProgram {
        /// Cannot be called.
        pub fn check(&self, _: &[Argument], _: &[Scalar]) -> Result<()> {
            match *self {}
        }

        /// Cannot be called.
        pub fn scratch_bytes(&self) -> usize {
            match *self {}
        }
    }

    impl Program for MlirProgram {
        unsafe fn launch(&self, _: &Stream, _: Launch<'_>) -> Result<()> {
            match *self {}
        }
    }
}
