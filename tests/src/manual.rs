//! Runs the Rust blocks of the README and the manual as doctests.

macro_rules! pages {
    ($($(#[$condition:meta])? $name:ident: $path:literal,)*) => {
        $(
            $(#[$condition])?
            #[doc = include_str!(concat!("../../", $path))]
            mod $name {}
        )*
    };
}

pages! {
    readme: "README.md",
    coming_from: "docs/coming-from.md",
    compilers: "docs/compilers.md",
    devices: "docs/devices.md",
    graphs_and_loops: "docs/graphs-and-loops.md",
    guide: "docs/guide.md",
    mlir: "docs/mlir.md",
    observing: "docs/observing.md",
    placement: "docs/placement.md",
    wgsl: "docs/wgsl.md",
    #[cfg(feature = "ndarray")]
    arrays: "docs/ndarray.md",
    #[cfg(feature = "tokio")]
    futures: "docs/async.md",
}
