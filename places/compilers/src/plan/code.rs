//! The instructions of a plan.

use std::any::Any;
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, OnceLock};

use taskweft_places::Program;

use super::memory::Value;
use super::numbers::{Arithmetic, Format};
use crate::artifact::Key;
use crate::blob::Blob;

/// The position of a value in a run.
pub(crate) type Register = usize;

/// The position of a jump's target in [`Routine::labels`].
pub(crate) type Label = usize;

/// So many bytes from an offset of a range.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    pub of: Register,
    pub offset: Register,
    pub bytes: Register,
}

/// Where one has a result, that comes first.
pub(crate) enum Instruction {
    Compute(Register, Arithmetic, [Register; 2]),
    /// By a condition, the first of two values or the second.
    Select(Register, [Register; 3]),
    /// To each register from another, all at once.
    Move(Vec<(Register, Register)>),
    Jump(Label),
    JumpUnless(Register, Label),
    /// Fails the call with this message, unless the condition holds.
    Assert(Register, String),
    Global(Register, usize),
    SetGlobal(usize, Register),
    /// New memory of so many bytes.
    Allocate(Register, Register),
    /// Says that the contents of some memory are no longer needed.
    Release(Register),
    Length(Register, Register),
    View(Register, Part),
    /// A part of some weights at an aligned address, which is a copy if it is to be written.
    Weights {
        result: Register,
        part: Part,
        is_writable: bool,
    },
    /// The number at an offset of a range.
    Load(Register, Format, [Register; 2]),
    Copy {
        from: Part,
        to: Part,
    },
    Fill {
        value: Register,
        format: Format,
        to: Part,
    },
    /// The kernel's parameters are a pointer to each binding, and then the constants, of 32 bits each.
    Dispatch {
        kernel: usize,
        groups: [Register; 3],
        /// With whether the kernel writes them.
        bindings: Vec<(Part, bool)>,
        constants: Vec<Register>,
    },
}

/// A function of a plan, which ends after its last instruction.
#[derive(Default)]
pub(crate) struct Routine {
    pub instructions: Vec<Instruction>,
    pub labels: Vec<usize>,
    /// What the registers hold at the start. Those of constants never change.
    pub registers: Vec<Value>,
    pub arguments: Vec<Register>,
    pub results: Vec<Register>,
    /// The mutable globals that it uses, unless it is the initialiser.
    pub mutable: BTreeSet<usize>,
}

impl Routine {
    /// Whether it has any use for memory but its arguments', or for the host once it has begun.
    pub fn needs_memory(&self) -> bool {
        use Instruction::{Allocate, Global, Load, SetGlobal};
        let needs = |own: &_| matches!(own, Allocate(..) | Global(..) | SetGlobal(..) | Load(..));
        self.instructions.iter().any(needs)
    }
}

/// The size of a kernel's workgroups.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Workgroup {
    pub items: [usize; 3],
    pub shared_bytes: usize,
}

/// A global that holds bytes of the module or of an archive before any initialiser has run.
pub(crate) struct Weights {
    pub global: usize,
    pub bytes: Blob,
    /// Its bytes may differ between two loads of one module.
    pub is_parameter: bool,
}

/// The values of a module's globals on one device, once its initialisers have run.
pub(crate) struct Globals {
    pub(super) values: Vec<Value>,
    /// These globals are known by their addresses, which must not come to mean other bytes.
    pub(super) _parameters: Vec<Blob>,
}

/// One function of a module and that module's initialisers, loaded on one device.
pub struct Plan {
    pub(crate) module: Key,
    /// The initialisers, as one, and then the function's entry points.
    pub(crate) routines: Vec<Routine>,
    pub(crate) kernels: Vec<(Arc<dyn Program>, Workgroup)>,
    pub(crate) weights: Vec<Weights>,
    /// For each global, whether anything but an initialiser reads it.
    pub(crate) is_read: Vec<bool>,
    pub(crate) globals: OnceLock<Arc<Globals>>,
    /// Its own values of mutable globals, as its last call left them. A run takes them for its time.
    pub(crate) state: Mutex<HashMap<usize, Value>>,
    pub(crate) turns: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Plan {
    pub(crate) const INITIALISER: usize = 0;
}
