//! The type of a datum's elements, as a value.

use std::any::TypeId;

use taskweft_places::Element;

use crate::base::scalar::element_of;

/// What a datum knows of the type of its elements.
#[derive(Clone, Copy)]
pub(crate) struct ElementType(&'static ElementFacts);

struct ElementFacts {
    size: usize,
    id: fn() -> TypeId,
    name: fn() -> &'static str,
    element: fn() -> Element,
}

impl ElementType {
    pub fn of<T: 'static>() -> Self {
        Self(
            &const {
                ElementFacts {
                    size: size_of::<T>(),
                    id: TypeId::of::<T>,
                    name: std::any::type_name::<T>,
                    element: element_of::<T>,
                }
            },
        )
    }

    pub fn size(self) -> usize {
        self.0.size
    }

    pub fn is<T: 'static>(self) -> bool {
        (self.0.id)() == TypeId::of::<T>()
    }

    pub fn name(self) -> &'static str {
        (self.0.name)()
    }

    pub fn element(self) -> Element {
        (self.0.element)()
    }
}
