//! How much memory a run took, and whether one would fit.

use std::fs;

use indicatif::HumanBytes;

use super::{Failure, Outcome};

/// The most memory that the process has had resident, or zero where the system does not say.
pub fn peak_rss_kb() -> u64 {
    // The figure of `getrusage` survives `exec`, so it can be that of the launching process.
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    line.and_then(|line| line.split_whitespace().next()?.parse().ok())
        .unwrap_or(0)
}

/// Refuses `what` if the product of `factors` is more bytes than the process can expect to get.
pub fn check_fits(what: &str, factors: &[u64]) -> Outcome {
    let needed = factors.iter().copied().fold(1, u64::saturating_mul);
    let available = taskweft::available_memory() as u64;
    if needed <= available {
        return Ok(());
    }
    Err(Failure::input(format!(
        "{what} would need about {} of memory, and {} is available",
        HumanBytes(needed),
        HumanBytes(available)
    )))
}
