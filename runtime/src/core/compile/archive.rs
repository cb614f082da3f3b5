//! Weights in a file of their own.

use std::path::Path;
use std::sync::Arc;

use taskweft_compilers::parameters::Archive;

use crate::base::error::{Error, Result};

/// A file of the weights that an MLIR module names with `#flow.parameter.named`. Give it to
/// [`Source::parameters`](crate::Source::parameters).
///
/// The file is mapped, and clones share the mapping. To change it, write a new file, rename that over
/// the old one, and open it for a new kernel. If you write to the open file instead, later calls fail,
/// and one that is running may crash the process.
#[derive(Clone, Debug)]
#[must_use]
pub struct ParameterArchive {
    pub(super) file: Arc<Archive>,
    pub(super) scope: Option<String>,
}

impl ParameterArchive {
    /// Opens an `.irpa` or a `.safetensors` file, whatever its name, and reads only its header.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let file = Archive::open(path.as_ref()).map_err(Error::invalid)?;
        Ok(Self { file, scope: None })
    }

    /// Serves only the parameters of this scope. By default it serves those of any.
    pub fn scope(mut self, scope: impl Into<String>) -> Self {
        self.scope = Some(scope.into());
        self
    }
}
