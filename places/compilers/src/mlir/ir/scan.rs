//! Finds where a type or an attribute ends, by its brackets and strings, and splits it into its parts.

/// The length of the string that `text` starts with, quotes and all.
pub(super) fn string_length(text: &str) -> Option<usize> {
    let mut end = 1;
    loop {
        // One search for the quote keeps a constant of many megabytes quick.
        end += text.get(end..)?.find('"')? + 1;
        let escapes = text[..end - 1].bytes().rev().take_while(|&b| b == b'\\');
        if escapes.count().is_multiple_of(2) {
            return Some(end);
        }
    }
}

/// The length of `text` up to the first byte outside brackets and strings that is one of `stops` or
/// closes a bracket. `None` if a bracket or a string is left open.
pub(super) fn length_until(text: &str, stops: &[u8]) -> Option<usize> {
    let bytes = text.as_bytes();
    let (mut at, mut open) = (0, Vec::new());
    while let Some(&byte) = bytes.get(at) {
        match byte {
            _ if open.is_empty() && stops.contains(&byte) => return Some(at),
            b'"' => at += string_length(&text[at..])? - 1,
            b'-' if bytes.get(at + 1) == Some(&b'>') => at += 1,
            // Comparisons, as in `affine_set<(d0) : (d0 >= 0)>`.
            b'<' | b'>' if bytes.get(at + 1) == Some(&b'=') && open.last() == Some(&b'(') => {}
            b'(' | b'[' | b'{' | b'<' => open.push(byte),
            b')' | b']' | b'}' | b'>' if open.pop().is_none() => return Some(at),
            _ => {}
        }
        at += 1;
    }
    open.is_empty().then_some(at)
}

/// Splits at the first `separator` outside brackets and strings, and trims both sides.
pub(super) fn split_once(text: &str, separator: u8) -> Option<(&str, &str)> {
    let (before, after) = text.split_at(length_until(text, &[separator])?);
    let after = after.strip_prefix(char::from(separator))?;
    Some((before.trim(), after.trim()))
}

/// The items of a list with commas.
pub(super) fn items(mut list: &str) -> Vec<&str> {
    let mut items = Vec::new();
    while let Some((item, rest)) = split_once(list, b',') {
        items.push(item);
        list = rest;
    }
    items.extend(Some(list.trim()).filter(|last| !last.is_empty()));
    items
}

/// What is inside the bracket that `text` starts with, and what follows it.
pub(super) fn bracketed(text: &str, opening: char) -> Option<(&str, &str)> {
    let text = text.strip_prefix(opening)?;
    let end = length_until(text, &[])?;
    Some((&text[..end], text.get(end + 1..)?))
}

/// Splits an affine map or expression into names, numbers and signs.
pub(in crate::mlir) fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start();
        let word = text.find(|c: char| !c.is_ascii_alphanumeric());
        let length = word.unwrap_or(text.len()).max(1);
        let (token, rest) = text.split_at_checked(length)?;
        text = rest;
        Some(token)
    })
}
