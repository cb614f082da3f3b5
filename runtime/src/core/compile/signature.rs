//! What an MLIR function takes and gives.

use std::fmt;

use taskweft_compilers::function;

/// An MLIR function's arguments and results. See [`Compiled::signature`](crate::compile::Compiled::signature).
///
/// It displays as `main(x: f32[?, 4], mut y: f32[4], n: i32) -> (f32[?])`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    name: String,
    arguments: Vec<Value>,
    results: Vec<Value>,
}

/// An argument or a result of an MLIR function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value(function::Value);

impl Signature {
    pub(super) fn new(function: function::Function) -> Self {
        Self {
            name: function.name,
            arguments: function.arguments.into_iter().map(Value).collect(),
            results: function.results.into_iter().map(Value).collect(),
        }
    }

    /// The function's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What a call gives it, in order: the tensors as accesses, and the scalars with
    /// [`arg`](crate::DeviceTaskBuilder::arg).
    pub fn arguments(&self) -> &[Value] {
        &self.arguments
    }

    /// What it returns, in order.
    pub fn results(&self) -> &[Value] {
        &self.results
    }
}

impl Value {
    /// Its name in the source, if it has one.
    pub fn name(&self) -> Option<&str> {
        self.0.name.as_deref()
    }

    /// The type of its elements in MLIR's words, such as `f32`, `i64`, `ui8` or `bf16`.
    pub fn element(&self) -> &str {
        &self.0.element
    }

    /// Its extents, outermost first, with `None` for a dynamic one.
    pub fn shape(&self) -> &[Option<usize>] {
        &self.0.shape
    }

    /// Whether it is an argument that is passed by value, and not as data.
    pub fn is_scalar(&self) -> bool {
        self.0.is_scalar
    }

    /// Whether it is an argument that the function changes, so that a task must write it.
    pub fn is_changed(&self) -> bool {
        self.0.is_changed
    }

    /// For a result, the position of the argument whose data receives it.
    pub fn replaces(&self) -> Option<usize> {
        self.0.replaces
    }
}

fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(", ")
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (arguments, results) = (list(&self.arguments), list(&self.results));
        write!(f, "{}({arguments}) -> ({results})", self.name)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_changed() {
            f.write_str("mut ")?;
        }
        if let Some(name) = self.name() {
            write!(f, "{name}: ")?;
        }
        f.write_str(self.element())?;
        let extent = |own: &Option<usize>| own.map_or("?".into(), |own| own.to_string());
        match self.is_scalar() {
            true => Ok(()),
            false => write!(f, "[{}]", list(self.shape().iter().map(extent))),
        }
    }
}
