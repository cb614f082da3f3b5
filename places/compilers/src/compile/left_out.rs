//! The compiler of a build without the `drivers` feature.

use std::sync::Arc;

use taskweft_places::{Device, DeviceInfo, Fault, Program};

use super::{Artifact, Choice, CompileError, CompileErrorKind, Key, Language, Request, Settings};
use crate::left_out::missing;
use crate::wgsl::WgslProgram;

/// Refuses every request.
#[derive(Clone, Debug)]
pub struct Compiler;

fn refuse<T>() -> Result<T, CompileError> {
    Err(CompileError::new(
        CompileErrorKind::Missing,
        missing().message,
    ))
}

impl Compiler {
    /// Ignores the settings.
    pub fn new(_: Settings) -> Self {
        Self
    }

    /// There is nothing to remember.
    pub fn remembering(self) -> Self {
        self
    }

    /// Fails, naming the feature.
    pub fn choice(&self, _: Language, _: &DeviceInfo) -> Result<Choice, CompileError> {
        refuse()
    }

    /// Fails, naming the feature.
    pub fn prepare(&self, _: Request, _: Option<Arc<dyn Device>>) -> Result<Job, CompileError> {
        refuse()
    }

    /// Fails, naming the feature.
    pub fn compile(&self, _: &Request) -> Result<Artifact, CompileError> {
        refuse()
    }
}

/// Nothing is prepared, so there is none, and no method can be called.
#[derive(Debug)]
pub enum Job {}

#[allow(missing_docs)]
impl Job {
    pub fn request(&self) -> &Request {
        match *self {}
    }

    pub fn key(&self) -> Key {
        match *self {}
    }

    pub fn cached(&self) -> Option<Artifact> {
        match *self {}
    }

    pub fn build(&self) -> Result<Artifact, CompileError> {
        match *self {}
    }

    pub fn explain(&self, _: CompileError) -> CompileError {
        match *self {}
    }

    pub fn discard(&self) {}

    pub fn load_wgsl(&self, _: &dyn Device, _: Option<&Artifact>) -> Result<WgslProgram, Fault> {
        match *self {}
    }

    pub fn load_source(&self, _: &dyn Device, _: &str) -> Result<Arc<dyn Program>, Fault> {
        match *self {}
    }
}

/// Nothing is compiled, so nothing is written, and every file is refused.
#[allow(missing_docs)]
pub mod compiled_file {
    use std::io;
    use std::path::Path;

    use crate::artifact::Artifact;
    use crate::blob::Blob;
    use crate::left_out::missing;

    pub fn encode(_: &Artifact) -> Vec<u8> {
        Vec::new()
    }

    pub fn decode(_: &Blob) -> io::Result<Artifact> {
        Err(io::Error::other(missing()))
    }

    pub fn read(_: &Path) -> io::Result<Artifact> {
        Err(io::Error::other(missing()))
    }
}
