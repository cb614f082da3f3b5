//! A context's compiles that are under way.

use std::collections::HashMap;
use std::sync::Arc;

use taskweft_compilers::compile::{Artifact, Request};
use taskweft_scheduler::sync::Mutex;

use super::compiler::Compiler;
use crate::base::error::Result;
use crate::base::promise::Promise;
use crate::base::semaphore::Semaphore;

type Compiling = Arc<Promise<Result<Arc<Artifact>>>>;

/// A context's compiler and the compiles that are under way.
pub(crate) struct Compiles {
    pub compiler: Compiler,
    pub threads: Arc<Semaphore>,
    pub running: Mutex<HashMap<Request, Compiling>>,
}

impl Compiles {
    pub fn new(compiler: Compiler, at_once: usize) -> Self {
        Self {
            compiler,
            threads: Semaphore::new(at_once),
            running: Mutex::default(),
        }
    }
}
