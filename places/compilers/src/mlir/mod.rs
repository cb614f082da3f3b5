//! Runs the functions of compiled MLIR.
//!
//! The buffers of a call are the function's tensor arguments, and then one for each result that is not
//! tied to an argument by `iree.abi.output`. Its scalars are the other arguments.

#[cfg_attr(not(feature = "iree-runtime"), path = "cpu/left_out.rs")]
mod cpu;
mod describe;
mod entry_point;
mod gpu;
mod guard;
mod ir;
mod numbers;
mod plan;
mod plan_reader;
#[cfg(all(test, feature = "iree-runtime"))]
mod plan_tests;
mod prepare;
mod results;
mod signature;
mod source;
mod text;

use std::fmt;
use std::sync::Arc;

use taskweft_places::{
    Argument, Command, Device, Dimensions, Encoder, Fault, FaultKind, Kind, Launch, Program,
    Result, Scalar,
};

pub use describe::{describe, functions};
pub(crate) use ir::Module;
pub(crate) use prepare::{Prepared, prepare, untested_version};
pub(crate) use source::Source;

use crate::artifact::{Artifact, family, part};
use crate::caller::{Alone, Caller, Resident};
use crate::parameters::Parameters;
use gpu::PlanProgram;
use signature::Signature;

/// IREE's code assumes that every buffer starts at a multiple of this.
const ALIGNMENT: usize = 64;

fn invalid(message: impl Into<String>) -> Fault {
    Fault::new(FaultKind::Invalid, message)
}

/// One function of an MLIR artifact, loaded on one device.
pub struct MlirProgram {
    signature: Signature,
    parameters: Parameters,
    scratch_bytes: usize,
    code: Code,
}

enum Code {
    Cpu(Box<cpu::Function>),
    Gpu(Arc<dyn Program>),
}

impl fmt::Debug for MlirProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MlirProgram")
            .field("signature", &self.signature)
            .field("scratch_bytes", &self.scratch_bytes)
            .finish_non_exhaustive()
    }
}

/// Loads a public function of an artifact that was compiled for this device's target.
pub fn load(
    device: &Arc<dyn Device>,
    artifact: &Artifact,
    function: &str,
    parameters: &Parameters,
) -> Result<MlirProgram> {
    let info = device.info();
    let refuse = |reason: String| {
        let place = format!("{}:{}", info.kind.prefix(), info.index);
        let message = format!("cannot run the MLIR function @{function} on {place}: {reason}");
        Fault::new(FaultKind::Compile, message)
    };
    let signature = Signature::find(artifact, function).map_err(refuse)?;
    let entry = &signature.entry;
    parameters.check_unchanged().map_err(refuse)?;
    let target = artifact.text(part::TARGET);
    if family(target) != Some(info.kind) {
        return Err(refuse(format!("it was compiled for {target}")));
    }
    let (code, scratch_bytes) = if info.kind == Kind::Cpu {
        let function = cpu::Function::load(artifact, &signature, parameters);
        (Code::Cpu(Box::new(function.map_err(refuse)?)), 0)
    } else {
        let plan = plan_reader::read(artifact, entry, &signature).map_err(refuse)?;
        let scratch_bytes = plan.scratch_bytes;
        let program = PlanProgram::load(&**device, artifact, plan)?;
        (Code::Gpu(Arc::new(program)), scratch_bytes)
    };
    Ok(MlirProgram {
        signature,
        parameters: parameters.clone(),
        scratch_bytes,
        code,
    })
}

impl MlirProgram {
    /// Checks the count, element types, shapes and access modes of a call, without its scratch buffer.
    /// It does not look at `Argument::buffer`.
    pub fn check(&self, buffers: &[Argument], scalars: &[Scalar]) -> Result<()> {
        self.signature
            .check(buffers, scalars)
            .and_then(|()| self.parameters.check_unchanged())
            .map_err(|problem| invalid(format!("cannot call @{}: {problem}", self.signature.name)))
    }

    /// The dynamic extents of the results that replace no argument, in order, for a launch that has
    /// only the arguments.
    ///
    /// # Safety
    /// They have passed `check_arguments`. On a `cpu` place the buffers are as for [`Program::expand`], and
    /// on any other their memory is not used.
    pub unsafe fn result_extents(&self, launch: Launch<'_>) -> Result<Vec<i64>> {
        match &self.code {
            // SAFETY: the same contract.
            Code::Cpu(function) => unsafe { function.result_extents(launch, &Alone) },
            Code::Gpu(_) => Err(invalid("this place cannot tell the extents of its results")),
        }
    }

    /// The transient memory of one call. Unless it is zero, a launch takes one more buffer, last, of
    /// at least this size.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// What it keeps on a `cpu` place. On any other it keeps no host memory.
    pub fn resident(&self) -> Vec<Resident> {
        match &self.code {
            Code::Cpu(function) => function.resident(),
            Code::Gpu(_) => Vec::new(),
        }
    }

    /// Frees the temporaries that it keeps for later calls on a `cpu` place.
    pub fn trim(&self) {
        if let Code::Cpu(function) = &self.code {
            function.trim();
        }
    }

    /// [`Program::expand`], for a caller that can stop a call on a `cpu` place, and lend it threads.
    ///
    /// # Safety
    /// As for `expand`.
    pub unsafe fn expand_for(
        &self,
        caller: &dyn Caller,
        launch: Launch<'_>,
        encoder: &mut dyn Encoder,
    ) -> Result<()> {
        let needed = self.scratch_bytes;
        let buffers = match launch.buffers {
            all if needed == 0 => all,
            [buffers @ .., scratch] if scratch.bytes >= needed => buffers,
            _ => return Err(invalid(format!("the call needs {needed} scratch bytes"))),
        };
        self.check(buffers, launch.scalars)?;
        let dimensions = Dimensions {
            items: [1; 3],
            group: None,
            shared_bytes: 0,
        };
        let launch = Launch {
            dimensions,
            ..launch
        };
        // SAFETY: `check` showed that the arguments suit the function. The caller promises the rest.
        unsafe {
            match &self.code {
                Code::Cpu(function) => function.call(launch, caller),
                Code::Gpu(program) => encoder.encode(Command::Launch(&**program, launch)),
            }
        }
    }
}

impl Program for MlirProgram {
    /// The function decides its own dimensions, so those of `launch` are ignored.
    unsafe fn expand(&self, launch: Launch<'_>, encoder: &mut dyn Encoder) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.expand_for(&Alone, launch, encoder) }
    }
}
