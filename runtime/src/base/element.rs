//! The type of a datum's elements, as a value.

use taskweft_places::{Element, RustType};

/// What a datum knows of the type of its elements.
#[derive(Clone, Copy)]
pub(crate) struct ElementType(&'static RustType);

impl From<&'static RustType> for ElementType {
    fn from(rust_type: &'static RustType) -> Self {
        Self(rust_type)
    }
}

impl ElementType {
    pub fn of<T: 'static>() -> Self {
        Self(RustType::of::<T>())
    }

    #[inline]
    pub fn size(self) -> usize {
        self.0.size
    }

    pub fn align(self) -> usize {
        self.0.align
    }

    #[inline]
    pub fn rust_type(self) -> &'static RustType {
        self.0
    }

    pub fn name(self) -> &'static str {
        (self.0.name)()
    }

    #[inline]
    pub fn element(self) -> Element {
        (self.0.element)()
    }
}
