//! Reads a Matrix Market file as a dense symmetric matrix.
//!
//! It takes the `coordinate` and `array` formats, real and integer values, and `symmetric` and
//! `general` storage, plain or in gzip. A symmetric coordinate file may give either triangle or both.
//! Entries at one position are summed.

mod array;
mod coordinate;
mod entry;
mod header;
mod lines;
mod symmetry;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use header::{Format, Header};
use lines::Lines;

/// Why a matrix was refused: the line and the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct MatrixError(String);

impl MatrixError {
    fn at(line: u64, cause: impl std::fmt::Display) -> Self {
        Self(format!("line {line}: {cause}"))
    }
}

/// A square matrix of finite numbers that equals its transpose.
#[derive(Clone, Debug, PartialEq)]
pub struct SymmetricMatrix {
    order: usize,
    values: Vec<f64>,
}

impl SymmetricMatrix {
    /// Reads a file as [`read`](Self::read) does. Errors start with its path.
    pub fn open(path: &Path, memory_limit: usize) -> Result<Self, MatrixError> {
        File::open(path)
            .map_err(|error| MatrixError(format!("cannot open it: {error}")))
            .and_then(|file| Self::read(file, memory_limit))
            .map_err(|error| MatrixError(format!("{}: {error}", path.display())))
    }

    /// Reads a matrix. One that needs over `memory_limit` bytes is refused before any allocation.
    pub fn read(reader: impl Read, memory_limit: usize) -> Result<Self, MatrixError> {
        let reader = crate::text_input::text(reader).map_err(|error| MatrixError::at(1, error))?;
        let mut lines = Lines::new(reader);
        let header = Header::read(&mut lines)?;
        let (order, needed) = (header.order, header.bytes_needed());
        if needed > memory_limit as u128 {
            let (needed, limit) = (needed.div_ceil(1 << 20), memory_limit >> 20);
            return Err(header.error(format_args!(
                "the matrix is too large for memory: \
                 {order} x {order} needs {needed} MiB, and {limit} MiB are available"
            )));
        }
        let mut values = match header.format {
            Format::Array => array::read(&mut lines, &header)?,
            Format::Coordinate { entries } => coordinate::read(&mut lines, &header, entries)?,
        };
        // Both readers fill the lower triangle, column by column.
        for column in 0..order {
            for row in column + 1..order {
                let value = values[column * order + row];
                // Writing a zero would touch a page of a sparse matrix for nothing.
                if value != 0.0 {
                    values[row * order + column] = value;
                }
            }
        }
        Ok(Self { order, values })
    }

    /// The number of rows, and of columns. At least 1.
    pub fn order(&self) -> usize {
        self.order
    }

    /// All `order * order` values, row by row (or column by column, which is the same).
    pub fn values(&self) -> &[f64] {
        &self.values
    }

    /// The values, without a copy.
    pub fn into_values(self) -> Vec<f64> {
        self.values
    }
}
