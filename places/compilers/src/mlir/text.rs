//! Reads MLIR as IREE prints it: one operation a line, indented by two spaces a level.

/// The bytes of `text` that are outside strings, each with its position and its depth in brackets.
/// A bracket has the depth of what surrounds it.
fn structure(text: &str) -> impl Iterator<Item = (usize, u8, usize)> {
    let (mut depth, mut in_string, mut escaped, mut previous) = (0usize, false, false, 0);
    text.bytes().enumerate().filter_map(move |(index, byte)| {
        let is_arrow = std::mem::replace(&mut previous, byte) == b'-' && byte == b'>';
        if in_string || byte == b'"' {
            in_string ^= byte == b'"' && !escaped;
            escaped = byte == b'\\' && !escaped;
            return None;
        }
        if b")]}>".contains(&byte) && !is_arrow {
            depth = depth.saturating_sub(1);
        }
        let around = depth;
        depth += usize::from(b"([{<".contains(&byte));
        Some((index, byte, around))
    })
}

/// Splits at the first `separator` outside brackets and strings.
pub(super) fn split_at(text: &str, separator: u8) -> Option<(&str, &str)> {
    let (index, ..) = structure(text).find(|&(_, byte, depth)| byte == separator && depth == 0)?;
    Some((&text[..index], &text[index + 1..]))
}

/// The items of a list with commas.
pub(super) fn items(mut list: &str) -> Vec<&str> {
    let mut items = Vec::new();
    while let Some((item, rest)) = split_at(list, b',') {
        items.push(item.trim());
        list = rest;
    }
    items.extend(Some(list.trim()).filter(|last| !last.is_empty()));
    items
}

/// What is inside the bracket that `text` starts with, and what follows it.
pub(super) fn bracketed(text: &str) -> Option<(&str, &str)> {
    let (end, ..) = structure(text).skip(1).find(|&(.., depth)| depth == 0)?;
    Some((text.get(1..end)?, text.get(end + 1..)?))
}

/// What is inside the bracket that ends `opening`, as in `inside(line, "ins(")`.
pub(super) fn inside<'a>(text: &'a str, opening: &str) -> Option<&'a str> {
    let start = text.find(opening)? + opening.len() - 1;
    Some(bracketed(&text[start..])?.0)
}

/// The names of the values in `text`, such as `%0` and `%5#1`.
pub(super) fn values(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices('%').map(|(start, _)| {
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || "_#$.-".contains(c);
        let rest = text[start + 1..].trim_start_matches(is_in_name);
        &text[start..text.len() - rest.len()]
    })
}

/// One line of a function.
pub(super) struct Operation<'a> {
    /// What precedes ` = `, if anything.
    pub results: &'a str,
    pub name: &'a str,
    pub rest: &'a str,
}

impl<'a> Operation<'a> {
    pub fn parse(line: &'a str) -> Self {
        let line = line.trim();
        let assignment = line.split_once(" = ").filter(|_| line.starts_with('%'));
        let (results, line) = assignment.unwrap_or(("", line));
        let (name, rest) = line.split_at(line.find([' ', '<', '(']).unwrap_or(line.len()));
        Self {
            results,
            name,
            rest: rest.trim_start(),
        }
    }

    /// Whether it works on each element by itself.
    pub fn is_elementwise(&self) -> bool {
        self.name.starts_with("arith.") || self.name.starts_with("math.")
    }
}

/// The lines between a function's header, at `header`, and its closing brace.
pub(super) fn body<'a, 'b>(lines: &'b [&'a str], header: usize) -> &'b [&'a str] {
    let rest = &lines[header + 1..];
    let is_inside = |line: &&&str| line.starts_with("   ") || line.starts_with("  ^");
    &rest[..rest.iter().take_while(is_inside).count()]
}
