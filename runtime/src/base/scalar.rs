//! The plain numbers.

use std::any::TypeId;

use bytemuck::Pod;
use taskweft_places::Element;

pub(crate) mod sealed {
    pub trait Number: Copy {
        const LOWEST: Self;
        const HIGHEST: Self;
        /// Integers wrap, so that the order of a reduction cannot matter.
        fn plus(self, other: Self) -> Self;
    }
}

/// A number that a kernel takes by value and that has the built-in [`Reduction`](crate::Reduction)s:
/// `f32`, `f64` and the integers of 8 to 64 bits.
pub trait Scalar: sealed::Number + Pod + PartialOrd + Send + Sync {}

macro_rules! scalars {
    ($($type:ty => $element:ident, $lowest:ident, $highest:ident, $plus:expr;)*) => {
        $(
            impl sealed::Number for $type {
                const LOWEST: Self = Self::$lowest;
                const HIGHEST: Self = Self::$highest;
                fn plus(self, other: Self) -> Self {
                    $plus(self, other)
                }
            }
            impl Scalar for $type {}
        )*

        pub(crate) fn element_of<T: 'static>() -> Element {
            $(if TypeId::of::<T>() == TypeId::of::<$type>() {
                return Element::$element;
            })*
            Element::Other(size_of::<T>())
        }
    };
}

scalars! {
    i8 => I8, MIN, MAX, Self::wrapping_add;
    i16 => I16, MIN, MAX, Self::wrapping_add;
    i32 => I32, MIN, MAX, Self::wrapping_add;
    i64 => I64, MIN, MAX, Self::wrapping_add;
    u8 => U8, MIN, MAX, Self::wrapping_add;
    u16 => U16, MIN, MAX, Self::wrapping_add;
    u32 => U32, MIN, MAX, Self::wrapping_add;
    u64 => U64, MIN, MAX, Self::wrapping_add;
    f32 => F32, NEG_INFINITY, INFINITY, std::ops::Add::add;
    f64 => F64, NEG_INFINITY, INFINITY, std::ops::Add::add;
}

pub(crate) fn erase<T: Scalar>(value: T) -> taskweft_places::Scalar {
    let mut bytes = [0; 8];
    bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    taskweft_places::Scalar {
        element: element_of::<T>(),
        bytes,
    }
}
