//! What an archive's header says, whatever its format.

use std::ops::Range;

/// Where a parameter's bytes come from.
pub(super) enum Contents {
    /// These bytes of the file, which has them all.
    Stored(Range<usize>),
    /// A pattern that is not empty, a whole number of times.
    Repeated { pattern: Vec<u8>, length: usize },
}

/// One parameter.
pub(super) struct Row {
    pub name: String,
    pub contents: Contents,
    /// Its type as `.safetensors` names it, and its shape, if the format has them.
    pub tensor: Option<(String, Vec<usize>)>,
}

/// The parameters in the file's order, or what is wrong with the file.
pub(super) type Table = Result<Vec<Row>, String>;
