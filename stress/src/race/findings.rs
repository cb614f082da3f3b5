//! What went wrong in a run.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

/// The mismatches. The first ends the run.
#[derive(Default)]
pub struct Findings {
    first: OnceLock<String>,
    count: AtomicU64,
}

impl Findings {
    pub fn add(&self, finding: impl ToString) {
        self.first.get_or_init(|| finding.to_string());
        self.count.fetch_add(1, Ordering::Relaxed);
    }

    pub fn any(&self) -> bool {
        self.first.get().is_some()
    }

    pub fn summary(&self) -> (u64, Option<&String>) {
        (self.count.load(Ordering::Relaxed), self.first.get())
    }
}
