//! Compiled code, and the file that holds it.

use std::borrow::Cow;
use std::io;
use std::path::Path;

use taskweft_compilers::compile::{Artifact, StandIn, compiled_file};
use taskweft_compilers::{Blob, mlir};

use super::signature::Signature;
use super::source::Source;
use crate::base::error::{Error, Result};
use crate::base::file::replace;

/// A compiled source. It converts to a [`Source`], so a kernel takes it in place of the text.
///
/// ```no_run
/// use taskweft::compile::{Compiled, Compiler, Language};
/// use taskweft::{Kernel, Source};
///
/// let source = Source::from_file("model.mlir")?;
/// Compiler::new().compile(Language::Mlir, &source, "cpu")?.save("model.weft")?;
///
/// // Later, where no compiler is installed:
/// let kernel = Kernel::new("main").mlir(Compiled::load("model.weft")?);
/// # Ok::<(), taskweft::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Compiled {
    artifact: Artifact,
    /// That of its file.
    name: Option<String>,
}

impl Compiled {
    pub(super) fn new(artifact: Artifact) -> Self {
        Self {
            artifact,
            name: None,
        }
    }

    /// Reads a file that [`save`](Self::save) or `weft compile --output` wrote, in this release or an
    /// earlier one. A damaged file is refused here, and one for another target by the place that is to
    /// run it. The file is machine code, so trust it as you would a library.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().to_string_lossy().into_owned();
        let refuse = |why: io::Error| Error::invalid(format!("{name}: cannot load it: {why}"));
        Ok(Self {
            artifact: compiled_file::read(path.as_ref()).map_err(refuse)?,
            name: Some(name),
        })
    }

    /// [`load`](Self::load), for the contents of such a file, as from `include_bytes!`.
    pub fn from_bytes(bytes: impl Into<Cow<'static, [u8]>>) -> Result<Self> {
        let artifact = compiled_file::decode(&Blob::new(bytes.into()));
        (artifact.map(Self::new))
            .map_err(|why| Error::invalid(format!("cannot load the compiled code: {why}")))
    }

    /// Writes it to a file, which is replaced in one step. Its folder must exist.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        replace(path, &compiled_file::encode(&self.artifact))
            .map_err(|why| Error::invalid(format!("{}: cannot write it: {why}", path.display())))
    }

    /// What it was compiled for, such as `cpu` or `sm_80`.
    pub fn target(&self) -> &str {
        self.artifact.target()
    }

    /// The names of an MLIR module's public functions. Code in any other language has none.
    pub fn functions(&self) -> Vec<String> {
        mlir::functions(&self.artifact)
    }

    /// What one of those takes and gives. It fails if there is none of that name, or no call can pass its types.
    pub fn signature(&self, function: &str) -> Result<Signature> {
        let described = mlir::describe(&self.artifact, function).map(Signature::new);
        described.map_err(|why| {
            Error::invalid(format!("cannot call the MLIR function @{function}: {why}"))
        })
    }

    /// A cubin or PTX, a code object, IREE's bytecode module, or for WGSL on `cpu` a shared library.
    pub fn bytes(&self) -> &[u8] {
        &self.artifact.bytes
    }

    /// Whether it came from the disk cache.
    pub fn was_cached(&self) -> bool {
        self.artifact.cached
    }

    /// The compiler's warnings, and those about settings that had no effect.
    pub fn warnings(&self) -> &[String] {
        &self.artifact.warnings
    }
}

/// The source needs no compiler, and takes no options. Give it to the kernel in its own language.
impl From<Compiled> for Source {
    fn from(compiled: Compiled) -> Self {
        let source = Self::standing_in(StandIn::Compiled(compiled.artifact));
        compiled.name.into_iter().fold(source, Self::name)
    }
}
