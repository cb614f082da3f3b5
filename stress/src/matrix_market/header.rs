//! The banner and the size line, and what they mean for the rest of the file.

use std::fmt::Display;
use std::io::Read;

use super::MatrixError;
use super::entry::Entry;
use super::lines::{Line, Lines};
use crate::text_input::quote;

#[derive(Clone, Copy)]
pub(super) enum Format {
    Array,
    Coordinate { entries: usize },
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Real,
    Integer,
    Unsigned,
}

pub(super) struct Header {
    pub format: Format,
    pub order: usize,
    /// Whether one triangle stands for both.
    pub symmetric: bool,
    field: Field,
    size_line: u64,
}

impl Header {
    pub fn read(lines: &mut Lines<impl Read>) -> Result<Self, MatrixError> {
        let Some(line) = lines.banner()? else {
            return Err(lines.error("the file is empty"));
        };
        let mut header = Self::from_banner(line.text).map_err(|cause| line.error(cause))?;
        let Some(line) = lines.data()? else {
            return Err(lines.error("the file is cut short before the matrix's size"));
        };
        header.size_line = line.number;
        header.read_size(&line).map_err(|cause| line.error(cause))?;
        Ok(header)
    }

    fn from_banner(text: &str) -> Result<Self, String> {
        let lowercase = text.to_ascii_lowercase();
        let words = lowercase.trim_start_matches('%').split_ascii_whitespace();
        let words: Vec<&str> = words.take(6).collect();
        let ["matrixmarket", "matrix", format, field, symmetry] = words[..] else {
            return Err(format!(
                "expected the Matrix Market banner \
                 \"%%MatrixMarket matrix FORMAT FIELD SYMMETRY\", but found {}",
                quote(text)
            ));
        };
        let unknown = |what, word, known| format!("unknown {what} {}: use {known}", quote(word));
        Ok(Self {
            format: match format {
                "array" => Format::Array,
                "coordinate" => Format::Coordinate { entries: 0 },
                _ => return Err(unknown("format", format, "coordinate or array")),
            },
            field: match field {
                "integer" => Field::Integer,
                "unsigned-integer" => Field::Unsigned,
                "real" | "double" => Field::Real,
                "pattern" => return Err("a pattern matrix has no values".to_owned()),
                "complex" => return Err("complex matrices are not supported".to_owned()),
                _ => return Err(unknown("field", field, "real, integer or unsigned-integer")),
            },
            symmetric: match symmetry {
                // With real values, Hermitian means symmetric.
                "symmetric" | "hermitian" => true,
                "general" => false,
                "skew-symmetric" => return Err("a skew-symmetric matrix is not symmetric".into()),
                _ => return Err(unknown("symmetry", symmetry, "symmetric or general")),
            },
            order: 0,
            size_line: 0,
        })
    }

    fn read_size(&mut self, line: &Line<'_>) -> Result<(), String> {
        let expected = |shape| format!("expected \"{shape}\", but found {}", quote(line.text));
        let [rows, columns] = match &mut self.format {
            Format::Array => line.exactly().ok_or_else(|| expected("ROWS COLUMNS"))?,
            Format::Coordinate { entries } => {
                let words = line
                    .exactly()
                    .ok_or_else(|| expected("ROWS COLUMNS ENTRIES"));
                let [rows, columns, declared] = words?;
                *entries = count(declared)?;
                [rows, columns]
            }
        };
        self.order = match (count(rows)?, count(columns)?) {
            (0, 0) => return Err("the matrix is empty: 0 x 0".to_owned()),
            (rows, columns) if rows == columns => rows,
            (rows, columns) => return Err(format!("the matrix is not square: {rows} x {columns}")),
        };
        Ok(())
    }

    /// The memory that reading takes at its peak.
    pub fn bytes_needed(&self) -> u128 {
        let listed = match self.format {
            Format::Array => 0,
            Format::Coordinate { entries } => entries as u128 * size_of::<Entry>() as u128,
        };
        let values = (self.order as u128).pow(2);
        (values.saturating_mul(size_of::<f64>() as u128)).saturating_add(listed)
    }

    /// The dense matrix, in pages that take no memory until they are written.
    pub fn zeros(&self) -> Result<Vec<f64>, MatrixError> {
        bytemuck::try_zeroed_vec(self.order * self.order).map_err(|()| self.out_of_memory())
    }

    pub fn out_of_memory(&self) -> MatrixError {
        self.error("the matrix is too large for memory: the system refused the allocation")
    }

    /// A finite value of the declared field. Fortran's `D` exponent counts as `E`.
    pub fn value(&self, word: &str) -> Result<f64, String> {
        let value = (word.parse::<f64>()).or_else(|_| word.replace(['D', 'd'], "e").parse());
        let problem = match value {
            Err(_) => "is not a number",
            Ok(value) if !value.is_finite() => "is not a finite number",
            Ok(value) if self.field != Field::Real && value.fract() != 0.0 => "is not an integer",
            Ok(value) if self.field == Field::Unsigned && value < 0.0 => "is not unsigned",
            Ok(value) => return Ok(value),
        };
        Err(format!("the value {} {problem}", quote(word)))
    }

    pub fn too_many(&self, declared: usize) -> String {
        let line = self.size_line;
        format!("too many entries: line {line} calls for {declared}")
    }

    pub fn too_few(&self, found: usize, declared: usize) -> String {
        let line = self.size_line;
        format!(
            "too few entries: the file is cut short after {found}, and line {line} calls for {declared}"
        )
    }

    /// An error on the size line.
    pub fn error(&self, cause: impl Display) -> MatrixError {
        MatrixError::at(self.size_line, cause)
    }
}

fn count(word: &str) -> Result<usize, String> {
    word.parse().map_err(|error: std::num::ParseIntError| {
        let problem = match error.kind() {
            std::num::IntErrorKind::PosOverflow => "is too large for memory",
            _ => "is not a whole number of 0 or more",
        };
        format!("the size {} {problem}", quote(word))
    })
}
