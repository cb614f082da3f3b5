//! Prints the public API in a file of rustdoc's JSON, one sorted line for each item.
//!
//! The `public-api` crate makes the listing. This takes out what users cannot depend on, so that
//! moving or renaming private code changes no line.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::env;
use std::error::Error;

use public_api::tokens::Token;
use public_api::{Builder, PublicApi, PublicItem};

/// The compiler implements these, and stable Rust cannot name them.
const UNSTABLE_TRAITS: [&str; 2] = ["marker::Freeze for", "marker::StructuralPartialEq for"];

fn main() -> Result<(), Box<dyn Error>> {
    let json = env::args_os().nth(1).ok_or("expected a JSON file")?;
    let builder = Builder::from_rustdoc_json(json).omit_blanket_impls(true);
    let api = builder.build()?;
    let names = public_names(&api);
    let render = |item: &PublicItem| match item {
        _ if has(item, "use") => item.to_string(),
        _ if has(item, "fn") => normalise_paths(&signature(item), &names),
        _ => normalise_paths(&item.to_string(), &names),
    };
    let impls: HashMap<_, _> = (api.items().filter(|item| is_impl(item)))
        .map(|item| (item.id(), item))
        .collect();

    // How members are divided among `impl` blocks is private, but a block's bounds are theirs too.
    let describe = |item: &PublicItem| match item.parent_id().and_then(|id| impls.get(&id)) {
        Some(block) if is_trait_impl(block) && has(item, "fn") => None,
        Some(block) => Some(format!("{}  [{}]", render(item), render(block))),
        None if is_impl(item) && !is_trait_impl(item) => None,
        None => Some(render(item)),
    };
    let second_names = (names.iter().filter(|(name, first)| name != first))
        .map(|(name, first)| format!("pub use {first} as {name}"));
    let lines: BTreeSet<String> = (api.items().filter_map(describe).chain(second_names))
        .filter(|line| !UNSTABLE_TRAITS.iter().any(|name| line.contains(name)))
        .collect();
    lines.iter().for_each(|line| println!("{line}"));
    Ok(())
}

fn has(item: &PublicItem, word: &str) -> bool {
    item.tokens().any(|token| token.text() == word)
}

fn is_impl(item: &PublicItem) -> bool {
    !has(item, "pub") && has(item, "impl")
}

fn is_trait_impl(block: &PublicItem) -> bool {
    block.to_string().contains(" for ")
}

/// A function with no parameter names, and one spelling of `Result`.
fn signature(item: &PublicItem) -> String {
    let tokens: Vec<&Token> = item.tokens().collect();
    let (mut line, mut rest) = (String::new(), &tokens[..]);
    while let [first, others @ ..] = rest {
        rest = match (first, others) {
            (Token::Identifier(name), [colon, Token::Whitespace, after @ ..])
                if colon.text() == ":" && !name.starts_with(char::is_uppercase) =>
            {
                after
            }
            _ => {
                line += first.text();
                others
            }
        };
    }
    line.replace("core::result::Result<", "taskweft::Result<")
}

/// Each public path of a type or trait, with the first in the alphabet of all that item's paths.
/// Which of them `public-api` would print depends on where the item is defined.
fn public_names(api: &PublicApi) -> HashMap<String, String> {
    let modules = api.items().filter(|item| has(item, "mod"));
    let modules: HashSet<_> = modules.map(PublicItem::id).collect();
    let is_in_module = |item: &PublicItem| item.parent_id().is_some_and(|id| modules.contains(&id));
    let mut paths: HashMap<_, BTreeSet<String>> = HashMap::new();
    for item in api.items() {
        let line = item.to_string();
        let declared = ["struct ", "enum ", "union ", "trait ", "type "]
            .iter()
            .find_map(|kind| line.split_once(kind)?.1.split([' ', '<', '(']).next());
        if let Some(path) = declared.map(|path| path.trim_end_matches(':'))
            && our_type(path) == Some(path)
            && is_in_module(item)
        {
            paths.entry(item.id()).or_default().insert(path.into());
        }
    }
    let with_first = |all: BTreeSet<String>| {
        let first = all.first().cloned().unwrap_or_default();
        all.into_iter().map(move |path| (path, first.clone()))
    };
    paths.into_values().flat_map(with_first).collect()
}

/// The path of the type or trait of ours that the text starts with.
fn our_type(text: &str) -> Option<&str> {
    let name = text.find(char::is_uppercase)?;
    let length = text[name..].find(|c: char| !c.is_alphanumeric());
    let path = &text[..length.map_or(text.len(), |length| name + length)];
    path.starts_with("taskweft::").then_some(path)
}

/// Gives each of our types and traits one name: `{private}` if it has no public one, as with a seal.
fn normalise_paths(line: &str, names: &HashMap<String, String>) -> String {
    let normalise = |piece: &str| match our_type(piece) {
        Some(path) => piece.replacen(path, names.get(path).map_or("{private}", |name| name), 1),
        None => piece.to_owned(),
    };
    let ends_path = |c: char| !c.is_alphanumeric() && c != '_' && c != ':';
    line.split_inclusive(ends_path).map(normalise).collect()
}
