//! The header of an IREE parameter archive, version 0, as `iree/schemas/parameter_archive.h` lays it out.

use std::ops::Range;

use super::table::{Contents, Row, Table};

const MAGIC: &[u8] = b"IRPA";
const ENTRY_ALIGNMENT: usize = 16;
/// The fields that every type of entry starts with.
const ENTRY_HEADER_BYTES: usize = 60;

const SKIPPED: usize = 0;
const SPLAT: usize = 1;
const DATA: usize = 2;
const EXTERNAL: usize = 3;

pub(super) fn is_one(file: &[u8]) -> bool {
    file.starts_with(MAGIC)
}

/// Some bytes of the file, which are read from the front.
#[derive(Clone)]
struct Span<'a> {
    file: &'a [u8],
    range: Range<usize>,
}

const DAMAGED: &str = "it is cut short or damaged: its header points outside it";

impl<'a> Span<'a> {
    fn bytes(&self) -> &'a [u8] {
        &self.file[self.range.clone()]
    }

    fn part(&self, offset: usize, length: usize) -> Result<Self, &'static str> {
        let end = offset.checked_add(length);
        let end = end.filter(|&end| end <= self.range.len()).ok_or(DAMAGED)?;
        let range = self.range.start + offset..self.range.start + end;
        Ok(Self { range, ..*self })
    }

    fn take(&mut self, length: usize) -> Result<Self, &'static str> {
        let front = self.part(0, length)?;
        self.range.start += length;
        Ok(front)
    }

    fn number(&mut self, width: usize) -> Result<usize, &'static str> {
        let mut bytes = [0; 8];
        bytes[..width].copy_from_slice(self.take(width)?.bytes());
        usize::try_from(u64::from_le_bytes(bytes)).map_err(|_| DAMAGED)
    }

    /// Reads an offset and a length, and gives that part of a segment.
    fn reference<'s>(&mut self, segment: &Span<'s>) -> Result<Span<'s>, &'static str> {
        segment.part(self.number(8)?, self.number(8)?)
    }
}

pub(super) fn read(file: &[u8]) -> Table {
    let mut table = Vec::new();
    let range = 0..file.len();
    // A file may hold a chain of archives, whose offsets each count from their own header.
    let mut archive = Span { file, range };
    loop {
        let mut header = archive.clone();
        if header.take(MAGIC.len())?.bytes() != MAGIC {
            return Err(DAMAGED.into());
        }
        let (major, minor) = (header.number(2)?, header.number(2)?);
        if major != 0 {
            return Err(format!(
                "it has version {major}.{minor} of the .irpa format, and only 0 is known"
            ));
        }
        let (_size, next, _flags) = (header.take(8)?, header.number(8)?, header.take(8)?);
        let count = header.number(8)?;
        let mut entries = header.reference(&archive)?;
        let (names, storage) = (header.reference(&archive)?, header.reference(&archive)?);
        for _ in 0..count {
            let size = entries.clone().number(8)?;
            table.extend(entry(entries.take(size)?, &names, &storage)?);
            entries.take((size.wrapping_neg() % ENTRY_ALIGNMENT).min(entries.range.len()))?;
        }
        if next == 0 {
            return Ok(table);
        }
        archive.take(next)?;
    }
}

fn entry(mut own: Span<'_>, names: &Span<'_>, storage: &Span<'_>) -> Result<Option<Row>, String> {
    let mut header = own.take(ENTRY_HEADER_BYTES)?;
    let (_size, kind, _flags) = (header.take(8)?, header.number(4)?, header.take(8)?);
    if kind == SKIPPED {
        return Ok(None);
    }
    let name = String::from_utf8_lossy(header.reference(names)?.bytes()).into_owned();
    let contents = match kind {
        DATA => Contents::Stored(own.reference(storage)?.range),
        SPLAT => {
            let (length, patterns) = (own.number(8)?, own.take(16)?);
            let pattern = patterns.part(0, own.number(1)?)?.bytes().to_vec();
            if length.checked_rem(pattern.len()) != Some(0) {
                return Err(format!("it is damaged: {name:?} is no whole pattern"));
            }
            Contents::Repeated { pattern, length }
        }
        EXTERNAL => {
            return Err(format!(
                "{name:?} lies in another file: join them with iree-convert-parameters"
            ));
        }
        _ => return Err(format!("{name:?} is an entry of the unknown type {kind}")),
    };
    Ok(Some(Row {
        name,
        contents,
        tensor: None,
    }))
}
