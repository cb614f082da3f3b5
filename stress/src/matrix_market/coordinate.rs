//! The `coordinate` format: a row, a column and a value on each line, in any order.

use std::collections::HashMap;
use std::io::Read;

use super::MatrixError;
use super::entry::Entry;
use super::header::Header;
use super::lines::{Line, Lines};
use super::symmetry::{Pair, Symmetry};
use crate::text_input::quote;

/// Gives the dense matrix by columns, with only its lower triangle filled. The whole file is checked
/// first, so that a short bad file takes little memory whatever size it claims.
pub(super) fn read(
    lines: &mut Lines<impl Read>,
    header: &Header,
    declared: usize,
) -> Result<Vec<f64>, MatrixError> {
    let mut entries = Vec::new();
    (entries.try_reserve_exact(declared)).map_err(|_| header.out_of_memory())?;
    while let Some(line) = lines.data()? {
        if entries.len() == declared {
            return Err(line.error(header.too_many(declared)));
        }
        entries.push(parse(&line, header).map_err(|cause| line.error(cause))?);
    }
    if entries.len() < declared {
        return Err(lines.error(header.too_few(entries.len(), declared)));
    }
    entries.sort_unstable_by_key(|entry| (entry.lower(), entry.line));
    let pairs = || entries.chunk_by(|a, b| a.lower() == b.lower());
    let mut diagonal: HashMap<usize, f64> = HashMap::new();
    for entry in entries.iter().filter(|entry| entry.row == entry.column) {
        *diagonal.entry(entry.row as usize).or_default() += entry.value;
    }
    let mut symmetry = Symmetry::default();
    for pair in pairs() {
        let pair = combine(pair, header)?;
        symmetry.add_value(pair.value);
        symmetry.add_pair(pair, |index| diagonal.get(&index).copied().unwrap_or(0.0))?;
    }
    symmetry.finish()?;
    let mut values = header.zeros()?;
    for pair in pairs() {
        let (column, row) = pair[0].lower();
        values[column as usize * header.order + row as usize] = combine(pair, header)?.value;
    }
    Ok(values)
}

fn parse(line: &Line<'_>, header: &Header) -> Result<Entry, String> {
    let [row, column, value] = (line.exactly()).ok_or_else(|| {
        format!(
            "expected \"ROW COLUMN VALUE\", but found {}",
            quote(line.text)
        )
    })?;
    let index = |axis, word: &str| match word.parse::<u32>() {
        Ok(index @ 1..) if index as usize <= header.order => Ok(index - 1),
        _ => {
            let (word, order) = (quote(word), header.order);
            Err(format!(
                "the {axis} index {word} is out of range: use 1 to {order}"
            ))
        }
    };
    Ok(Entry {
        row: index("row", row)?,
        column: index("column", column)?,
        value: header.value(value)?,
        line: line.number,
    })
}

/// The values of one position and of its mirror image, from all the entries at them.
fn combine(entries: &[Entry], header: &Header) -> Result<Pair, MatrixError> {
    let last = &entries[entries.len() - 1];
    let sum = |same_side: bool| {
        let side = (entries.iter()).filter(|entry| (entry.row == last.row) == same_side);
        side.map(|entry| entry.value)
            .reduce(|sum, value| sum + value)
    };
    let (value, mirrored) = (sum(true).unwrap_or(0.0), sum(false));
    let error = |cause| MatrixError::at(last.line, cause);
    if !value.is_finite() || mirrored.is_some_and(|sum| !sum.is_finite()) {
        return Err(error(
            "the sum of the entries at this position is not finite".to_owned(),
        ));
    }
    let stands_for_both = header.symmetric || last.row == last.column;
    Ok(Pair {
        row: last.row as usize,
        column: last.column as usize,
        value,
        mirrored: mirrored.unwrap_or(if stands_for_both { value } else { 0.0 }),
        line: last.line,
    })
}
