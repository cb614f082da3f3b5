//! What the readers of text files share.

use std::io::{self, Cursor, Read};

/// The most characters of a file's text that a message repeats.
const QUOTED_CHARACTERS: usize = 120;

/// Drops a UTF-8 byte-order mark, and refuses text in a wider encoding.
pub(crate) fn utf8(mut reader: impl Read) -> io::Result<impl Read> {
    let mut start = Vec::new();
    reader.by_ref().take(4).read_to_end(&mut start)?;
    let wide = match start[..] {
        [0xFF, 0xFE, 0, 0] | [0, 0, 0xFE, 0xFF] => Some("UTF-32"),
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => Some("UTF-16"),
        // With no mark, ASCII text in UTF-16 has a zero in every other byte.
        [a, 0, b, 0] | [0, a, 0, b] if a != 0 && b != 0 => Some("UTF-16"),
        _ => None,
    };
    if let Some(encoding) = wide {
        let message = format!("the text is {encoding}: save it as UTF-8");
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    if start.starts_with("\u{feff}".as_bytes()) {
        start.drain(..3);
    }
    Ok(Cursor::new(start).chain(reader))
}

/// A file's text for a message: quoted, short, and with no control character.
pub(crate) fn quote(text: &str) -> String {
    match text.char_indices().nth(QUOTED_CHARACTERS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

#[cfg(test)]
pub(crate) mod testing {
    use std::io::{self, Read};

    /// A file that starts with `head` and then repeats `body` for ever.
    pub fn endless(head: &str, body: &str) -> impl Read + use<> {
        struct Cycle(io::Cursor<String>);
        impl Read for Cycle {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                if self.0.position() == self.0.get_ref().len() as u64 {
                    self.0.set_position(0);
                }
                self.0.read(buffer)
            }
        }
        io::Cursor::new(head.to_owned()).chain(Cycle(io::Cursor::new(body.repeat(1000))))
    }

    /// Checks that reading failed with a message that holds all of `parts`.
    #[track_caller]
    pub fn assert_refused<T>(outcome: Result<T, impl ToString>, parts: &[&str]) {
        let message = outcome.err().expect("it was accepted").to_string();
        assert!(message.len() < 2000, "a message of {} bytes", message.len());
        for part in parts {
            assert!(message.contains(part), "no {part:?} in: {message}");
        }
    }
}
