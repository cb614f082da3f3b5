//! The bytes that programs have asked to see, from their copies until their operations are passed.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Mutex;

use super::lock;
use crate::command::{HostRegion, ReadBack};
use crate::device::Report;

/// Those of one stream, by the numbers of their operations.
#[derive(Default)]
pub(super) struct Reads(Mutex<VecDeque<(u64, Vec<u8>, ReadBack)>>);

impl Reads {
    /// Where the bytes are to land. It stays valid until the operation is shown or discarded.
    pub fn add(&self, number: u64, bytes: usize, read: ReadBack) -> HostRegion {
        let mut landing = vec![0; bytes];
        let address = landing.as_mut_ptr();
        lock(&self.0).push_back((number, landing, read));
        HostRegion {
            address,
            row_bytes: bytes,
            rows: 1,
            pitch: bytes,
        }
    }

    fn next(&self, last: u64) -> Option<(u64, Vec<u8>, ReadBack)> {
        let mut reads = lock(&self.0);
        (reads.front()?.0 <= last).then(|| reads.pop_front())?
    }

    /// Shows those of the operations that are being passed, which have landed (H1), and reports each
    /// error of an operation that has none yet (D8). Their reports begin at `first`.
    pub fn show(&self, completed: u64, reports: &mut Vec<(u64, Report)>, first: usize) {
        while let Some((number, bytes, read)) = self.next(completed) {
            let is_failure = |(own, report): &(u64, Report)| {
                *own == number && matches!(report, Report::Failed(_))
            };
            if !reports[first..].iter().any(is_failure)
                && let Err(fault) = read(&bytes)
            {
                reports.push((number, Report::Failed(fault)));
            }
        }
    }

    /// For the operations of a lost device, once nothing lands any more.
    pub fn discard(&self, last: u64) {
        while self.next(last).is_some() {}
    }
}

impl fmt::Debug for Reads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reads").finish_non_exhaustive()
    }
}
