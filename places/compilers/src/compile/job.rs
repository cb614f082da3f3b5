//! Takes one request through the cache and, if need be, a compiler.

use std::sync::Arc;

use taskweft_places::{Code, Device, Fault, Kind, Program, invalid};

use super::cache::Cache;
use super::entry::{self, Key};
use super::headers::Headers;
use super::inputs::{self, Inputs};
use super::recent::Recent;
use super::request::is_utf16;
use super::sandbox::Sandbox;
use super::target::Target;
use super::tool::Tool;
use super::version::Version;
use super::{Artifact, CompileError, CompileErrorKind, Language, Request, Settings, StandIn};
use super::{compiled_file, find, iree, opencl, processor, rtc, wgsl};
use crate::artifact::part;
use crate::wgsl::WgslProgram;
use crate::wgsl::signature::symbol;

/// Part of every cache key. Raise the number when the same request would give another artifact, as
/// after a change to the entry format, our flags or the MLIR entry points.
const FORMAT: &str = concat!("taskweft ", env!("CARGO_PKG_VERSION"), " format 9");

/// What compiles a request.
enum Maker {
    Tool(Tool),
    Driver(Arc<dyn Device>),
    /// Nothing: this stands for its source.
    Ready(Artifact),
}

/// A request whose compiler has been found, and whose files have been read.
pub struct Job {
    request: Request,
    /// If the request is a translation of WGSL.
    origin: Option<wgsl::Origin>,
    settings: Settings,
    recent: Option<Arc<Recent>>,
    target: Target,
    maker: Maker,
    headers: Headers,
    inputs: Inputs,
    key: Key,
}

impl Job {
    pub(super) fn new(
        request: Request,
        device: Option<Arc<dyn Device>>,
        settings: &Settings,
        recent: Option<Arc<Recent>>,
    ) -> Result<Self, CompileError> {
        let (request, origin) = lower(&request).map_err(|error| explain(&request, error))?;
        let (target, maker) =
            choose(&request, device, settings).map_err(|error| explain(&request, error))?;
        let headers = match &maker {
            Maker::Tool(tool) => Headers::of(tool),
            Maker::Driver(_) | Maker::Ready(_) => Headers::of_opencl(),
        };
        let inputs = Inputs::of(&request, &headers);
        Ok(Self {
            key: key(&request, &target, &maker, &inputs, settings),
            request,
            origin,
            settings: settings.clone(),
            recent,
            target,
            maker,
            headers,
            inputs,
        })
    }

    /// What was asked for, or for WGSL its translation.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// Jobs with equal keys give the same artifact.
    pub fn key(&self) -> Key {
        self.key
    }

    /// The artifact, if the cache has it. This loads no compiler and starts no process.
    pub fn cached(&self) -> Option<Artifact> {
        if let Maker::Ready(artifact) = &self.maker {
            return Some(artifact.clone());
        }
        let is_current = |artifact: &Artifact| {
            (artifact.parts.get(part::WATCHED)).is_none_or(|record| inputs::unchanged(record))
        };
        let remembered = (self.recent.as_ref()).and_then(|recent| recent.load(&self.key));
        let stored = || (Cache::new(&self.settings)?.load(&self.key)).filter(is_current);
        let artifact = remembered.filter(is_current).or_else(stored)?;
        Some(self.hand_over(artifact, true))
    }

    /// The artifact, from the cache or else from the compiler. An error holds no name of this
    /// request's, so that all jobs of one key can share it. See [`Job::explain`].
    pub fn build(&self) -> Result<Artifact, CompileError> {
        let cache = Cache::new(&self.settings);
        let _turn = cache.as_ref().map(|cache| cache.take_turn(&self.key));
        if let Some(artifact) = self.cached() {
            return Ok(artifact);
        }
        let mut artifact = self.run(self.target.family != Kind::Cpu)?;
        if let Err(reason) = self.store(cache.as_ref(), &artifact) {
            let warning = format!("the kernel was not cached: {reason}");
            artifact.warnings.extend(cache.map(|_| warning));
        }
        Ok(self.hand_over(artifact, false))
    }

    /// Puts this request's names into an error of [`Job::build`].
    pub fn explain(&self, error: CompileError) -> CompileError {
        explain(&self.request, error)
    }

    /// Drops the cache's entry, which a driver has refused.
    pub fn discard(&self) {
        Cache::new(&self.settings).inspect(|cache| cache.remove(&self.key));
        self.recent.iter().for_each(|all| all.remove(&self.key));
    }

    /// Loads OpenCL C with no image in between, for a driver that does not take back its own.
    pub fn load_source(&self, device: &dyn Device, entry: &str) -> Result<Arc<dyn Program>, Fault> {
        opencl::load(device, &self.request, &self.inputs, entry)
    }

    /// Loads the entry point of a request for WGSL: from this job's artifact, or with none as
    /// [`Job::load_source`] does.
    pub fn load_wgsl(
        &self,
        device: &dyn Device,
        artifact: Option<&Artifact>,
    ) -> Result<WgslProgram, Fault> {
        let not_wgsl = || invalid("the source is not WGSL");
        let entry = self.origin.as_ref().and_then(|own| own.entry.clone());
        let (nth, signature) = entry.ok_or_else(not_wgsl)?;
        let entry = &symbol(nth);
        let program = match artifact.map(|artifact| &artifact.bytes[..]) {
            Some(library) if self.request.language == Language::C => {
                // SAFETY: the artifact is this job's, and its program is only the one below.
                device.load(Code::Host(unsafe {
                    wgsl::host_kernel(library, nth, &self.settings)
                }?))
            }
            Some(image) => device.load(Code::Binary { image, entry }),
            None => self.load_source(device, entry),
        };
        Ok(WgslProgram {
            signature,
            kind: device.info().kind,
            program: program?,
        })
    }

    pub(super) fn run(&self, keep_plan: bool) -> Result<Artifact, CompileError> {
        let (request, target, inputs) = (&in_memory(&self.request)?, &self.target, &self.inputs);
        check(request)?;
        let mut artifact = match &self.maker {
            Maker::Ready(artifact) => return Ok(artifact.clone()),
            Maker::Driver(device) => opencl::compile(&**device, request, inputs)?,
            Maker::Tool(tool) => {
                let sandbox = &mut Sandbox::open(tool, &self.settings)?;
                let mut artifact = match request.language {
                    Language::Mlir => iree::compile(sandbox, request, &target.flags, keep_plan),
                    Language::C => wgsl::compile_for_host(sandbox, request, &target.flags),
                    _ => rtc::compile(sandbox, request, &target.flags, &self.headers, inputs),
                }?;
                if (request.language, target.family) == (Language::Mlir, Kind::Cpu) {
                    let chosen = processor::chosen_by(&request.options, sandbox)?;
                    (artifact.parts).extend(chosen.map(|own| (part::PROCESSOR.into(), own.into())));
                }
                artifact
            }
        };
        artifact.warnings.retain(|warning| !warning.is_empty());
        artifact.warnings.extend(target.warnings.iter().cloned());
        Ok(artifact)
    }

    fn store(&self, cache: Option<&Cache>, artifact: &Artifact) -> Result<(), String> {
        if let Some(reason) = &self.inputs.unknown {
            return Err(reason.clone());
        }
        if Inputs::of(&self.request, &self.headers).digest != self.inputs.digest {
            return Err("a file changed during the compile".into());
        }
        let stored = cache.map_or(Ok(false), |cache| cache.store(&self.key, artifact));
        if let (Some(recent), Ok(false) | Err(_)) = (&self.recent, &stored) {
            recent.store(&self.key, artifact);
        }
        stored.map(drop).map_err(|error| error.to_string())
    }

    fn hand_over(&self, mut artifact: Artifact, cached: bool) -> Artifact {
        (artifact.key, artifact.cached) = (self.key, cached);
        let language = (self.origin.as_ref()).map_or(self.request.language, |_| Language::Wgsl);
        compiled_file::label(&mut artifact, language, &self.request.target);
        if let Some(origin) = &self.origin {
            origin.label(&mut artifact, &self.request);
        }
        for warning in &mut artifact.warnings {
            *warning = self.request.rename_source(warning);
        }
        artifact
    }
}

/// The same request, with a large file's bytes in `source`.
pub(super) fn in_memory(request: &Request) -> Result<Request, CompileError> {
    let mut own = request.clone();
    if let Some(StandIn::File(file)) = &request.stand_in {
        own.source = (file.read()).map_err(|why| CompileError::system("read it", why))?;
        own.stand_in = None;
    }
    Ok(own)
}

/// The request as its compiler takes it. Only MLIR has a key with no look at its text.
fn lower(request: &Request) -> Result<(Request, Option<wgsl::Origin>), CompileError> {
    if let Some(StandIn::Compiled(artifact)) = &request.stand_in {
        compiled_file::check(artifact, request)
            .map_err(|why| CompileError::new(CompileErrorKind::Unsupported, why))?;
        iree::check_strict(request, artifact.text(part::UNGUARDED))?;
    }
    match request.language {
        Language::Mlir => Ok((request.clone(), None)),
        Language::Wgsl => wgsl::lower(&in_memory(request)?).map(|(own, from)| (own, Some(from))),
        _ => Ok((in_memory(request)?, None)),
    }
}

fn choose(
    request: &Request,
    device: Option<Arc<dyn Device>>,
    settings: &Settings,
) -> Result<(Target, Maker), CompileError> {
    let (language, mut target) = (request.language, Target::of(request)?);
    if let Some(StandIn::Compiled(artifact)) = &request.stand_in {
        return Ok((target, Maker::Ready(artifact.clone())));
    }
    if let (Language::OpenCl, Some(device)) = (language, &device) {
        return Ok((target, Maker::Driver(device.clone())));
    }
    let device = device.as_deref().map(Device::info);
    let tool = find::find(language, &request.target, device, settings)?;
    // With no device, the compiler's own word on the target is the better one.
    let version = device.and_then(|_| Version::of(language, &tool.path));
    if let Some(mismatch) = version.and_then(|own| own.mismatch(language, &request.target, device))
    {
        let problem = format!("at {} does not suit: {mismatch}", tool.path.display());
        match language {
            // AMD promises nothing about such a pair, but many work.
            Language::Hip => target.warnings.push(format!("hiprtc {problem}")),
            _ => return Err(find::missing(language, device, &problem)),
        }
    }
    Ok((target, Maker::Tool(tool)))
}

/// Refuses what a compiler would only call noise.
fn check(request: &Request) -> Result<(), CompileError> {
    let problem = if request.options.iter().any(|option| option.contains('\0')) {
        "an option contains a NUL byte"
    } else if is_utf16(&request.source) {
        "the source is in UTF-16, which no compiler reads: save it as UTF-8"
    } else if request.source.starts_with(compiled_file::MAGIC) {
        "it is compiled already: read it with `Compiled::load`"
    } else {
        return Ok(());
    };
    Err(CompileError::new(CompileErrorKind::Rejected, problem))
}

pub(super) fn explain(request: &Request, mut error: CompileError) -> CompileError {
    let Request { name, target, .. } = request;
    let verb = match request.stand_in {
        Some(StandIn::Compiled(_)) => "use",
        _ => "compile",
    };
    error.message = format!("cannot {verb} {name} for {target}: {}", error.message);
    error.diagnostics = request.rename_source(&error.diagnostics);
    error
}

fn key(
    request: &Request,
    target: &Target,
    maker: &Maker,
    inputs: &Inputs,
    settings: &Settings,
) -> Key {
    let identity = match maker {
        Maker::Ready(artifact) => return artifact.key,
        Maker::Tool(tool) => tool.identity(),
        Maker::Driver(device) => opencl::identity(device.info()),
    };
    let spec = request.tuning_spec.as_deref();
    // Only IREE's code for GPUs depends on where it runs. For `cpu`, either's code serves both.
    let has_plan = request.language == Language::Mlir && target.family != Kind::Cpu;
    let in_process = has_plan && settings.in_process;
    let fields = [
        FORMAT,
        request.language.compiler(),
        &identity,
        &request.target,
        &target.host(),
        &target.warnings.concat(),
        if in_process { "in process" } else { "" },
        if request.strict { "strict" } else { "" },
        spec.map_or("untuned", |_| "tuned"),
        spec.unwrap_or_default(),
    ];
    let options = request.options.iter().map(String::as_str);
    let texts = fields.into_iter().chain(options).map(str::as_bytes);
    entry::digest(
        [&request.text_digest()[..], &inputs.digest]
            .into_iter()
            .chain(texts),
    )
}
