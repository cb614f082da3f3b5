//! Text for a compiler.

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use taskweft_compilers::Blob;
use taskweft_compilers::compile::{Language, LargeFile, Request, StandIn};
use taskweft_compilers::parameters::Parameters;
use taskweft_places::Kind;

use super::archive::ParameterArchive;
use crate::base::error::{Error, Result};

const MOST_BYTES: u64 = 256 << 20;
/// A larger file is not kept in memory.
const MOST_KEPT_BYTES: u64 = 16 << 20;

/// Text for a compiler, with its settings. A string converts to one.
///
/// ```
/// let source = taskweft::Source::new("__kernel void fill() {}").entry("fill").option("-DN=4");
/// let kernel = taskweft::Kernel::new("prepare").opencl(source);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Source {
    text: Blob,
    stand_in: Option<StandIn>,
    folder: Option<PathBuf>,
    include_folders: Vec<PathBuf>,
    pub(crate) entry: Option<String>,
    name: Option<String>,
    options: Vec<String>,
    tuning_spec: Option<String>,
    strict: bool,
    pub(crate) parameters: Parameters,
}

impl Source {
    /// The source's text.
    pub fn new(text: impl Into<Cow<'static, str>>) -> Self {
        Self::from_bytes(match text.into() {
            Cow::Borrowed(text) => Cow::Borrowed(text.as_bytes()),
            Cow::Owned(text) => Cow::Owned(text.into_bytes()),
        })
    }

    /// The source's bytes, which need not be UTF-8. The compiler gets them as they are, but for a byte
    /// order mark.
    pub fn from_bytes(bytes: impl Into<Cow<'static, [u8]>>) -> Self {
        Self {
            text: Blob::new(bytes.into()),
            stand_in: None,
            folder: None,
            include_folders: Vec::new(),
            entry: None,
            name: None,
            options: Vec::new(),
            tuning_spec: None,
            strict: false,
            parameters: Parameters::default(),
        }
    }

    /// Reads a file of up to 256 MiB. Diagnostics call it by its path, and `#include "…"` finds the
    /// files beside it.
    ///
    /// One of over 16 MiB is only hashed now, and read again if the cache lacks its code. That compile fails
    /// if the file has been written to meanwhile.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let source = Self::read(path).map_err(|error| {
            Error::invalid(format!("{}: cannot read it: {error}", path.display()))
        })?;
        Ok(Self {
            folder: path.parent().map(absolute),
            ..source.name(path.to_string_lossy())
        })
    }

    fn read(path: &Path) -> io::Result<Self> {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        let too_large = || io::Error::other(format!("it is larger than {} MiB", MOST_BYTES >> 20));
        // A pipe has no length.
        match file.metadata()?.len() {
            ..=MOST_KEPT_BYTES => match file.take(MOST_BYTES + 1).read_to_end(&mut bytes)? as u64 {
                ..=MOST_BYTES => Ok(Self::from_bytes(bytes)),
                _ => Err(too_large()),
            },
            length if length > MOST_BYTES => Err(too_large()),
            _ => Ok(Self::standing_in(StandIn::File(Arc::new(LargeFile::new(
                file,
            )?)))),
        }
    }

    pub(super) fn standing_in(stand_in: StandIn) -> Self {
        Self {
            stand_in: Some(stand_in),
            ..Self::new("")
        }
    }

    /// Adds a folder for `#include`, which is searched after those added before and ahead of the
    /// vendor's. A relative path starts from the working folder as it is now.
    pub fn include_folder(mut self, folder: impl AsRef<Path>) -> Self {
        self.include_folders.push(absolute(folder.as_ref()));
        self
    }

    /// The function to call. The default is the kernel's name. In CUDA C and HIP it is `extern "C"`.
    pub fn entry(mut self, function: impl Into<String>) -> Self {
        self.entry = Some(function.into());
        self
    }

    /// What diagnostics call the source, such as its file name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Adds a flag for the compiler. WGSL takes only `-DNAME=VALUE`, which sets an override.
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// The text of an IREE tuning spec, for this compile alone.
    pub fn tuning_spec(mut self, spec: impl Into<String>) -> Self {
        self.tuning_spec = Some(spec.into());
        self
    }

    /// Refuses an MLIR module that has an operation which cannot be kept inside its buffers, such as an
    /// external call. Without this it runs, and a warning names the operation.
    pub fn strict(mut self) -> Self {
        self.strict = true;
        self
    }

    /// Adds an archive for the parameters of an MLIR module, which is searched after those added before.
    /// It is no part of the compile, so other weights need no new one.
    pub fn parameters(mut self, archive: &ParameterArchive) -> Self {
        (self.parameters).add(archive.scope.clone(), archive.file.clone());
        self
    }

    /// Whether it is compiled already, and not for such a place.
    pub(crate) fn is_foreign_to(&self, kind: Kind) -> bool {
        matches!(&self.stand_in, Some(StandIn::Compiled(own)) if own.family() != Some(kind))
    }

    /// `name` is for a source that has none of its own.
    pub(crate) fn request(&self, language: Language, name: &str, target: &str) -> Request {
        let name = self.name.as_deref().unwrap_or(name);
        Request {
            stand_in: self.stand_in.clone(),
            folder: self.folder.clone(),
            include_folders: self.include_folders.clone(),
            entry: self.entry.clone(),
            options: self.options.clone(),
            tuning_spec: self.tuning_spec.clone(),
            strict: self.strict,
            ..Request::new(language, self.text.clone(), name, target)
        }
    }
}

/// An empty path is the working folder.
fn absolute(folder: &Path) -> PathBuf {
    let folder = Path::new(".").join(folder);
    path::absolute(&folder).map_or(folder, |whole| whole.components().collect())
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source")
            .field("text", &String::from_utf8_lossy(&self.text))
            .field("entry", &self.entry)
            .field("name", &self.name)
            .field("options", &self.options)
            .field("include_folders", &self.include_folders)
            .field("tuning_spec", &self.tuning_spec)
            .finish_non_exhaustive()
    }
}

impl From<&'static str> for Source {
    fn from(text: &'static str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Source {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}
