//! The `array` format: every value, column by column.

use std::io::Read;

use super::MatrixError;
use super::header::Header;
use super::lines::Lines;
use super::symmetry::{Pair, Symmetry};

/// Gives the dense matrix by columns, with only its lower triangle filled.
pub(super) fn read(lines: &mut Lines<impl Read>, header: &Header) -> Result<Vec<f64>, MatrixError> {
    let order = header.order;
    let first_row = |column| if header.symmetric { column } else { 0 };
    let declared = (0..order).map(|column| order - first_row(column)).sum();
    let mut positions =
        (0..order).flat_map(|column| (first_row(column)..order).map(move |row| (row, column)));
    let mut values = header.zeros()?;
    // The pairs of a column wait for its diagonal entry.
    let (mut found, mut symmetry, mut pairs) = (0, Symmetry::default(), Vec::new());
    while let Some(line) = lines.data()? {
        for word in line.words() {
            let (row, column) =
                (positions.next()).ok_or_else(|| line.error(header.too_many(declared)))?;
            let value = header.value(word).map_err(|cause| line.error(cause))?;
            symmetry.add_value(value);
            if row >= column {
                values[column * order + row] = value;
                for pair in pairs.drain(..) {
                    symmetry.add_pair(pair, |index| values[index * order + index])?;
                }
            } else {
                pairs.push(Pair {
                    row,
                    column,
                    value,
                    mirrored: values[row * order + column],
                    line: line.number,
                });
            }
            found += 1;
        }
    }
    if found < declared {
        return Err(lines.error(header.too_few(found, declared)));
    }
    symmetry.finish()?;
    Ok(values)
}
