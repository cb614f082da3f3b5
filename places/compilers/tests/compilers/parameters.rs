//! Parameter archives, which need no compiler.

use std::fs;
use std::sync::Arc;

use taskweft_compilers::parameters::{Archive, Parameters};

/// From IREE's Python bindings: `w` is four `f32`, `layer.0/bias` three `i16`, and `ones` a splat of five `f32`.
const IRPA: &[u8] = include_bytes!("archives/sample.irpa");

/// The same `w` and bias, with neither in the header's order nor aligned.
const HEADER: &str = r#"{"__metadata__":{"format":"pt"},
    "layer.0\/bias":{"dtype":"I16","shape":[3],"data_offsets":[16,22]},
    "none":{"dtype":"BF16","shape":[0,2],"data_offsets":[16,16]},
    "w":{"dtype":"F32","shape":[2,2],"data_offsets":[0,16]}} "#;

fn w() -> Vec<u8> {
    [10f32, 20.0, 30.0, 40.0].map(f32::to_le_bytes).concat()
}

fn safetensors(header: &str) -> Vec<u8> {
    let length = (header.len() as u64).to_le_bytes();
    [&length, header.as_bytes(), &w(), &[1, 0, 2, 0, 3, 0]].concat()
}

fn open(bytes: &[u8]) -> Result<Arc<Archive>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Archive::open(file.path())
}

fn only(bytes: &[u8]) -> Result<Parameters, String> {
    let mut parameters = Parameters::default();
    parameters.add(None, open(bytes)?);
    Ok(parameters)
}

#[test]
fn both_formats_give_their_bytes_and_copy_only_to_align() {
    for (file, is_aligned) in [(IRPA, true), (&safetensors(HEADER), false)] {
        let parameters = only(file).unwrap();
        let find = |name| parameters.find("any", name).unwrap();
        assert_eq!(*find("layer.0/bias").bytes().unwrap(), [1, 0, 2, 0, 3, 0]);
        let (mapped, aligned) = (find("w").bytes().unwrap(), find("w").aligned().unwrap());
        assert!(*mapped == w() && *aligned == w() && aligned.is_aligned());
        assert_eq!(mapped.as_ptr() == aligned.as_ptr(), is_aligned);
        assert_eq!(find("w").aligned().unwrap().as_ptr(), aligned.as_ptr());
    }
    let ones = only(IRPA).unwrap().find("", "ones").unwrap();
    assert_eq!(*ones.bytes().unwrap(), 1f32.to_le_bytes().repeat(5));
}

#[test]
fn an_archive_serves_its_scope_and_the_first_wins() {
    let mut parameters = Parameters::default();
    parameters.add(Some("model".into()), open(IRPA).unwrap());
    let error = parameters.find("other", "w").unwrap_err();
    assert!(error.contains("serves that scope"), "{error}");

    let first = parameters.find("model", "w").unwrap().bytes().unwrap();
    parameters.add(None, open(&safetensors(HEADER)).unwrap());
    let w = |scope| parameters.find(scope, "w").unwrap().bytes().unwrap();
    assert_eq!(w("model").as_ptr(), first.as_ptr());
    assert_ne!(w("other").as_ptr(), first.as_ptr());
    assert_eq!(parameters.find("model", "none").unwrap().size(), 0);
    let error = parameters.find("other", "ones").unwrap_err();
    assert!(error.contains(r#""ones" of scope "other""#), "{error}");
}

#[test]
fn a_damaged_archive_is_refused_with_its_cause() {
    let whole = safetensors(HEADER);
    let edited = |from, to| safetensors(&HEADER.replace(from, to));
    for (file, cause) in [
        (Vec::new(), "neither"),
        (b"version https://git-lfs.github.com".into(), "Git LFS"),
        (IRPA[..0x184].into(), "cut short"),
        ([b"IRPA\x01", &IRPA[5..]].concat(), "version 1.0"),
        (whole[..whole.len() - 1].into(), "cut short"),
        (whole[..40].into(), "cut short"),
        ([&whole, &[0][..]].concat(), "belong to no tensor"),
        (edited("[2,2]", "[2,3]"), "cannot lie at [0, 16]"),
        (edited("[2,2]", "[2,-2]"), "holds -2"),
        (edited("[16,22]", "[14,20]"), "cannot lie"),
        (edited("F32", "FLOAT"), "dtype"),
        (edited("none", "w"), "twice"),
        (edited("}} ", "}"), "not JSON"),
    ] {
        let error = open(&file).unwrap_err();
        assert!(error.contains(cause), "{cause}: {error}");
    }
    // An `.irpa` has no checksum, so a wrong header need only keep within the file.
    let mut refused = 0;
    for at in 0..0x170 {
        let mut damaged = IRPA.to_vec();
        damaged[at] ^= 0xff;
        match only(&damaged).and_then(|all| all.find("", "w")) {
            Ok(w) => assert!(w.bytes().unwrap().len() < IRPA.len()),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 100, "{refused}");
}
