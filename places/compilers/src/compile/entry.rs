//! An artifact as bytes, in the cache and in a compiled file: a checksum, and then named fields.
//!
//! A field is the lengths of its name and of its value, as little-endian `u64`s, the name, zeros up to a
//! multiple of 64 bytes from the start, and the value. Compiled files are stored data, so this stays.

use sha2::{Digest, Sha256};

use super::Artifact;
pub use crate::artifact::Key;
use crate::blob::Blob;

/// Hashes a list so that no other list gives the same bytes.
pub(super) fn digest<'a>(fields: impl IntoIterator<Item = &'a [u8]>) -> Key {
    let mut hash = Sha256::new();
    for field in fields {
        hash.update((field.len() as u64).to_le_bytes());
        hash.update(field);
    }
    hash.finalize().into()
}

const BYTES: &str = "bytes";
const WARNING: &str = "warning";
const CHECKSUM_BYTES: usize = size_of::<Key>();

/// The entry for an artifact. Its checksum covers the key, so it is valid under that key alone.
pub fn encode(key: &Key, artifact: &Artifact) -> Vec<u8> {
    let warnings = artifact.warnings.iter().map(|w| (WARNING, w.as_bytes()));
    let parts = (artifact.parts.iter()).map(|(name, bytes)| (name.as_str(), &bytes[..]));
    let mut entry = vec![0; CHECKSUM_BYTES];
    for (name, value) in warnings.chain(parts).chain([(BYTES, &artifact.bytes[..])]) {
        entry.extend((name.len() as u64).to_le_bytes());
        entry.extend((value.len() as u64).to_le_bytes());
        entry.extend(name.as_bytes());
        entry.resize(entry.len().next_multiple_of(Blob::ALIGNMENT), 0);
        entry.extend_from_slice(value);
    }
    let (checksum, fields) = entry.split_at_mut(CHECKSUM_BYTES);
    checksum.copy_from_slice(&digest([key, &*fields]));
    entry
}

/// The artifact in an entry, whose bytes it shares. `None` for any that [`encode`] did not make for this key.
pub fn decode(key: &Key, entry: &Blob) -> Option<Artifact> {
    let (checksum, fields) = entry.split_first_chunk()?;
    let (mut artifact, mut at) = (Artifact::default(), CHECKSUM_BYTES);
    while at < entry.len() {
        let mut rest = &entry[at..];
        let (name_length, length) = (take_length(&mut rest)?, take_length(&mut rest)?);
        let name = str::from_utf8(rest.get(..name_length)?).ok()?;
        at = (entry.len() - rest.len() + name_length).next_multiple_of(Blob::ALIGNMENT);
        let value = entry.slice(at, length)?;
        at += length;
        match name {
            BYTES => artifact.bytes = value,
            WARNING => (artifact.warnings).push(str::from_utf8(&value).ok()?.into()),
            _ => drop(artifact.parts.insert(name.into(), value)),
        }
    }
    (digest([key, fields]) == *checksum).then_some(artifact)
}

fn take_length(bytes: &mut &[u8]) -> Option<usize> {
    let (length, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    usize::try_from(u64::from_le_bytes(*length)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_exact_bytes_decode_and_only_under_their_key() {
        let artifact = Artifact {
            bytes: vec![1, 2, 3].into(),
            warnings: vec!["one".into(), "two".into()],
            parts: [("plan".into(), vec![4].into())].into(),
            ..Artifact::default()
        };
        let key = [7; 32];
        let entry = Blob::from(encode(&key, &artifact)).aligned().unwrap();
        let decoded = decode(&key, &entry).unwrap();
        assert_eq!(decoded, artifact);
        assert!(entry.as_ptr_range().contains(&decoded.bytes.as_ptr()));
        assert!(decoded.bytes.is_aligned() && decoded.parts["plan"].is_aligned());
        assert_eq!(decode(&[8; 32], &entry), None);
        for index in 0..entry.len() {
            assert_eq!(decode(&key, &entry[..index].into()), None);
            let mut damaged = entry.to_vec();
            damaged[index] ^= 0x80;
            assert_eq!(decode(&key, &damaged.into()), None);
        }
    }
}
