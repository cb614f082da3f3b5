//! One mapped file of parameters.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use positioned_io::ReadAt;
use taskweft_places::locking::lock;

use super::table::{Contents, Row};
use crate::blob::Blob;

/// An open `.irpa` or `.safetensors` file.
pub struct Archive {
    path: PathBuf,
    file: File,
    stamp: Stamp,
    mapping: Blob,
    positions: HashMap<String, usize>,
    entries: Vec<Entry>,
}

/// A file's size, and when it was last written.
type Stamp = (u64, SystemTime);

struct Entry {
    row: Row,
    /// Made once, if the mapping does not serve.
    copy: Mutex<Option<Blob>>,
}

fn stamp(file: &File) -> io::Result<Stamp> {
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.modified()?))
}

impl Archive {
    /// Maps a file and reads its header, whose first bytes tell the format. The error names the file.
    pub fn open(path: &Path) -> Result<Arc<Self>, String> {
        let opened = Self::read(path).map(Arc::new);
        opened.map_err(|why| format!("{}: cannot read its parameters: {why}", path.display()))
    }

    #[cfg(not(feature = "drivers"))]
    fn read(_: &Path) -> io::Result<Self> {
        Err(io::Error::other("enable the `drivers` feature of taskweft"))
    }

    #[cfg(feature = "drivers")]
    fn read(path: &Path) -> io::Result<Self> {
        use super::{irpa, safetensors};

        // Opening a pipe would block.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not an ordinary file"));
        }
        let file = File::open(path)?;
        let stamp = stamp(&file)?;
        // SAFETY: the manual forbids writing to an open archive, and each call checks that nobody has.
        let mapping = unsafe { Blob::map(&file)? };
        let table = if irpa::is_one(&mapping) {
            irpa::read(&mapping)
        } else if safetensors::is_one(&mapping) {
            safetensors::read(&mapping)
        } else if mapping.starts_with(b"version https://git-lfs") {
            Err("it is only a pointer of Git LFS: fetch the file itself".into())
        } else {
            Err("it is neither an .irpa nor a .safetensors file".into())
        };
        let (mut positions, mut entries) = (HashMap::new(), Vec::new());
        for row in table.map_err(io::Error::other)? {
            if positions.insert(row.name.clone(), entries.len()).is_some() {
                return Err(io::Error::other(format!("it holds {:?} twice", row.name)));
            }
            let copy = Mutex::default();
            entries.push(Entry { row, copy });
        }
        Ok(Self {
            path: path.into(),
            file,
            stamp,
            mapping,
            positions,
            entries,
        })
    }

    /// The path that it was opened by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn find(self: &Arc<Self>, name: &str) -> Option<Parameter> {
        Some(Parameter {
            position: *self.positions.get(name)?,
            archive: self.clone(),
        })
    }

    pub(super) fn check_unchanged(&self) -> Result<(), String> {
        if stamp(&self.file).is_ok_and(|now| now == self.stamp) {
            return Ok(());
        }
        Err(format!(
            "{} has been written to since it was opened: open it again, for a new kernel",
            self.path.display()
        ))
    }
}

impl fmt::Debug for Archive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Archive").field(&self.path).finish()
    }
}

/// Whether a `.safetensors` type has the bits of one of MLIR's. An integer's sign does not count.
fn is_same_type(dtype: &str, element: &str) -> bool {
    let element = element.to_uppercase();
    let dtype = (dtype.strip_prefix('U')).map_or(dtype.replace('_', ""), |bits| format!("I{bits}"));
    match element.trim_start_matches(['S', 'U']) {
        "I1" | "I8" => dtype == "I8" || dtype == "BOOL",
        "INDEX" => dtype == "I64",
        "COMPLEX<F32>" => dtype == "C64",
        own => matches!(own.strip_prefix(&dtype), Some("" | "FN" | "FNU")),
    }
}

/// One parameter of an archive, which it keeps open.
#[derive(Clone, Debug)]
pub struct Parameter {
    archive: Arc<Archive>,
    position: usize,
}

impl Parameter {
    fn entry(&self) -> &Entry {
        &self.archive.entries[self.position]
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        match &self.entry().row.contents {
            Contents::Stored(range) => range.len(),
            Contents::Repeated { length, .. } => *length,
        }
    }

    /// Says how it differs from a tensor of so many bytes, whose elements are in MLIR's words.
    pub(crate) fn check(&self, element: &str, shape: &[usize], bytes: usize) -> Result<(), String> {
        let path = self.archive.path.display();
        // Plain bytes may stand for anything, and another rank is a reshape.
        if let Some((dtype, own)) = &self.entry().row.tensor
            && dtype != "U8"
            && (!is_same_type(dtype, element) || (own.len() == shape.len() && own != shape))
        {
            return Err(format!("{path} holds {dtype} of {own:?}"));
        }
        match self.size() {
            own if own == bytes => Ok(()),
            own => Err(format!("{path} holds {own} bytes, not {bytes}")),
        }
    }

    fn mapped(&self) -> Option<Blob> {
        match &self.entry().row.contents {
            Contents::Stored(range) => self.archive.mapping.slice(range.start, range.len()),
            Contents::Repeated { .. } => None,
        }
    }

    /// Its bytes at any alignment: those of the mapping, unless the file holds only a pattern.
    pub fn bytes(&self) -> Result<Blob, String> {
        self.mapped().map_or_else(|| self.copy(), Ok)
    }

    /// Its bytes at [`Blob::ALIGNMENT`]: those of the mapping if they lie so, as in every `.irpa` that
    /// IREE writes, or else one copy that all callers share.
    pub fn aligned(&self) -> Result<Blob, String> {
        (self.mapped().filter(Blob::is_aligned)).map_or_else(|| self.copy(), Ok)
    }

    fn copy(&self) -> Result<Blob, String> {
        let (Archive { file, path, .. }, entry) = (&*self.archive, self.entry());
        let mut copy = lock(&entry.copy);
        if let Some(copy) = &*copy {
            return Ok(copy.clone());
        }
        let made = Blob::filled(self.size(), |bytes| match &entry.row.contents {
            // Past the mapping, whose pages would be resident beside the copy.
            Contents::Stored(range) => file.read_exact_at(range.start as u64, bytes),
            Contents::Repeated { pattern, .. } => {
                (bytes.chunks_exact_mut(pattern.len())).for_each(|to| to.copy_from_slice(pattern));
                Ok(())
            }
        });
        let made =
            made.map_err(|why| format!("cannot read a parameter of {}: {why}", path.display()))?;
        Ok(copy.insert(made).clone())
    }
}
