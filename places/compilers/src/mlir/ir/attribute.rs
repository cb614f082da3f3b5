//! Reads the common kinds of attribute.

use std::borrow::Cow;
use std::fmt::Write;

use super::scan::{bracketed, items, length_until, split_once, string_length};
use super::types::Type;

/// An attribute's text. Each method gives `None` for an attribute of another kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::mlir) struct Attribute<'a>(pub &'a str);

impl<'a> Attribute<'a> {
    /// `VALUE : TYPE` without its type.
    pub fn untyped(self) -> Self {
        split_once(self.0, b':').map_or(self, |(value, _)| Self(value))
    }

    /// `4 : index` or `true`. An unsigned number keeps its bits.
    pub fn integer(self) -> Option<i64> {
        match self.untyped().0 {
            "true" => Some(1),
            "false" => Some(0),
            digits => (digits.parse().ok()).or_else(|| Some(digits.parse::<u64>().ok()? as i64)),
        }
    }

    /// The items of `[a, b]`, `array<i32: a, b>` or `dense<[a, b]>`. `dense<a>` has one.
    pub fn items(self) -> Option<Vec<Self>> {
        let list = match self.parameters() {
            Some(("array", inside)) => inside.split_once(':').map_or("", |(_, list)| list),
            Some(("dense", inside)) => bracketed(inside, '[').map_or(inside, |(list, _)| list),
            _ => bracketed(self.0, '[')?.0,
        };
        Some(items(list).into_iter().map(Self).collect())
    }

    pub fn integers(self) -> Option<Vec<i64>> {
        self.items()?.into_iter().map(Self::integer).collect()
    }

    /// The two parts of `NAME<PARAMETERS>`.
    pub fn parameters(self) -> Option<(&'a str, &'a str)> {
        let (name, rest) = self.0.split_at(length_until(self.0, b"<")?);
        Some((name, bracketed(rest, '<')?.0))
    }

    /// An entry of `{key = value}` or of `NAME<key = value>`.
    pub fn get(self, key: &str) -> Option<Self> {
        let entries = match bracketed(self.0, '{') {
            Some((entries, _)) => entries,
            None => self.parameters()?.1,
        };
        items(entries).into_iter().find_map(|entry| {
            let (name, value) = split_once(entry, b'=').unwrap_or((entry, ""));
            (name.trim_matches('"') == key).then_some(Self(value))
        })
    }

    /// `"text"`, without its escapes.
    pub fn string(self) -> Option<Cow<'a, str>> {
        let text = self.0.strip_prefix('"')?;
        let text = &text[..string_length(self.0)? - 2];
        if !text.contains('\\') {
            return Some(text.into());
        }
        let (mut bytes, mut rest) = (Vec::new(), text);
        while let Some((plain, escape)) = rest.split_once('\\') {
            let (byte, length) = match escape.bytes().next()? {
                b'n' => (b'\n', 1),
                b't' => (b'\t', 1),
                byte @ (b'"' | b'\\') => (byte, 1),
                _ => (u8::from_str_radix(escape.get(..2)?, 16).ok()?, 2),
            };
            bytes.extend(plain.bytes().chain([byte]));
            rest = &escape[length..];
        }
        bytes.extend(rest.bytes());
        Some(String::from_utf8_lossy(&bytes).into_owned().into())
    }

    /// The names in `@outer::@"inner"`.
    pub fn symbols(self) -> Option<Vec<Cow<'a, str>>> {
        let (mut names, mut rest) = (Vec::new(), self.0);
        while !rest.is_empty() {
            let (name, after) = rest.split_at(length_until(rest, b":").filter(|&n| n > 0)?);
            let name = name.strip_prefix('@')?;
            names.push(Self(name).string().unwrap_or(name.into()));
            rest = after.trim_start_matches(':');
        }
        Some(names)
    }

    /// The name in `@name`.
    pub fn symbol(self) -> Option<Cow<'a, str>> {
        let [name] = self.symbols()?.try_into().ok()?;
        Some(name)
    }

    /// The expressions of `affine_map<(d0, d1) -> (d1, d0 * 2)>`.
    pub fn affine_results(self) -> Option<Vec<&'a str>> {
        let (_, results) = self.parameters()?.1.split_once("->")?;
        Some(items(bracketed(results.trim_start(), '(')?.0))
    }

    /// The inputs and the results of `(a, b) -> c`.
    pub fn function_type(self) -> Option<(Vec<Type>, Vec<Type>)> {
        let (inputs, rest) = bracketed(self.0, '(')?;
        let results = rest.trim_start().strip_prefix("->")?.trim_start();
        let results = bracketed(results, '(').map_or(results, |(list, _)| list);
        let types = |list| items(list).into_iter().map(Type::from).collect();
        Some((types(inputs), types(results)))
    }
}

/// The attribute for a string. With `@` before it, it names a symbol.
pub(in crate::mlir) fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for byte in text.bytes() {
        match byte {
            b' '..=b'~' if byte != b'"' && byte != b'\\' => quoted.push(byte.into()),
            _ => _ = write!(quoted, "\\{byte:02X}"),
        }
    }
    quoted + "\""
}
