//! A source that is too large to keep in memory, such as a model with its weights.

use std::fs::File;
use std::io::{self, Read};

use positioned_io::ReadAt;
use sha2::{Digest, Sha256};

use crate::artifact::Key;
use crate::blob::Blob;

/// That of UTF-8.
pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

const CHUNK_BYTES: usize = 256 << 10;

/// An open file, and the digest of its text. That is enough to find its code in the cache.
#[derive(Debug)]
pub struct LargeFile {
    file: File,
    length: usize,
    pub(super) digest: Key,
}

/// That of a text with no byte order mark, which is how the compiler gets it.
pub(super) fn text_digest(source: &[u8]) -> Key {
    Sha256::digest(unmarked(source)).into()
}

pub(super) fn unmarked(start: &[u8]) -> &[u8] {
    start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start)
}

impl LargeFile {
    /// Reads a file once, from its start, and keeps none of it.
    pub fn new(file: File) -> io::Result<Self> {
        let (mut hash, mut length) = (Sha256::new(), 0);
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        while (&file).take(CHUNK_BYTES as u64).read_to_end(&mut chunk)? > 0 {
            hash.update(if length == 0 {
                unmarked(&chunk)
            } else {
                &chunk
            });
            length += chunk.len();
            chunk.clear();
        }
        let digest = hash.finalize().into();
        Ok(Self {
            file,
            length,
            digest,
        })
    }

    /// The bytes that it had then.
    pub(super) fn read(&self) -> io::Result<Blob> {
        match Blob::filled(self.length, |bytes| self.file.read_exact_at(0, bytes)) {
            Ok(bytes) if text_digest(&bytes) == self.digest => Ok(bytes),
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            _ => Err(io::Error::other(
                "its file has been written to since: make the source anew",
            )),
        }
    }
}
