//! What an archive's header says, whatever its format.

use std::ops::Range;

/// Where a parameter's bytes come from.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Contents {
    /// These bytes of the file, which has them all.
    Stored(Range<usize>),
    /// A pattern that is not empty, a whole number of times.
    Repeated { pattern: Vec<u8>, length: usize },
}

/// The parameters in the file's order, or what is wrong with the file.
pub(super) type Table = Result<Vec<(String, Contents)>, String>;
