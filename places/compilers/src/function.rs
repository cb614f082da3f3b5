//! An MLIR function as its caller sees it.

use taskweft_places::RustType;

/// What a function takes and gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// Without its `@`.
    pub name: String,
    /// Those that a caller gives.
    pub arguments: Vec<Value>,
    /// Those that it declares.
    pub results: Vec<Value>,
}

/// An argument or a result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    /// What the source calls it.
    pub name: Option<String>,
    /// In MLIR's words.
    pub element: String,
    /// `None` for a dynamic extent.
    pub shape: Vec<Option<usize>>,
    /// An argument that is passed by value.
    pub is_scalar: bool,
    /// An argument that the function writes.
    pub is_changed: bool,
    /// For a result, the argument that receives it.
    pub replaces: Option<usize>,
}

/// The data that one call needs for a result.
#[derive(Clone, Debug)]
pub struct NewResult {
    /// The type of its elements.
    pub element: &'static RustType,
    /// Its extents.
    pub shape: Vec<usize>,
}
