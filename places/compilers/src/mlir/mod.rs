//! Runs the functions of compiled MLIR.
//!
//! The buffers of a call are the function's tensor arguments, and then one for each result that is not
//! tied to an argument by `iree.abi.output`. Its scalars are the other arguments.

#[cfg_attr(not(feature = "iree-runtime"), path = "cpu/left_out.rs")]
mod cpu;
mod describe;
mod entry_point;
mod extents;
mod gpu;
mod guard;
mod ir;
#[cfg(all(test, feature = "iree-runtime"))]
mod plan_tests;
mod prepare;
mod results;
mod signature;
mod source;
mod weights;

use std::fmt;
use std::sync::Arc;

use taskweft_places::{
    Argument, Device, Encoder, Fault, FaultKind, Kind, Launch, Program, Result, Scalar, invalid,
};

pub use describe::{describe, functions};
pub(crate) use ir::Module;
pub(crate) use prepare::{Prepared, prepare, untested_version};
pub(crate) use source::Source;

use crate::artifact::{Artifact, family, part};
use crate::caller::{Alone, Caller, Resident};
use crate::parameters::Parameters;
use crate::plan::{Plan, Run};
use signature::Signature;

/// One function of an MLIR artifact, loaded on one device.
pub struct MlirProgram {
    signature: Box<Signature>,
    parameters: Parameters,
    code: Code,
}

enum Code {
    Cpu(Box<cpu::Function>),
    Gpu(gpu::Function),
}

impl fmt::Debug for MlirProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MlirProgram")
            .field("signature", &self.signature)
            .finish_non_exhaustive()
    }
}

/// Adds the part that plans are read from, given the module after IREE's `executable-targets` phase.
pub(crate) fn add_plan(artifact: &mut Artifact, module: Module<'_>) {
    let plan = gpu::extract(module, &artifact.bytes);
    artifact.parts.insert(part::PLAN.into(), plan.into());
}

/// A warning for each public function that all places of this kind would refuse to load.
pub(crate) fn refusals(artifact: &Artifact, kind: Kind) -> Vec<String> {
    let module = (kind != Kind::Cpu).then(|| gpu::parse(artifact));
    let refusal = |(function, signature): (String, std::result::Result<Signature, String>)| {
        let outcome = signature.and_then(|signature| match &module {
            Some(module) => gpu::Outline::read(artifact, module.as_ref()?, &signature).map(drop),
            None => Ok(()),
        });
        let (reason, places) = (outcome.err()?, kind.prefix());
        Some(format!(
            "`{places}` places will refuse @{function}: {reason}"
        ))
    };
    let functions = Signature::all(artifact).into_iter().flatten();
    functions.filter_map(refusal).collect()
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
    weights::check(artifact, parameters).map_err(refuse)?;
    let target = artifact.text(part::TARGET);
    if family(target) != Some(info.kind) {
        return Err(refuse(format!("it was compiled for {target}")));
    }
    let code = if info.kind == Kind::Cpu {
        let function = cpu::Function::load(artifact, &signature, parameters);
        Code::Cpu(Box::new(function.map_err(refuse)?))
    } else {
        let module = gpu::parse(artifact).map_err(refuse)?;
        let outline = gpu::Outline::read(artifact, &module, &signature).map_err(refuse)?;
        let weights = outline.weights(parameters).map_err(refuse)?;
        let load_kernel =
            |image: &[u8], entry: &str| device.load(taskweft_places::Code::Binary { image, entry });
        Code::Gpu(outline.load(weights, &load_kernel)?)
    };
    Ok(MlirProgram {
        signature: Box::new(signature),
        parameters: parameters.clone(),
        code,
    })
}

impl MlirProgram {
    /// Checks the count, element types, shapes and access modes of a call.
    /// It does not look at `Argument::buffer`.
    pub fn check(&self, buffers: &[Argument], scalars: &[Scalar]) -> Result<()> {
        self.signature
            .check(buffers, scalars)
            .and_then(|()| self.parameters.check_unchanged())
            .map_err(|problem| invalid(format!("cannot call @{}: {problem}", self.signature.name)))
    }

    /// The dynamic extents of the results that replace no argument, in order, for a launch that has
    /// only the arguments. This is for a `cpu` place, and [`start_sizing`](Self::start_sizing) for any other.
    ///
    /// # Safety
    /// They have passed `check_arguments`, and the buffers are as for [`Program::expand`].
    pub unsafe fn result_extents(
        &self,
        caller: &dyn Caller,
        launch: Launch<'_>,
    ) -> Result<Vec<i64>> {
        match &self.code {
            // SAFETY: the same contract.
            Code::Cpu(function) => unsafe { function.result_extents(launch, caller) },
            Code::Gpu(_) => Err(invalid("a plan tells its extents only in stages")),
        }
    }

    /// On a `cpu` place, those extents if the arguments' shapes and the scalars tell them, which is mostly a
    /// little arithmetic. They have passed `check_arguments`. It does not look at `Argument::buffer`.
    pub fn extents_from_shapes(
        &self,
        buffers: &[Argument],
        scalars: &[Scalar],
    ) -> Option<Vec<i64>> {
        match &self.code {
            Code::Cpu(function) => function.extents_from_shapes(buffers, scalars),
            Code::Gpu(_) => None,
        }
    }

    fn on_gpu(&self) -> Option<&gpu::Function> {
        match &self.code {
            Code::Cpu(_) => None,
            Code::Gpu(function) => Some(function),
        }
    }

    /// On a CUDA or HIP place, its plan, whose globals must be initialised before any call.
    pub fn plan(&self) -> Option<&Arc<Plan>> {
        Some(&self.on_gpu()?.plan)
    }

    /// Whether a call can only be made in stages, so that [`Program::expand`] refuses it.
    pub fn needs_stages(&self) -> bool {
        self.on_gpu().is_some_and(|function| function.needs_memory)
    }

    /// [Checks](Self::check) a call, and on a CUDA or HIP place starts its plan.
    pub fn start(&self, buffers: &[Argument], scalars: &[Scalar]) -> Result<Option<Run>> {
        self.check(buffers, scalars)?;
        Ok(self
            .on_gpu()
            .map(|function| function.start(buffers, scalars)))
    }

    /// On a CUDA or HIP place, starts the run whose results are the [extents](Self::result_extents). The
    /// arguments have passed `check_arguments`.
    pub fn start_sizing(&self, buffers: &[Argument], scalars: &[Scalar]) -> Option<Run> {
        Some(self.on_gpu()?.start_sizing(buffers, scalars))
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
        self.check(launch.buffers, launch.scalars)?;
        // SAFETY: `check` showed that the arguments suit the function. The caller promises the rest.
        unsafe {
            match &self.code {
                Code::Cpu(function) => function.call(launch, caller),
                Code::Gpu(function) => function.expand(launch, encoder),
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
