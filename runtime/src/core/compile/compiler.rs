//! The compilers' settings, results and errors.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use taskweft_compilers::compile as inner;
use taskweft_compilers::compile::{CompileErrorKind, Settings};
use taskweft_places::{DeviceInfo, Kind};

use super::choice::CompilerInfo;
use super::compiled::Compiled;
use super::source::Source;
use crate::base::error::{Error, ErrorKind, Result};

/// The language of a [`Source`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Language {
    /// CUDA C, for NVRTC.
    Cuda,
    /// HIP, for hiprtc.
    Hip,
    /// MLIR, for IREE.
    Mlir,
    /// WGSL, for the compiler of the target's own language. Without an [entry](Source::entry), every
    /// entry point is compiled.
    Wgsl,
}

/// The settings of the kernel compilers. By default each compile runs in a child process, so that a
/// compiler's crash, hang or hunger is an error value.
///
/// ```
/// use std::time::Duration;
/// use taskweft::{Context, compile::Compiler};
///
/// let compiler = Compiler::new().time_limit(Duration::from_secs(30)).cache_limit(100 << 20);
/// let ctx = Context::builder().compiler(compiler).build()?;
/// # Ok::<(), taskweft::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Compiler(Settings);

macro_rules! paths {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, path: impl Into<PathBuf>) -> Self {
            self.0.$name = Some(path.into());
            self
        }
    )*};
}

impl Compiler {
    /// The default settings. It touches no file and loads nothing.
    pub fn new() -> Self {
        Self::default()
    }

    paths! {
        /// The disk cache. The default is `TASKWEFT_CACHE`, or else `taskweft` in the user's cache folder.
        cache_folder,
        /// The path of `libIREECompiler.so`.
        iree_library,
        /// The path of the `iree-compile` program.
        iree_compile,
        /// The path of `libnvrtc.so`.
        nvrtc_library,
        /// The path of `libhiprtc.so`.
        hiprtc_library,
    }

    /// Keeps nothing on disk.
    pub fn without_cache(mut self) -> Self {
        self.0.cache_folder = None;
        self
    }

    /// The most bytes that the cache keeps. The default is 1 GiB.
    pub fn cache_limit(mut self, bytes: u64) -> Self {
        self.0.cache_limit = bytes;
        self
    }

    /// The longest that one compile may take. The default is ten minutes.
    pub fn time_limit(mut self, time: Duration) -> Self {
        self.0.time_limit = time;
        self
    }

    /// The most bytes that one compile may use. The default is half of the machine's or cgroup's.
    pub fn memory_limit(mut self, bytes: u64) -> Self {
        self.0.memory_limit = Some(bytes);
        self
    }

    /// Loads the compilers into this process. They then have no limits, and their crash is the
    /// application's.
    pub fn in_process(mut self) -> Self {
        self.0.in_process = true;
        self
    }

    /// Compiles for a target such as `cpu`, `sm_80` or `gfx942`, or reads the cache. It blocks, and
    /// needs no device. The error downcasts to a [`CompileError`].
    pub fn compile(&self, language: Language, source: &Source, target: &str) -> Result<Compiled> {
        let language = match language {
            Language::Cuda => inner::Language::Cuda,
            Language::Hip => inner::Language::Hip,
            Language::Mlir => inner::Language::Mlir,
            Language::Wgsl => inner::Language::Wgsl,
        };
        let request = source.request(language, "the source", target);
        (self.inner().compile(&request))
            .map(Compiled::new)
            .map_err(compile_error)
    }

    pub(crate) fn choice(&self, device: &DeviceInfo) -> Result<Option<CompilerInfo>> {
        let language = match device.kind {
            Kind::Cuda => inner::Language::Cuda,
            Kind::Hip => inner::Language::Hip,
            Kind::OpenCl => inner::Language::OpenCl,
            Kind::Cpu | Kind::Wgpu => return Ok(None),
        };
        let choice = self.inner().choice(language, device);
        Ok(Some(CompilerInfo(choice.map_err(compile_error)?)))
    }

    pub(super) fn inner(&self) -> inner::Compiler {
        inner::Compiler::new(self.0.clone())
    }
}

pub(crate) fn compile_error(error: inner::CompileError) -> Error {
    let kind = match error.kind {
        CompileErrorKind::Missing | CompileErrorKind::System => ErrorKind::Unavailable,
        CompileErrorKind::Unsupported => ErrorKind::Invalid,
        _ => ErrorKind::Compile,
    };
    Error::wrapping(kind, Box::new(CompileError(error)))
}

/// The details of a failed compile. Get it with [`Error::downcast_ref`].
#[derive(Clone, Debug)]
pub struct CompileError(inner::CompileError);

impl CompileError {
    /// What the compiler wrote.
    pub fn diagnostics(&self) -> &str {
        &self.0.diagnostics
    }

    /// Whether the compiler crashed.
    pub fn crashed(&self) -> bool {
        self.0.kind == CompileErrorKind::Crashed
    }

    /// Whether it passed its time limit.
    pub fn timed_out(&self) -> bool {
        self.0.kind == CompileErrorKind::TimedOut
    }

    /// Whether it passed its memory limit.
    pub fn ran_out_of_memory(&self) -> bool {
        self.0.kind == CompileErrorKind::OutOfMemory
    }

    /// Writes the compile's inputs to a folder, with a script that repeats it, and returns the script's
    /// path. `None` if it never came to a call of the compiler.
    pub fn write_reproducer(&self, folder: impl AsRef<Path>) -> std::io::Result<Option<PathBuf>> {
        self.0
            .reproducer
            .as_ref()
            .map(|reproducer| reproducer.write_to(folder.as_ref()))
            .transpose()
    }

    pub(crate) fn is_repeatable(&self) -> bool {
        self.0.kind == CompileErrorKind::Rejected
    }
}

impl fmt::Display for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for CompileError {}
