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
        fn minimum(self, other: Self) -> Self;
        fn maximum(self, other: Self) -> Self;
    }
}

/// A number that a kernel takes by value and that has the built-in [`Reduction`](crate::Reduction)s:
/// `f32`, `f64` and the integers of 8 to 64 bits.
pub trait Scalar: sealed::Number + Pod + PartialOrd + Send + Sync {}

macro_rules! integer {
    () => {
        const LOWEST: Self = Self::MIN;
        const HIGHEST: Self = Self::MAX;

        fn plus(self, other: Self) -> Self {
            self.wrapping_add(other)
        }

        fn minimum(self, other: Self) -> Self {
            self.min(other)
        }

        fn maximum(self, other: Self) -> Self {
            self.max(other)
        }
    };
}

/// IEEE 754's `minimum` and `maximum`, with one NaN for all, so that no bit depends on the order.
macro_rules! float {
    () => {
        const LOWEST: Self = Self::NEG_INFINITY;
        const HIGHEST: Self = Self::INFINITY;

        fn plus(self, other: Self) -> Self {
            self + other
        }

        fn minimum(self, other: Self) -> Self {
            match self.is_nan() || other.is_nan() {
                true => Self::NAN,
                false => std::cmp::min_by(self, other, Self::total_cmp),
            }
        }

        fn maximum(self, other: Self) -> Self {
            match self.is_nan() || other.is_nan() {
                true => Self::NAN,
                false => std::cmp::max_by(self, other, Self::total_cmp),
            }
        }
    };
}

macro_rules! scalars {
    ($($type:ty => $element:ident, $arithmetic:ident;)*) => {
        $(
            impl sealed::Number for $type {
                $arithmetic!();
            }
            impl Scalar for $type {}
        )*

        pub(crate) fn element_of<T: 'static>() -> Element {
            $(if TypeId::of::<T>() == TypeId::of::<$type>() {
                return Element::$element;
            })*
            Element::Other(u32::try_from(size_of::<T>()).unwrap_or(u32::MAX))
        }
    };
}

scalars! {
    i8 => I8, integer;
    i16 => I16, integer;
    i32 => I32, integer;
    i64 => I64, integer;
    u8 => U8, integer;
    u16 => U16, integer;
    u32 => U32, integer;
    u64 => U64, integer;
    f32 => F32, float;
    f64 => F64, float;
}

pub(crate) fn erase<T: Scalar>(value: T) -> taskweft_places::Scalar {
    let mut bytes = [0; 8];
    bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    taskweft_places::Scalar {
        element: element_of::<T>(),
        bytes,
    }
}
