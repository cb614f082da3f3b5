//! No bytes make the reader of cache entries panic. An entry reads back as it was written, and not at
//! all once it is damaged.

#![no_main]

use taskweft_compilers::compile::Artifact;
use taskweft_compilers::compile::entry::{Key, decode, encode};

const KEY: Key = [7; 32];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(artifact) = decode(&KEY, &bytes.into()) {
        assert_eq!(encode(&KEY, &artifact), bytes);
    }

    // A fuzzer cannot guess a checksum, so valid entries are made from its input.
    let [position, flip, contents @ ..] = bytes else {
        return;
    };
    let mut artifact = Artifact::default();
    artifact.bytes = contents.into();
    let warning = String::from_utf8_lossy(contents).into_owned();
    artifact.warnings.push(warning);
    let mut entry = encode(&KEY, &artifact);
    assert_eq!(decode(&KEY, &entry[..].into()), Some(artifact));
    let position = usize::from(*position) * entry.len() / 256;
    assert_eq!(decode(&KEY, &entry[..position].into()), None);
    entry[position] ^= (*flip).max(1);
    assert_eq!(decode(&KEY, &entry.into()), None);
});
