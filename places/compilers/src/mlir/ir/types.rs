//! Types, which are kept as their text.

use std::fmt::{self, Display};
use std::ops::Deref;
use std::rc::Rc;

use super::scan::split_once;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::mlir) struct Type(Rc<str>);

impl From<&str> for Type {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<&Tensor> for Type {
    fn from(tensor: &Tensor) -> Self {
        Self(tensor.to_string().into())
    }
}

impl Deref for Type {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

/// A ranked tensor type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::mlir) struct Tensor {
    /// `None` for a dynamic extent.
    pub shape: Vec<Option<usize>>,
    pub element: String,
    pub encoding: Option<String>,
}

impl Tensor {
    pub fn parse(text: &str) -> Option<Self> {
        let mut rest = text.strip_prefix("tensor<")?.strip_suffix('>')?;
        let mut shape = Vec::new();
        while let Some((extent, after)) = rest.split_once('x')
            && (extent == "?" || extent.parse::<usize>().is_ok())
        {
            shape.push(extent.parse().ok());
            rest = after;
        }
        let parts = split_once(rest, b',');
        (!rest.starts_with('*')).then(|| Self {
            shape,
            element: parts.map_or(rest, |(element, _)| element).into(),
            encoding: parts.map(|(_, encoding)| encoding.into()),
        })
    }

    pub fn dynamic_axes(&self) -> impl Iterator<Item = usize> {
        (0..self.shape.len()).filter(|&axis| self.shape[axis].is_none())
    }
}

impl Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("tensor<")?;
        for extent in &self.shape {
            match extent {
                Some(extent) => write!(f, "{extent}x")?,
                None => f.write_str("?x")?,
            }
        }
        match &self.encoding {
            Some(encoding) => write!(f, "{}, {encoding}>", self.element),
            None => write!(f, "{}>", self.element),
        }
    }
}
