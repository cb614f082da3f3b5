//! The bytes of one cache entry: a checksum, and then fields that each start with their length.

use sha2::{Digest, Sha256};

use super::Artifact;
pub use crate::artifact::Key;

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

/// The entry for an artifact. Its checksum covers the key, so it is valid under that key alone.
pub fn encode(key: &Key, artifact: &Artifact) -> Vec<u8> {
    let warnings = artifact.warnings.iter().map(|w| (WARNING, w.as_bytes()));
    let parts = (artifact.parts.iter()).map(|(name, bytes)| (name.as_str(), &bytes[..]));
    let mut body = Vec::new();
    for (name, value) in warnings.chain(parts).chain([(BYTES, &artifact.bytes[..])]) {
        for field in [name.as_bytes(), value] {
            body.extend((field.len() as u64).to_le_bytes());
            body.extend(field);
        }
    }
    [&digest([key, &body[..]]), &body[..]].concat()
}

/// The artifact in an entry, or `None` for any bytes that [`encode`] did not make for this key.
pub fn decode(key: &Key, entry: &[u8]) -> Option<Artifact> {
    let (checksum, body) = entry.split_first_chunk::<32>()?;
    let mut artifact = Artifact::default();
    let mut rest = body;
    while !rest.is_empty() {
        let name = str::from_utf8(take_field(&mut rest)?).ok()?;
        let value = take_field(&mut rest)?.to_vec();
        match name {
            BYTES => artifact.bytes = value.into(),
            WARNING => artifact.warnings.push(String::from_utf8(value).ok()?),
            _ => drop(artifact.parts.insert(name.into(), value.into())),
        }
    }
    (*checksum == digest([key, body])).then_some(artifact)
}

fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let length = usize::try_from(u64::from_le_bytes(*length)).ok()?;
    let (field, rest) = rest.split_at_checked(length)?;
    *bytes = rest;
    Some(field)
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
            cached: false,
        };
        let key = [7; 32];
        let entry = encode(&key, &artifact);
        assert_eq!(decode(&key, &entry), Some(artifact));
        assert_eq!(decode(&[8; 32], &entry), None);
        for index in 0..entry.len() {
            assert_eq!(decode(&key, &entry[..index]), None);
            let mut damaged = entry.clone();
            damaged[index] ^= 0x80;
            assert_eq!(decode(&key, &damaged), None);
        }
    }
}
