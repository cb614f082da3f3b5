//! What a build without the `drivers` feature has in place of MLIR and of reproducers: refusals.

use std::io;
use std::path::{Path, PathBuf};

use taskweft_places::{Fault, FaultKind};

pub(crate) fn missing() -> Fault {
    let message = "this build has only `cpu` places and Rust kernels: enable the `drivers` feature of taskweft, or for WGSL its `wgsl` feature";
    Fault::new(FaultKind::Missing, message)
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

/// No source is ever read.
#[derive(Debug)]
pub struct LargeFile;

impl LargeFile {
    /// Ignores the file.
    pub fn new(_: std::fs::File) -> io::Result<Self> {
        Ok(Self)
    }
}

/// Refuses MLIR.
pub mod mlir {
    use std::sync::Arc;

    use taskweft_places::{Argument, Device, Encoder, Launch, Program, Result, Scalar};

    use crate::artifact::Artifact;
    use crate::caller::{Caller, Resident};
    use crate::function::{Function, NewResult};
    use crate::parameters::Parameters;
    use crate::plan::{Plan, Run};

    /// Nothing loads, so there is none.
    #[derive(Debug)]
    pub enum MlirProgram {}

    /// Fails, naming the feature.
    pub fn load(_: &Arc<dyn Device>, _: &Artifact, _: &str, _: &Parameters) -> Result<MlirProgram> {
        Err(super::missing())
    }

    /// There is no artifact, so there are none.
    pub fn functions(_: &Artifact) -> Vec<String> {
        Vec::new()
    }

    /// Fails, naming the feature.
    pub fn describe(_: &Artifact, _: &str) -> std::result::Result<Function, String> {
        Err(super::missing().message)
    }

    impl MlirProgram {
        /// Cannot be called.
        pub fn check_arguments(&self, _: &[Argument], _: &[Scalar]) -> Result<()> {
            match *self {}
        }

        /// Cannot be called.
        pub fn has_dynamic_results(&self) -> bool {
            match *self {}
        }

        /// # Safety
        /// Cannot be called.
        pub unsafe fn result_extents(&self, _: &dyn Caller, _: Launch<'_>) -> Result<Vec<i64>> {
            match *self {}
        }

        /// Cannot be called.
        pub fn extents_from_shapes(&self, _: &[Argument], _: &[Scalar]) -> Option<Vec<i64>> {
            match *self {}
        }

        /// Cannot be called.
        pub fn new_results(&self, _: &[i64]) -> Result<Vec<NewResult>> {
            match *self {}
        }

        /// Cannot be called.
        pub fn check(&self, _: &[Argument], _: &[Scalar]) -> Result<()> {
            match *self {}
        }

        /// Cannot be called.
        pub fn plan(&self) -> Option<&Arc<Plan>> {
            match *self {}
        }

        /// Cannot be called.
        pub fn start_sizing(&self, _: &[Argument], _: &[Scalar]) -> Option<Run> {
            match *self {}
        }

        /// Cannot be called.
        pub fn needs_stages(&self) -> bool {
            match *self {}
        }

        /// Cannot be called.
        pub fn start(&self, _: &[Argument], _: &[Scalar]) -> Result<Option<Run>> {
            match *self {}
        }

        /// Cannot be called.
        pub fn trim(&self) {
            match *self {}
        }

        /// Cannot be called.
        pub fn resident(&self) -> Vec<Resident> {
            match *self {}
        }

        /// # Safety
        /// Cannot be called.
        pub unsafe fn expand_for(
            &self,
            _: &dyn Caller,
            _: Launch<'_>,
            _: &mut dyn Encoder,
        ) -> Result<()> {
            match *self {}
        }
    }

    impl Program for MlirProgram {}
}
