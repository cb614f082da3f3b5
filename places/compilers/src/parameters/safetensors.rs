//! The header of a `.safetensors` file: its length, and then JSON that gives each tensor's bytes.
//!
//! The `safetensors` crate would link `serde_json`, whose `PartialEq` for numbers breaks type inference in
//! programs that use ours.

use json_event_parser::{JsonEvent, SliceJsonParser};

use super::table::{Contents, Row, Table};

const LENGTH_BYTES: usize = 8;
/// The format's own limit.
const MOST_HEADER_BYTES: u64 = 100_000_000;

pub(super) fn is_one(file: &[u8]) -> bool {
    file.get(LENGTH_BYTES) == Some(&b'{')
}

#[derive(Default)]
struct Tensor {
    name: String,
    dtype: String,
    shape: Vec<usize>,
    offsets: Vec<usize>,
}

/// The tensors in the header's order.
fn tensors(header: &[u8]) -> Result<Vec<Tensor>, String> {
    let (mut tensors, mut field, mut depth) = (Vec::<Tensor>::new(), String::new(), 0usize);
    for event in SliceJsonParser::new(header) {
        let event = event.map_err(|why| format!("its header is not JSON: {why}"))?;
        match (event, depth, tensors.last_mut()) {
            (JsonEvent::StartObject | JsonEvent::StartArray, ..) => depth += 1,
            (JsonEvent::EndObject | JsonEvent::EndArray, ..) => depth -= 1,
            (JsonEvent::ObjectKey(name), 1, _) => tensors.push(Tensor {
                name: name.into(),
                ..Tensor::default()
            }),
            (JsonEvent::ObjectKey(name), 2, _) => field = name.into(),
            (JsonEvent::String(text), 2, Some(own)) if field == "dtype" => own.dtype = text.into(),
            (JsonEvent::Number(digits), 3, Some(own)) => {
                let list = match field.as_str() {
                    "shape" => &mut own.shape,
                    "data_offsets" => &mut own.offsets,
                    _ => continue,
                };
                let bad = |_| format!("the {field} of {:?} holds {digits}", own.name);
                list.push(digits.parse().map_err(bad)?);
            }
            _ => {}
        }
    }
    tensors.retain(|tensor| tensor.name != "__metadata__");
    Ok(tensors)
}

/// Every type but `BOOL` has its width in its name, as `BF16` and `F8_E4M3` do.
fn bits(dtype: &str) -> Option<usize> {
    let width = dtype.trim_start_matches(char::is_alphabetic);
    match dtype {
        "BOOL" => Some(8),
        _ => width.split('_').next()?.parse().ok(),
    }
}

pub(super) fn read(file: &[u8]) -> Table {
    let cut_short = "it is cut short or damaged: its header does not fit it";
    let (length, rest) = file.split_first_chunk::<LENGTH_BYTES>().ok_or(cut_short)?;
    let length = Some(u64::from_le_bytes(*length)).filter(|&own| own <= MOST_HEADER_BYTES);
    let parts = length.and_then(|length| rest.split_at_checked(length as usize));
    let (header, data) = parts.ok_or(cut_short)?;
    let mut tensors = tensors(header)?;
    tensors.sort_by(|a, b| a.offsets.cmp(&b.offsets));

    // The tensors follow each other with no gap, and end with the file.
    let (mut table, start, mut covered) = (Vec::new(), file.len() - data.len(), 0);
    for Tensor {
        name,
        dtype,
        shape,
        offsets,
    } in tensors
    {
        let bits = bits(&dtype).ok_or_else(|| format!("{name:?} has the dtype {dtype:?}"))?;
        let bits = shape.iter().try_fold(bits, |all, &n| all.checked_mul(n));
        let end = bits.and_then(|bits| bits.div_ceil(8).checked_add(covered));
        let Some(end) = end.filter(|&end| offsets == [covered, end]) else {
            return Err(format!(
                "it is damaged: {name:?}, a {dtype} of {shape:?}, cannot lie at {offsets:?}"
            ));
        };
        if end > data.len() {
            return Err(format!("it is cut short: {name:?} passes its end"));
        }
        table.push(Row {
            name,
            contents: Contents::Stored(start + covered..start + end),
            tensor: Some((dtype, shape)),
        });
        covered = end;
    }
    match data.len() - covered {
        0 => Ok(table),
        more => Err(format!("it is damaged: {more} bytes belong to no tensor")),
    }
}
