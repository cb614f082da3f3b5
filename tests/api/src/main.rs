//! Prints the public API in a file of rustdoc's JSON, one sorted line for each item.
//!
//! The `public-api` crate makes the listing. This takes out what users cannot depend on, so that
//! moving or renaming private code changes no line.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::env;
use std::error::Error;

use public_api::tokens::Token;
use public_api::{Builder, PublicItem};

/// The compiler implements these, and stable Rust cannot name them.
const UNSTABLE_TRAITS: [&str; 2] = ["marker::Freeze for", "marker::StructuralPartialEq for"];

fn main() -> Result<(), Box<dyn Error>> {
    let json = env::args_os().nth(1).ok_or("expected a JSON file")?;
    let builder = Builder::from_rustdoc_json(json).omit_blanket_impls(true);
    let api = builder.build()?;
    let modules: HashSet<String> = (api.items().map(PublicItem::to_string))
        .filter_map(|line| Some(line.strip_prefix("pub mod ")?.to_owned()))
        .collect();
    let render = |item: &PublicItem| hide_private_paths(&without_parameter_names(item), &modules);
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
    let lines: BTreeSet<String> = (api.items().filter_map(describe))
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

fn without_parameter_names(item: &PublicItem) -> String {
    let tokens: Vec<&Token> = item.tokens().collect();
    let (mut line, mut rest) = (String::new(), &tokens[..]);
    while let [first, others @ ..] = rest {
        rest = match (first, others) {
            (Token::Identifier(_), [colon, Token::Whitespace, after @ ..])
                if colon.text() == ":" && has(item, "fn") =>
            {
                after
            }
            _ => {
                line += first.text();
                others
            }
        };
    }
    line
}

/// Writes `{private}` for each of our traits and types that no public module holds, such as a seal.
fn hide_private_paths(line: &str, modules: &HashSet<String>) -> String {
    let is_in_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
    let hide = |piece: &str| {
        let path = piece.trim_end_matches(|c| !is_in_path(c) || c == ':');
        let module = (path.find(char::is_uppercase)).and_then(|at| path[..at].strip_suffix("::"));
        match module {
            Some(module) if module.starts_with("taskweft::") && !modules.contains(module) => {
                piece.replace(path, "{private}")
            }
            _ => piece.to_owned(),
        }
    };
    line.split_inclusive(|c| !is_in_path(c)).map(hide).collect()
}
