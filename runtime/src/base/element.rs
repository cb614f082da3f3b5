//! The type of a datum's elements, as a value.

use std::any::TypeId;

use taskweft_places::{Element, RustType};

use crate::base::scalar::element_of;

/// What a datum knows of the type of its elements.
#[derive(Clone, Copy)]
pub(crate) struct ElementType(&'static ElementFacts);

struct ElementFacts {
    size: usize,
    align: usize,
    rust_type: RustType,
    element: fn() -> Element,
}

impl ElementType {
    pub fn of<T: 'static>() -> Self {
        Self(
            &const {
                ElementFacts {
                    size: size_of::<T>(),
                    align: align_of::<T>(),
                    rust_type: RustType {
                        id: TypeId::of::<T>,
                        name: std::any::type_name::<T>,
                    },
                    element: element_of::<T>,
                }
            },
        )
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
        &self.0.rust_type
    }

    pub fn name(self) -> &'static str {
        (self.0.rust_type.name)()
    }

    #[inline]
    pub fn element(self) -> Element {
        (self.0.element)()
    }
}
