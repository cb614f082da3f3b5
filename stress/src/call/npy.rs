//! NumPy's `.npy` files, as row-major bytes in this machine's order.
//!
//! The crates for them parse all of Python's literals, with a parser whose build needs a C compiler.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use super::dtype::Dtype;

#[derive(Debug, PartialEq)]
pub struct Array {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

const MAGIC: &[u8] = b"\x93NUMPY";
const OWN_ORDER: char = if cfg!(target_endian = "big") {
    '>'
} else {
    '<'
};

/// The header's text, which is a Python dictionary, and the data behind it.
fn split_header(file: &[u8]) -> Option<(&str, &[u8])> {
    let (length, rest) = match file.strip_prefix(MAGIC)? {
        [1, _, a, b, rest @ ..] => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        [2 | 3, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => return None,
    };
    let (header, data) = rest.split_at_checked(length as usize)?;
    Some((str::from_utf8(header).ok()?, data))
}

/// The type's text, whether the first axis varies fastest, and the shape.
fn parse_header(header: &str) -> Option<(&str, bool, Vec<usize>)> {
    let quotes = ['\'', '"'];
    let value = |key: &str| {
        let rest = header.split_once(key)?.1.strip_prefix(quotes)?;
        Some(rest.trim_start().strip_prefix(':')?.trim_start())
    };
    // That of records is a list.
    let descr = (value("descr")?.strip_prefix(quotes))
        .map_or(Some("records"), |text| text.split(quotes).next())?;
    let is_fortran = match value("fortran_order")?.split([',', ' ', '}']).next()? {
        "True" => true,
        "False" => false,
        _ => return None,
    };
    let (extents, _) = value("shape")?.strip_prefix('(')?.split_once(')')?;
    // Python 2 marked its long integers.
    let extents = extents.split([',', ' ', 'L']).filter(|own| !own.is_empty());
    let shape = extents.map(|own| own.parse().ok()).collect::<Option<_>>()?;
    Some((descr, is_fortran, shape))
}

impl Array {
    pub fn read(path: &Path) -> io::Result<Self> {
        let (mut file, mut bytes) = (File::open(path)?, Vec::new());
        (&file).take(MAGIC.len() as u64).read_to_end(&mut bytes)?;
        // Any other file is refused unread, however long it is.
        if bytes == MAGIC {
            file.read_to_end(&mut bytes)?;
        }
        Self::parse(bytes).map_err(io::Error::other)
    }

    fn parse(mut bytes: Vec<u8>) -> Result<Self, String> {
        if bytes.starts_with(b"PK") {
            return Err("it is an .npz archive: save each array by itself".into());
        } else if !bytes.starts_with(MAGIC) {
            return Err("it is not an .npy file".into());
        }
        let damaged = "its header is cut short or damaged";
        let (header, data) = split_header(&bytes).ok_or(damaged)?;
        let (descr, is_fortran, shape) = parse_header(header).ok_or(damaged)?;
        let dtype = Dtype::parse(descr.trim_start_matches(['<', '>', '|', '=']))
            .ok_or_else(|| format!("no tensor has its elements, which are {descr}"))?;
        let is_swapped = descr.starts_with(['<', '>']) && !descr.starts_with(OWN_ORDER);
        let length = data.len();
        if (shape.iter()).try_fold(dtype.size, |all, &n| all.checked_mul(n)) != Some(length) {
            return Err(format!(
                "it is cut short or damaged: {length} bytes are not {dtype}{shape:?}"
            ));
        }
        bytes.drain(..bytes.len() - length);
        if is_swapped {
            (bytes.chunks_exact_mut(dtype.word_size())).for_each(<[u8]>::reverse);
        }
        if is_fortran {
            bytes = row_major(&bytes, &shape, dtype.size);
        }
        Ok(Self {
            dtype,
            shape,
            bytes,
        })
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        let code = self.dtype.code();
        let shape: String = self.shape.iter().map(|own| format!("{own},")).collect();
        let text = format!(
            "{{'descr': '{OWN_ORDER}{code}', 'fortran_order': False, 'shape': ({shape}), }}"
        );
        // The data starts at a multiple of 64, behind the version, the length and a line's end.
        let before = MAGIC.len() + 4;
        let width = (before + text.len() + 1).next_multiple_of(64) - before - 1;
        let length = u16::try_from(width + 1).map_err(io::Error::other)?;
        let mut file = File::create(path)?;
        file.write_all(&[MAGIC, &[1, 0], &length.to_le_bytes()].concat())?;
        file.write_all(format!("{text:width$}\n").as_bytes())?;
        file.write_all(&self.bytes)
    }
}

/// Reorders elements of `size` bytes whose first axis varies fastest.
fn row_major(bytes: &[u8], shape: &[usize], size: usize) -> Vec<u8> {
    let element = |mut position: usize| {
        let source = shape.iter().rev().fold(0, |source, &extent| {
            let index = position % extent;
            position /= extent;
            source * extent + index
        });
        &bytes[source * size..][..size]
    };
    (0..bytes.len() / size).flat_map(element).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Result<Array, String> {
        let text =
            format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
        let length = (text.len() as u16).to_le_bytes();
        Array::parse([b"\x93NUMPY\x01\0", &length[..], text.as_bytes(), data].concat())
    }

    #[test]
    fn any_order_of_axes_or_bytes_gives_the_same_array() {
        let columns = [0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11].map(u16::to_be_bytes);
        let array = parse("'>u2'", "True", "(2, 3, 2)", columns.as_flattened()).unwrap();
        let rows: Vec<u8> = (0..12).flat_map(u16::to_ne_bytes).collect();
        assert_eq!((array.shape, array.bytes), (vec![2, 3, 2], rows));

        let parts = [1f32, 2.0];
        let array = parse(
            "'>c8'",
            "False",
            "()",
            parts.map(f32::to_be_bytes).as_flattened(),
        );
        let expected = parts.map(f32::to_ne_bytes);
        assert_eq!(array.unwrap().bytes, expected.as_flattened());
        assert!(
            parse("'<f4'", "True", "(0, 3)", &[])
                .unwrap()
                .bytes
                .is_empty()
        );
    }

    #[test]
    fn what_is_no_tensor_is_refused_by_name() {
        for (descr, shape, cause) in [
            ("'<f4'", "(3,)", "8 bytes are not float32[3]"),
            ("'<f4'", "(4294967296, 4294967296, 2)", "cut short"),
            ("'<U2'", "(1,)", "<U2"),
            ("'|O'", "(1,)", "|O"),
            ("[('a', '<f4')]", "(2,)", "records"),
            ("'<f4'", "(-2,)", "header"),
        ] {
            let error = parse(descr, "False", shape, &[0; 8]).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
