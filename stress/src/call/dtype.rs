//! The element types that NumPy, MLIR and Rust share.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Int,
    Uint,
    Float,
    Complex,
    Raw,
}

/// Each kind's letter in a file, its name, and the sizes that a tensor's elements may have.
const KINDS: [(Kind, char, &str, &[usize]); 6] = [
    (Kind::Bool, 'b', "bool", &[1]),
    (Kind::Int, 'i', "int", &[1, 2, 4, 8]),
    (Kind::Uint, 'u', "uint", &[1, 2, 4, 8]),
    (Kind::Float, 'f', "float", &[2, 4, 8]),
    (Kind::Complex, 'c', "complex", &[8, 16]),
    (Kind::Raw, 'V', "void", &[1, 2]),
];

/// A NumPy type, without its byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dtype {
    pub kind: Kind,
    pub size: usize,
}

/// Evaluates an expression with `$rust` as the Rust type that the library takes for a [`Dtype`].
macro_rules! with_rust_type {
    ($dtype:expr, $rust:ident => $body:expr) => {{
        use super::dtype::Kind::{Complex, Float, Int};
        with_rust_type!(@match $dtype, $rust, $body,
            (Int, 1) => i8, (Int, 2) => i16, (Int, 4) => i32, (Int, 8) => i64,
            (Float, 4) => f32, (Float, 8) => f64, (Complex, 8) => [f32; 2], (Complex, _) => [f64; 2],
            (_, 1) => u8, (_, 2) => u16, (_, 4) => u32, _ => u64)
    }};
    (@match $dtype:expr, $rust:ident, $body:expr, $($pattern:pat => $type:ty),*) => {
        match ($dtype.kind, $dtype.size) {
            $($pattern => {
                type $rust = $type;
                $body
            })*
        }
    };
}
pub(super) use with_rust_type;

impl Dtype {
    /// Reads a code such as `f4`. `None` if no tensor has such elements.
    pub fn parse(code: &str) -> Option<Self> {
        // `ml_dtypes` writes this for one of its 8-bit floats.
        let code = if code == "f1" { "V1" } else { code };
        KINDS.into_iter().find_map(|(kind, letter, _, sizes)| {
            let size = code.strip_prefix(letter)?.parse().ok()?;
            sizes.contains(&size).then_some(Self { kind, size })
        })
    }

    pub fn code(self) -> String {
        format!("{}{}", KINDS[self.kind as usize].1, self.size)
    }

    /// That of an MLIR type. NumPy lacks `bf16` and the 8-bit floats, and `ml_dtypes` saves them as raw bytes.
    pub fn of_mlir(element: &str) -> Self {
        let digits = element.trim_matches(|c: char| !c.is_ascii_digit());
        let size = digits.parse::<usize>().map_or(1, |bits| bits.div_ceil(8));
        let (kind, size) = match element {
            "i1" => (Kind::Bool, 1),
            "index" => (Kind::Int, 8),
            "bf16" => (Kind::Raw, 2),
            "f16" | "f32" | "f64" => (Kind::Float, size),
            _ if element.starts_with("complex") => (Kind::Complex, 2 * size),
            _ if element.starts_with('f') => (Kind::Raw, 1),
            _ if element.starts_with('u') => (Kind::Uint, size),
            _ => (Kind::Int, size),
        };
        Self { kind, size }
    }

    /// Whether it may stand for an MLIR type. Unsigned numbers also do for signless ones and for raw bytes.
    pub fn suits(self, element: &str) -> bool {
        let own = Self::of_mlir(element);
        let is_bits = own.kind == Kind::Raw || (own.kind == Kind::Int && element.starts_with('i'));
        self == own || (is_bits && (self.kind, self.size) == (Kind::Uint, own.size))
    }

    /// The bytes of each number in an element.
    pub fn word_size(self) -> usize {
        match self.kind {
            Kind::Complex => self.size / 2,
            _ => self.size,
        }
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(KINDS[self.kind as usize].2)?;
        match self.kind {
            Kind::Bool => Ok(()),
            _ => write!(f, "{}", 8 * self.size),
        }
    }
}
