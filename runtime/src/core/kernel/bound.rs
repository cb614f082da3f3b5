//! A launch's arguments, bound to their data.

use smallvec::SmallVec;
use taskweft_places::{Argument, Dimensions, Scalar};

use crate::base::element::ElementType;

/// A launch's arguments, for code that takes raw addresses.
pub(crate) struct Bound {
    pub arguments: Arguments,
    pub types: Types,
    pub addresses: SmallVec<[usize; 4]>,
    pub scalars: SmallVec<[Scalar; 4]>,
    pub dimensions: Dimensions,
}

pub(crate) type Arguments = SmallVec<[Argument; 4]>;

/// `None` for scratch memory, which has no type.
pub(crate) type Types = SmallVec<[Option<ElementType>; 4]>;
