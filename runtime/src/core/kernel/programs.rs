//! The kernels that a place has loaded.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use taskweft_compilers::mlir::MlirProgram;
use taskweft_places::Program;
use taskweft_scheduler::sync::Mutex;

use super::call::RustKernel;
use super::definition::Definition;
use crate::base::error::Result;
use crate::base::promise::Promise;

#[derive(Clone)]
pub(crate) enum Loaded {
    Rust(Arc<RustKernel>),
    Mlir(Arc<MlirProgram>),
    Unchecked(Arc<dyn Program>),
}

type Entry = (Weak<Definition>, Arc<Promise<Result<Loaded>>>);

/// A place's kernels, by the address of their definition and the index of the implementation.
#[derive(Default)]
pub(crate) struct Programs(pub Mutex<HashMap<(usize, usize), Entry>>);
