//! Makes [plans](crate::plan) of the functions of a module that was compiled for CUDA or HIP.

mod affine;
mod extract;
mod globals;
mod reader;

use std::sync::{Arc, Mutex, OnceLock};

use taskweft_places::{Argument, Encoder, Fault, Launch, Program, Scalar, invalid};

use super::ir::Module;
use super::prepare::untested_version;
use super::signature::{Signature, bits};
use crate::artifact::{Artifact, part};
use crate::parameters::Parameters;
use crate::plan::code::{Routine, Weights};
use crate::plan::memory::{Range, Value};
use crate::plan::{Plan, Run};
pub(super) use extract::extract;
use globals::Global;
use reader::{Kernel, ModuleReader};

/// The positions of a function's entry points among the routines of its plan.
const ENTRY: usize = Plan::INITIALISER + 1;
const SIZES_ENTRY: usize = ENTRY + 1;

/// Loads the kernel of this name from a binary.
pub(super) type LoadKernel<'a> = &'a dyn Fn(&[u8], &str) -> Result<Arc<dyn Program>, Fault>;

/// The host's code of an artifact, or the reason why no plan can be read from it.
pub(super) fn parse(artifact: &Artifact) -> Result<Module<'_>, String> {
    let version = artifact.text(part::VERSION);
    if untested_version(version).is_some() {
        return Err(format!("the plans of IREE {version} are not known"));
    }
    Module::parse(artifact.text(part::PLAN)).map_err(|why| format!("its plan is unreadable: {why}"))
}

/// A function's plan, before anything is loaded.
pub(super) struct Outline<'a> {
    artifact: &'a Artifact,
    signature: &'a Signature,
    routines: Vec<Routine>,
    kernels: Vec<(Kernel, &'a [u8])>,
    globals: Vec<(Global, bool)>,
}

impl<'a> Outline<'a> {
    /// Fails with the reason why every place refuses the function, whatever its parameters.
    pub fn read(
        artifact: &'a Artifact,
        module: &Module<'_>,
        signature: &'a Signature,
    ) -> Result<Self, String> {
        let mut reader = ModuleReader::new(&module.root);
        let mut routines = vec![reader.initialiser()?];
        for entry in [&signature.entry].into_iter().chain(&signature.sizes_entry) {
            routines.push(reader.function(entry)?);
        }
        let with_binary = |kernel: Kernel| match binary(artifact, &kernel) {
            Some((binary, entry)) => Ok((Kernel { entry, ..kernel }, binary)),
            None => Err(format!("the compiler left no binary for {}", kernel.entry)),
        };
        Ok(Self {
            artifact,
            signature,
            routines,
            kernels: (reader.kernels.into_iter().map(with_binary)).collect::<Result<_, _>>()?,
            globals: reader.globals.all,
        })
    }

    /// Finds its weights, but reads none.
    pub fn weights(&self, parameters: &Parameters) -> Result<Vec<Weights>, String> {
        let mut weights = Vec::new();
        for (global, (own, _)) in self.globals.iter().enumerate() {
            let bytes = match own {
                Global::Named(_) => continue,
                Global::Parameter(scope, name) => parameters.find(scope, name)?.bytes()?,
                &Global::Constant(offset, bytes) => (self.artifact.bytes.slice(offset, bytes))
                    .ok_or("a constant lies outside its module")?,
            };
            weights.push(Weights {
                global,
                bytes,
                is_parameter: matches!(own, Global::Parameter(..)),
            });
        }
        Ok(weights)
    }

    pub fn load(
        self,
        weights: Vec<Weights>,
        load_kernel: LoadKernel<'_>,
    ) -> Result<Function, Fault> {
        let load = |(kernel, binary): &(Kernel, &[u8])| {
            Ok((load_kernel(binary, &kernel.entry)?, kernel.group))
        };
        Ok(Function {
            name: format!("@{}", self.signature.name).into(),
            signature: Arc::new(self.signature.clone()),
            needs_memory: self.signature.has_status() || self.routines[ENTRY].needs_memory(),
            plan: Arc::new(Plan {
                module: self.artifact.key,
                kernels: self
                    .kernels
                    .iter()
                    .map(load)
                    .collect::<Result<_, Fault>>()?,
                routines: self.routines,
                weights,
                is_read: self.globals.iter().map(|&(_, is_read)| is_read).collect(),
                globals: OnceLock::new(),
                state: Mutex::default(),
                turns: OnceLock::new(),
            }),
        })
    }
}

/// The device binary that holds a kernel, which is its own or else the one that all were linked into, and
/// the kernel's name there.
fn binary<'a>(artifact: &'a Artifact, kernel: &Kernel) -> Option<(&'a [u8], String)> {
    let binaries = || {
        artifact.parts.iter().filter_map(|(name, bytes)| {
            let (stem, extension) = name.strip_prefix(part::BINARY)?.rsplit_once('.')?;
            let entry = match extension {
                "ptx" => ptx_name(&kernel.entry),
                "hsaco" | "so" => kernel.entry.clone(),
                _ => return None,
            };
            Some((stem, &bytes[..], entry))
        })
    };
    // One executable's name may be the end of another's.
    let own = binaries().filter(|(stem, ..)| stem.ends_with(&kernel.binary));
    let own = own.min_by_key(|(stem, ..)| stem.len());
    let linked = || binaries().find(|(stem, ..)| stem.contains("_linked"));
    own.or_else(|| linked().filter(|_| binaries().count() == 1))
        .map(|(_, binary, entry)| (binary, entry))
}

/// IREE replaces each byte that PTX may not have in a name.
fn ptx_name(symbol: &str) -> String {
    let allowed = |byte: u8| match byte.is_ascii_alphanumeric() {
        true => char::from(byte),
        false => '_',
    };
    symbol.bytes().map(allowed).collect()
}

/// One function, loaded on one device.
pub(super) struct Function {
    pub plan: Arc<Plan>,
    /// Whether a call takes more than its own buffers, or more than one operation.
    pub needs_memory: bool,
    name: Arc<str>,
    signature: Arc<Signature>,
}

impl Function {
    /// The arguments suit the signature. It looks at no buffer's memory.
    pub fn start(&self, buffers: &[Argument], scalars: &[Scalar]) -> Run {
        let status = (self.signature.has_status()).then(|| Range::temporary(size_of::<i32>()));
        let mut run = self.run(ENTRY, buffers, status.clone(), scalars);
        if let Some(status) = status {
            let signature = self.signature.clone();
            run.watch(status, move |code| signature.failure(code));
        }
        run
    }

    /// The same for a function with results of dynamic extents, given only its arguments.
    pub fn start_sizing(&self, buffers: &[Argument], scalars: &[Scalar]) -> Run {
        self.run(SIZES_ENTRY, buffers, None, scalars)
    }

    fn run(
        &self,
        entry: usize,
        buffers: &[Argument],
        status: Option<Range>,
        scalars: &[Scalar],
    ) -> Run {
        let slots = || self.signature.buffers.iter().zip(buffers);
        let ranges = slots().enumerate().map(|(position, (slot, buffer))| {
            Range::of_call(
                position,
                buffer.bytes,
                entry == ENTRY && slot.result.is_some(),
            )
        });
        let extents = slots().flat_map(|(slot, buffer)| {
            (slot.tensor.dynamic_axes()).map(|axis| buffer.shape[axis] as u64)
        });
        let numbers = extents.chain(Scalar::values(scalars).map(bits));
        let arguments = ranges
            .chain(status)
            .map(Value::Range)
            .chain(numbers.map(Value::Number));
        Run::new(&self.plan, entry, self.name.clone(), arguments)
    }

    /// Makes a whole call, unless it needs memory.
    ///
    /// # Safety
    /// As for `Program::expand`.
    pub unsafe fn expand(
        &self,
        launch: Launch<'_>,
        encoder: &mut dyn Encoder,
    ) -> Result<(), Fault> {
        if self.needs_memory {
            let message = format!("{} needs memory, and so runs only in stages", self.name);
            return Err(invalid(message));
        }
        let mut run = self.start(launch.buffers, launch.scalars);
        loop {
            let stage = run.next_stage()?;
            // SAFETY: the caller's promise, and such a stage takes the call's buffers alone.
            unsafe { stage.expand(launch, encoder)? };
            if stage.is_last() {
                return Ok(());
            }
        }
    }
}
