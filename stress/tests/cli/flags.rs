use std::fs;

use crate::{assert_refused, finish, report, weft};

#[test]
fn bad_flags_are_refused_with_their_cause() {
    for (words, cause) in [
        ("bench stencil 0 1 0 1 1", "<WIDTH>"),
        ("bench stencil 4 1 0 1 -2", "from 1 to 4096"),
        ("bench fft 12 1 0 1 1", "power of two"),
        ("bench stencil 4000000000 1 0 4096 1", "of memory"),
        ("bench stencil 1000 4000000000 4000000000 1 1", "days"),
        ("race --threads 0", "from 1 to 1024"),
        ("race --tasks 99999999999999999999", "--tasks"),
        ("race --seconds nan", "number of seconds"),
        ("race --place gpu", "is not a place"),
        ("replay --streams 0", "from 1 to 256"),
        ("replay --place cuda:9999", "cuda"),
        ("replay no-such-file.json", "no-such-file.json"),
        ("replay --schedule no/such/folder", "cannot write"),
        ("compile kernel.c", "must end in .wgsl, .mlir"),
        ("compile no-such-file.cu", "cannot read"),
    ] {
        assert_refused(&mut weft(words), cause);
    }
}

#[test]
fn a_missing_compiler_is_named() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("empty.cu"), "").unwrap();
    let mut command = weft("compile empty.cu");
    command
        .current_dir(&folder)
        .env("TASKWEFT_CACHE", folder.path());
    assert_refused(
        command.env("TASKWEFT_NVRTC_LIBRARY", "/no/such/libnvrtc.so"),
        "libnvrtc",
    );
}

#[test]
fn devices_says_why_a_driver_is_missing() {
    let report = report(weft("devices").env("TASKWEFT_CUDA_LIBRARY", "/no/such/libcuda.so"));
    assert_eq!(report["places"][0]["name"], "cpu:0");
    assert_eq!(report["places"][0]["suits"], true);
    assert_eq!(report["missing"][0]["driver"], "cuda");
    assert!(
        report["missing"][0]["reason"]
            .as_str()
            .unwrap()
            .contains("/no/such/libcuda.so")
    );
}

#[test]
fn a_closed_stdout_changes_nothing() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(finish(weft("replay").stdout(writer), 0).1, "");
}
