use crate::{report, weft};

#[test]
fn the_stencil_has_the_checksum_of_the_other_runtimes() {
    let report = report(&mut weft("bench stencil 16 5000 0 1 2"));
    assert_eq!(report["checksum"], "3f80fba8ca35f625");
    assert_eq!(report["tasks"], 80_000);
    assert!(report["ns_per_task"].as_f64().unwrap() > 0.0);
}

#[test]
fn kernels_agree_with_host_tasks_on_every_pattern() {
    for pattern in ["independent", "stencil", "fft", "random", "all_to_all"] {
        let checksum = |place: &str| {
            report(&mut weft(&format!("bench {pattern} 8 9 3 2 2 {place}")))["checksum"].clone()
        };
        assert_eq!(checksum(""), checksum("--place cpu:0"), "{pattern}");
    }
}

#[test]
fn reading_back_keeps_the_checksum() {
    let checksum = |flags: &str| {
        report(&mut weft(&format!("bench stencil 4 9 3 2 2 {flags}")))["checksum"].clone()
    };
    assert_eq!(checksum("--read-back"), checksum(""));
    assert_eq!(checksum("--read-back --place cpu:0"), checksum(""));
}
