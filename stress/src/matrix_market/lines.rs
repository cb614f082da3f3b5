//! Splits a Matrix Market file into the lines that hold something, in bounded memory.

use std::io::{BufRead, BufReader, Read};

use super::MatrixError;

/// The format itself allows 1,024.
const LINE_BYTES: u64 = 1 << 20;
/// How many bytes of comments and blank lines may come in a row.
const FILLER_BYTES: usize = 4 << 20;

pub(super) struct Lines<R> {
    reader: BufReader<R>,
    bytes: Vec<u8>,
    text: String,
    number: u64,
}

/// A line with at least one word.
pub(super) struct Line<'a> {
    pub number: u64,
    pub text: &'a str,
}

impl Line<'_> {
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.text.split_ascii_whitespace()
    }

    /// The words, if there are exactly `N`.
    pub fn exactly<const N: usize>(&self) -> Option<[&str; N]> {
        let mut words = self.words();
        let first = [(); N].map(|()| words.next().unwrap_or(""));
        (!first.contains(&"") && words.next().is_none()).then_some(first)
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> MatrixError {
        MatrixError::at(self.number, cause)
    }
}

impl<R: Read> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self {
            reader: BufReader::new(reader),
            bytes: Vec::new(),
            text: String::new(),
            number: 0,
        }
    }

    /// The first line that is not blank, though it looks like a comment.
    pub fn banner(&mut self) -> Result<Option<Line<'_>>, MatrixError> {
        self.advance(None)
    }

    /// The next line with data, without its comment.
    pub fn data(&mut self) -> Result<Option<Line<'_>>, MatrixError> {
        self.advance(Some(b'%'))
    }

    /// An error on the last line read.
    pub fn error(&self, cause: impl std::fmt::Display) -> MatrixError {
        MatrixError::at(self.number.max(1), cause)
    }

    fn advance(&mut self, comment: Option<u8>) -> Result<Option<Line<'_>>, MatrixError> {
        let mut skipped = 0;
        while skipped <= FILLER_BYTES {
            self.bytes.clear();
            let mut line = self.reader.by_ref().take(LINE_BYTES + 1);
            let length = (line.read_until(b'\n', &mut self.bytes))
                .map_err(|error| MatrixError::at(self.number + 1, error))?;
            if length == 0 {
                return Ok(None);
            }
            self.number += 1;
            if length as u64 > LINE_BYTES {
                return Err(self.error("not Matrix Market text: the line is longer than 1 MiB"));
            }
            let end = self.bytes.iter().position(|&byte| Some(byte) == comment);
            let content = self.bytes[..end.unwrap_or(length)].trim_ascii();
            if !content.is_empty() {
                let is_binary = |c: char| c.is_control() && !c.is_ascii_whitespace();
                let text = str::from_utf8(content).ok();
                let Some(text) = text.filter(|text| !text.contains(is_binary)) else {
                    return Err(self.error(
                        "not Matrix Market text: the line holds binary data, or is not UTF-8",
                    ));
                };
                text.clone_into(&mut self.text);
                let (number, text) = (self.number, &self.text);
                return Ok(Some(Line { number, text }));
            }
            skipped += length;
        }
        Err(self.error("over 4 MiB of comments and blank lines in a row"))
    }
}
