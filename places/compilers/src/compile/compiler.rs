//! Takes a request through the cache and, if need be, a compiler.

use taskweft_places::Kind;

use super::cache::Cache;
use super::entry::{self, Key};
use super::find;
use super::sandbox::Sandbox;
use super::target::Target;
use super::tool::Tool;
use super::{Artifact, CompileError, CompileErrorKind, Language, Request, Settings, iree};

/// Part of every cache key. Raise the number when the same request would give another artifact, as
/// after a change to the entry format, our flags or the MLIR entry points.
const FORMAT: &str = concat!("taskweft ", env!("CARGO_PKG_VERSION"), " format 3");

/// The kernel compilers. Any number of threads may use it at once.
#[derive(Clone, Debug, Default)]
pub struct Compiler {
    settings: Settings,
}

impl Compiler {
    /// Touches no file and loads nothing.
    pub fn new(settings: Settings) -> Self {
        Self { settings }
    }

    /// The artifact, if the disk cache has it. This loads no compiler and starts no process.
    pub fn cached(&self, request: &Request) -> Option<Artifact> {
        let target = Target::of(request).ok()?;
        let tool = find::find(request.language, &self.settings).ok()?;
        let artifact = Cache::new(&self.settings)?.load(&self.key(request, &target, &tool))?;
        Some(hand_over(artifact, request, true))
    }

    /// The artifact, from the disk cache or else from the compiler.
    pub fn compile(&self, request: &Request) -> Result<Artifact, CompileError> {
        self.fetch_or_build(request).map_err(|mut error| {
            let Request { name, target, .. } = request;
            error.message = format!("cannot compile {name} for {target}: {}", error.message);
            error.diagnostics = request.rename_source(&error.diagnostics);
            error
        })
    }

    fn fetch_or_build(&self, request: &Request) -> Result<Artifact, CompileError> {
        let target = Target::of(request)?;
        let tool = find::find(request.language, &self.settings)?;
        let key = self.key(request, &target, &tool);
        let cache = Cache::new(&self.settings);
        if let Some(artifact) = cache.as_ref().and_then(|cache| cache.load(&key)) {
            return Ok(hand_over(artifact, request, true));
        }
        let keep_plan = target.family != Kind::Cpu;
        let mut artifact = self.build(request, target, &tool, keep_plan)?;
        if let Some(Err(error)) = cache.map(|cache| cache.store(&key, &artifact)) {
            let warning = format!("the kernel was not cached: {error}");
            artifact.warnings.push(warning);
        }
        Ok(hand_over(artifact, request, false))
    }

    fn build(
        &self,
        request: &Request,
        target: Target,
        tool: &Tool,
        keep_plan: bool,
    ) -> Result<Artifact, CompileError> {
        if request.options.iter().any(|option| option.contains('\0')) {
            let message = "an option contains a NUL byte";
            return Err(CompileError::new(CompileErrorKind::Rejected, message));
        }
        let mut sandbox = Sandbox::open(tool, &self.settings)?;
        let mut artifact = if request.language == Language::Mlir {
            iree::compile(&mut sandbox, request, &target.flags, keep_plan)?
        } else {
            let source = sandbox.write(request.language.source_file(), &request.source)?;
            let flags = [&target.flags[..], &request.options].concat();
            let (bytes, log) = sandbox.compile(&source, &flags)?;
            Artifact {
                bytes,
                warnings: vec![log],
                ..Artifact::default()
            }
        };
        artifact.warnings.retain(|warning| !warning.is_empty());
        artifact.warnings.extend(target.warnings);
        Ok(artifact)
    }

    fn key(&self, request: &Request, target: &Target, tool: &Tool) -> Key {
        let identity = tool.identity();
        let spec = request.tuning_spec.as_deref();
        // Only IREE's code for GPUs depends on where it runs.
        let has_plan = request.language == Language::Mlir && target.family != Kind::Cpu;
        let in_process = has_plan && self.settings.in_process;
        let fields = [
            FORMAT,
            request.language.compiler(),
            &identity,
            &request.target,
            target.host(),
            if in_process { "in process" } else { "" },
            &request.source,
            spec.map_or("untuned", |_| "tuned"),
            spec.unwrap_or_default(),
        ];
        let options = request.options.iter().map(String::as_str);
        entry::digest(fields.into_iter().chain(options).map(str::as_bytes))
    }

    /// Compiles past the cache, and keeps the dispatch plan even for `cpu`.
    #[cfg(all(test, feature = "iree-runtime"))]
    pub(crate) fn compile_with_plan(&self, request: &Request) -> Result<Artifact, CompileError> {
        let tool = find::find(request.language, &self.settings)?;
        self.build(request, Target::of(request)?, &tool, true)
    }
}

fn hand_over(mut artifact: Artifact, request: &Request, cached: bool) -> Artifact {
    artifact.cached = cached;
    for warning in &mut artifact.warnings {
        *warning = request.rename_source(warning);
    }
    artifact
}
