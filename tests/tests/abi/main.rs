//! The back end's symbols, constants and layouts against the vendors' own.
//!
//! Every check is expanded from the lists in `taskweft_places::gpu::abi`. `.ci/checks/30-abi.sh`
//! runs them.

mod bindings;
mod headers;
mod libraries;
mod weft;

use std::env;
use std::path::PathBuf;

// What `weft`'s table of calls takes from its own crate.
use taskweft_places as vendor;

/// A driver call of one vendor.
#[derive(Clone)]
struct Call {
    symbol: &'static str,
    required: bool,
    /// The result and then the parameters, as Rust spells them.
    types: Vec<&'static str>,
}

fn calls(vendor: &str) -> Vec<Call> {
    macro_rules! list {
        ($($need:ident $name:ident($($parameter:ty),*) -> $result:ty
            { $(cuda $cuda:ident)? $(hip $hip:ident)? })*) => {
            vec![$(Call {
                symbol: match vendor {
                    "cuda" => concat!($(stringify!($cuda))?),
                    _ => concat!($(stringify!($hip))?),
                },
                required: stringify!($need) == "required",
                types: vec![stringify!($result), $(stringify!($parameter)),*],
            }),*]
        };
    }
    let mut calls = taskweft_places::gpu_calls!(list);
    calls.retain(|call| !call.symbol.is_empty());
    calls
}

/// The paths that `.ci/install/30-gpu-headers.sh` puts in a variable.
fn paths(variable: &str) -> Vec<PathBuf> {
    let paths = env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set"));
    env::split_paths(&paths).collect()
}
