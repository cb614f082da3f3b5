//! Bytes that are shared and never copied: a source, compiled code, or weights.

use std::ops::{Deref, Range};
use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::{fmt, io};

/// Bytes in memory or in a mapped file. A clone or a slice copies none of them, and keeps their address.
#[derive(Clone)]
pub struct Blob {
    owner: Arc<dyn AsRef<[u8]> + Send + Sync + RefUnwindSafe>,
    range: Range<usize>,
}

impl Blob {
    /// That of [`Blob::aligned`], which is what IREE's code assumes of every buffer.
    pub const ALIGNMENT: usize = 64;

    /// Takes over bytes that stay where they are, and as they are.
    pub fn new(owner: impl AsRef<[u8]> + Send + Sync + RefUnwindSafe + 'static) -> Self {
        Self {
            range: 0..owner.as_ref().len(),
            owner: Arc::new(owner),
        }
    }

    /// Maps a whole file.
    ///
    /// # Safety
    /// Nobody writes to the file or shortens it while these bytes are being read.
    #[cfg(feature = "drivers")]
    pub(crate) unsafe fn map(file: &std::fs::File) -> io::Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { memmap2::Mmap::map(file) }.map(Self::new)
    }

    /// New aligned memory, which `fill` gets as zeros.
    pub(crate) fn filled(
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> io::Result<()>,
    ) -> io::Result<Self> {
        let mut bytes = Vec::<u8>::new();
        bytes.try_reserve_exact(length.saturating_add(Self::ALIGNMENT))?;
        let start = bytes.as_ptr().addr().wrapping_neg() % Self::ALIGNMENT;
        bytes.resize(start + length, 0);
        fill(&mut bytes[start..])?;
        Ok(Self {
            range: start..bytes.len(),
            owner: Arc::new(bytes),
        })
    }

    /// So many bytes from an offset, unless they pass the end.
    pub fn slice(&self, offset: usize, length: usize) -> Option<Self> {
        let end = offset.checked_add(length)?;
        (end <= self.len()).then(|| Self {
            owner: self.owner.clone(),
            range: self.range.start + offset..self.range.start + end,
        })
    }

    /// Whether they start at a multiple of [`Blob::ALIGNMENT`].
    pub fn is_aligned(&self) -> bool {
        self.as_ptr().addr().is_multiple_of(Self::ALIGNMENT)
    }

    /// The same bytes, which are copied only if they are not aligned. It fails if memory runs out.
    pub fn aligned(&self) -> io::Result<Self> {
        if self.is_aligned() {
            return Ok(self.clone());
        }
        Self::filled(self.len(), |copy| {
            copy.copy_from_slice(self);
            Ok(())
        })
    }
}

impl Deref for Blob {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &(*self.owner).as_ref()[self.range.clone()]
    }
}

impl AsRef<[u8]> for Blob {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Default for Blob {
    fn default() -> Self {
        Self::new([0u8; 0])
    }
}

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self::new(bytes)
    }
}

impl From<String> for Blob {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}

impl From<&[u8]> for Blob {
    fn from(bytes: &[u8]) -> Self {
        bytes.to_vec().into()
    }
}

impl From<&str> for Blob {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl PartialEq for Blob {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Blob {}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blob({} bytes)", self.len())
    }
}
