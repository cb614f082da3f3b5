//! The little JSON that a timeline needs.
//!
//! `serde_json` would do it, but its comparisons between numbers and its values break type inference
//! in every program that links it, as in `assert_eq!(data.to_vec()?, [])`.

use std::fmt::{self, Display, Write};

/// The fields of an object so far.
#[derive(Default)]
pub(super) struct Object(String);

struct Quoted<'a>(&'a str);

impl Object {
    pub fn text(self, key: &'static str, text: &str) -> Self {
        self.value(key, Quoted(text))
    }

    /// The value prints as JSON: it is a finite number, or an object.
    pub fn value(mut self, key: &'static str, value: impl Display) -> Self {
        let comma = if self.0.is_empty() { "" } else { "," };
        // Writing to a string cannot fail.
        let _ = write!(self.0, "{comma}\"{key}\":{value}");
        self
    }
}

impl Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{}}}", self.0)
    }
}

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        self.0.chars().try_for_each(|character| match character {
            '"' | '\\' => write!(f, "\\{character}"),
            '\0'..='\x1f' => write!(f, "\\u{:04x}", u32::from(character)),
            _ => f.write_char(character),
        })?;
        f.write_char('"')
    }
}
