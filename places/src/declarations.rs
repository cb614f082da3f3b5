//! Declares what a C header does, with lists that `tests/tests/abi` compares with that header.

/// Defines constants, and `CONSTANTS`, which holds the name and the value of each.
#[macro_export]
macro_rules! constants {
    ($($name:ident: $type:ty = $value:literal;)*) => {
        $(#[allow(dead_code, non_upper_case_globals)] pub const $name: $type = $value;)*
        #[allow(dead_code)]
        pub const CONSTANTS: &[(&str, i64)] = &[$((stringify!($name), $name as i64)),*];
    };
}

/// Defines `CALLS`, which holds the names of each call, and the types of its result and its parameters.
#[macro_export]
macro_rules! signatures {
    ($($($name:ident)|+ ($($parameter:ty),*) -> $result:ty;)*) => {
        #[allow(dead_code)]
        pub const CALLS: &[(&[&str], &[&str])] =
            &[$((&[$(stringify!($name)),+], &[stringify!($result) $(, stringify!($parameter))*])),*];
    };
}

pub use {constants, signatures};
