//! Holds JSON to the limits of size and nesting on its way to the parser, which has none for the
//! fields that it skips.

use std::io::{self, Read};

use super::limits;

pub(super) fn too_large(limit: u64) -> String {
    format!("the file is larger than the limit of {} MiB", limit >> 20)
}

pub(super) struct Guard<R> {
    inner: R,
    size_limit: u64,
    size: u64,
    line: u64,
    depth: usize,
    /// The bytes so far of the string that is open.
    string: Option<usize>,
    escaped: bool,
    /// Held back until the parser has seen what comes before it, which may be wrong too.
    violation: Option<String>,
}

impl<R> Guard<R> {
    pub fn new(inner: R, size_limit: u64) -> Self {
        Self {
            inner,
            size_limit,
            size: 0,
            line: 1,
            depth: 0,
            string: None,
            escaped: false,
            violation: None,
        }
    }

    /// The limit that this byte breaks, if any.
    fn scan(&mut self, byte: u8) -> Option<String> {
        self.size += 1;
        match (self.string, byte) {
            _ if self.size > self.size_limit => return Some(too_large(self.size_limit)),
            (Some(_), b'"') if !self.escaped => self.string = None,
            (Some(limits::STRING_BYTES), _) => {
                let limit = limits::STRING_BYTES >> 20;
                return Some(format!("a string is longer than the limit of {limit} MiB"));
            }
            (Some(length), _) => {
                self.string = Some(length + 1);
                self.escaped = !self.escaped && byte == b'\\';
            }
            (None, b'[' | b'{') if self.depth == limits::NESTING => {
                return Some(format!(
                    "nesting is deeper than the limit of {}",
                    self.depth
                ));
            }
            (None, b'[' | b'{') => self.depth += 1,
            (None, b']' | b'}') => self.depth = self.depth.saturating_sub(1),
            (None, b'"') => self.string = Some(0),
            (None, b'\n') => self.line += 1,
            (None, _) => {}
        }
        None
    }
}

impl<R: Read> Read for Guard<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = 0;
        if self.violation.is_none() {
            count = self.inner.read(buffer)?;
            for (index, &byte) in buffer[..count].iter().enumerate() {
                if let Some(cause) = self.scan(byte) {
                    self.violation = Some(format!("{cause} at line {}", self.line));
                    count = index;
                    break;
                }
            }
        }
        match &self.violation {
            Some(violation) if count == 0 => Err(io::Error::other(violation.clone())),
            _ => Ok(count),
        }
    }
}
