//! A kernel as one place runs it.

use std::sync::{Arc, OnceLock, Weak};

use taskweft_compilers::mlir::MlirProgram;
use taskweft_compilers::wgsl::WgslProgram;
use taskweft_places::{CommandList, Program};
use taskweft_scheduler::device::KernelCost;

use super::call::PlacedKernel;
use crate::core::engine::Dispatcher;

/// Bytes that a place's budget counts for as long as this lasts.
pub(crate) struct Reservation {
    pub dispatcher: Arc<Dispatcher>,
    pub bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.dispatcher.unreserve(self.bytes);
    }
}

/// What a function's weights count for on a `cpu` place. It is set as the last step of its load.
type Reserved = OnceLock<Vec<Arc<Reservation>>>;

/// Code that a driver has loaded. Only its place and running tasks own it, so closing unloads it.
pub(crate) enum Loaded {
    Mlir(Box<MlirProgram>, Reserved),
    Wgsl(WgslProgram),
    Unchecked(Arc<dyn Program>),
}

impl Loaded {
    /// For a caller that knows it to be an MLIR function.
    pub fn mlir(&self) -> &MlirProgram {
        match self {
            Self::Mlir(function, _) => function,
            _ => unreachable!("the kernel was loaded from MLIR"),
        }
    }

    #[inline]
    pub fn program(&self) -> &dyn Program {
        match self {
            Self::Mlir(program, _) => &**program,
            Self::Wgsl(program) => program,
            Self::Unchecked(program) => &**program,
        }
    }
}

/// A command list, with the code of each step that is no Rust kernel. Only its place and running tasks
/// own it, so closing destroys the driver's graphs of it. Those go before the code.
pub(crate) struct LoadedList {
    pub list: CommandList,
    pub programs: Vec<Option<Arc<Loaded>>>,
}

pub(crate) enum Code {
    Rust(Arc<PlacedKernel>),
    Loaded(Weak<Loaded>),
}

/// What a kernel remembers of a place. Every launch counts a reference to it, so that count has a
/// cache line to itself.
#[repr(align(128))]
pub(crate) struct Resolved {
    /// Stands for the place, and is gone with it.
    pub place: Weak<()>,
    pub unchecked: bool,
    pub code: Code,
    pub cost: Arc<KernelCost>,
}
