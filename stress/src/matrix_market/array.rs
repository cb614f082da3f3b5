//! The `array` format: every value, column by column.

use std::io::Read;

use super::header::Header;
use super::lines::Lines;
use super::{MatrixError, check_mirror};

/// Gives the dense matrix by columns, with only its lower triangle filled.
pub(super) fn read(lines: &mut Lines<impl Read>, header: &Header) -> Result<Vec<f64>, MatrixError> {
    let order = header.order;
    let first_row = |column| if header.symmetric { column } else { 0 };
    let declared = (0..order).map(|column| order - first_row(column)).sum();
    let mut positions =
        (0..order).flat_map(|column| (first_row(column)..order).map(move |row| (row, column)));
    let mut values = header.zeros()?;
    let mut found = 0;
    while let Some(line) = lines.data()? {
        for word in line.words() {
            let (row, column) =
                (positions.next()).ok_or_else(|| line.error(header.too_many(declared)))?;
            let value = header.value(word).map_err(|cause| line.error(cause))?;
            if row >= column {
                values[column * order + row] = value;
            } else {
                check_mirror(row, column, value, values[row * order + column])
                    .map_err(|cause| line.error(cause))?;
            }
            found += 1;
        }
    }
    if found < declared {
        return Err(lines.error(header.too_few(found, declared)));
    }
    Ok(values)
}
