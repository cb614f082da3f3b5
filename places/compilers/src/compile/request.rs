//! What goes into a compile.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::LargeFile;
use crate::artifact::Artifact;
use crate::blob::Blob;
use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};

/// The language of a kernel's source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    /// CUDA C, for NVRTC.
    Cuda,
    /// HIP, for hiprtc.
    Hip,
    /// MLIR, for IREE.
    Mlir,
    /// OpenCL C, for a device's driver.
    OpenCl,
    /// WGSL, which is translated to the target's own language.
    Wgsl,
    /// What WGSL becomes for `cpu`, for the system's compiler.
    C,
}

impl Language {
    /// The name of its compiler.
    pub fn compiler(self) -> &'static str {
        match self {
            Self::Cuda => "NVRTC",
            Self::Hip => "hiprtc",
            Self::Mlir => "IREE",
            Self::OpenCl => "the OpenCL driver",
            Self::Wgsl => "the WGSL translator",
            Self::C => "the C compiler",
        }
    }

    /// The name under which the compiler sees every source, so that a user's name for it changes
    /// neither the output nor the cache key.
    pub(super) fn source_file(self) -> &'static str {
        match self {
            Self::Cuda => "taskweft-source.cu",
            Self::Hip => "taskweft-source.hip",
            Self::Mlir => "taskweft-source.mlir",
            Self::OpenCl => "taskweft-source.cl",
            Self::Wgsl => "taskweft-source.wgsl",
            Self::C => "taskweft-source.c",
        }
    }
}

/// What a request may have in place of its source's bytes.
#[derive(Clone, Debug)]
pub enum StandIn {
    /// It is read only if it has to be compiled.
    File(Arc<LargeFile>),
    /// What it was compiled to, earlier or elsewhere.
    Compiled(Artifact),
}

/// One compile.
#[derive(Clone, Debug)]
pub struct Request {
    /// The language of `source`.
    pub language: Language,
    /// What to compile, in any encoding that the compiler reads.
    pub source: Blob,
    /// What stands for `source`, which is then empty.
    pub stand_in: Option<StandIn>,
    /// The folder of the source's file, which `#include "…"` searches first.
    pub folder: Option<PathBuf>,
    /// More folders for `#include`, in order.
    pub include_folders: Vec<PathBuf>,
    /// What diagnostics call the source.
    pub name: String,
    /// `cpu`, `sm_80`, `gfx942` and so on. For CUDA C, `compute_80` gives PTX instead of a cubin.
    pub target: String,
    /// For WGSL, the one entry point to translate. With `None` it is all of them.
    pub entry: Option<String>,
    /// More flags for the compiler.
    pub options: Vec<String>,
    /// The contents of an IREE tuning spec.
    pub tuning_spec: Option<String>,
    /// Refuses MLIR that has an operation which cannot be guarded, where a warning would name it.
    pub strict: bool,
}

impl Request {
    /// A request with no options and no folders.
    pub fn new(language: Language, source: impl Into<Blob>, name: &str, target: &str) -> Self {
        Self {
            language,
            source: source.into(),
            stand_in: None,
            folder: None,
            include_folders: Vec::new(),
            name: name.into(),
            target: target.into(),
            entry: None,
            options: Vec::new(),
            tuning_spec: None,
            strict: false,
        }
    }

    /// The source as the compiler gets it. NVRTC and IREE would take a byte order mark for code.
    #[cfg(feature = "drivers")]
    pub(super) fn text(&self) -> &[u8] {
        super::large_file::unmarked(&self.source)
    }

    /// Stands for its [text](Self::text), whether that is in memory or not.
    #[cfg(feature = "drivers")]
    pub(super) fn text_digest(&self) -> super::Key {
        match &self.stand_in {
            Some(StandIn::File(file)) => file.digest,
            _ => super::large_file::text_digest(&self.source),
        }
    }

    /// Replaces each path to the compiler's copy of the source with the user's name for it.
    pub(super) fn rename_source(&self, diagnostics: &str) -> String {
        let file = self.language.source_file();
        let diagnostics = match &self.folder {
            Some(folder) => diagnostics.replace(&*folder.join(file).to_string_lossy(), file),
            None => diagnostics.into(),
        };
        let mut pieces: Vec<&str> = diagnostics.split(file).collect();
        let last = pieces.pop().unwrap_or_default();
        let is_in_path = |c: char| !c.is_whitespace() && !"\"'(".contains(c);
        let renamed = pieces
            .into_iter()
            .flat_map(|before| [before.trim_end_matches(is_in_path), &self.name]);
        renamed.chain([last]).collect()
    }
}

/// Whether a file starts with the mark of UTF-16.
pub(super) fn is_utf16(text: &[u8]) -> bool {
    matches!(text, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
}

/// The compiler that a device would use.
#[derive(Clone, Debug)]
pub struct Choice {
    /// What it is called.
    pub name: &'static str,
    /// Its version, if that can be told without loading it.
    pub version: Option<String>,
    /// Its file, unless it is part of the driver.
    pub path: Option<PathBuf>,
    /// Why it does not suit the device.
    pub mismatch: Option<String>,
}

/// How to find, run and cache compilers.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The cache. By default `TASKWEFT_CACHE`, else `taskweft` in the user's cache folder. With
    /// `None`, nothing is cached.
    pub cache_folder: Option<PathBuf>,
    /// The most bytes that the cache keeps. By default 1 GiB.
    pub cache_limit: u64,
    /// The longest that one compile may take in a child process. By default ten minutes.
    pub time_limit: Duration,
    /// The most bytes that a child process may use. With `None`, the default, it is half of the
    /// machine's memory or of the cgroup's limit.
    pub memory_limit: Option<u64>,
    /// Loads compilers into this process, with no limits, where their crash ends the application.
    pub in_process: bool,
    /// The path of `libIREECompiler.so`.
    pub iree_library: Option<PathBuf>,
    /// The path of the `iree-compile` program.
    pub iree_compile: Option<PathBuf>,
    /// The path of `libnvrtc.so`.
    pub nvrtc_library: Option<PathBuf>,
    /// The path of `libhiprtc.so`.
    pub hiprtc_library: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        let usual =
            || Some(choose_native_strategy().ok()?.cache_dir()).filter(|own| own.is_absolute());
        // The variable serves even an account that has no home.
        let user_cache = || path_variable("XDG_CACHE_HOME").or_else(usual);
        Self {
            cache_folder: path_variable("TASKWEFT_CACHE")
                .or_else(|| Some(user_cache()?.join("taskweft"))),
            cache_limit: 1 << 30,
            time_limit: Duration::from_secs(600),
            memory_limit: None,
            in_process: false,
            iree_library: None,
            iree_compile: None,
            nvrtc_library: None,
            hiprtc_library: None,
        }
    }
}

/// An environment variable that is set and not empty.
pub(super) fn path_variable(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name)?;
    (!value.is_empty()).then(|| value.into())
}
