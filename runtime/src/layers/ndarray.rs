//! Data from `ndarray`'s arrays, and its views of data.

use ndarray::{
    Array, Array2, ArrayD, ArrayView, ArrayView2, ArrayViewD, ArrayViewMut, ArrayViewMut2,
    ArrayViewMutD, Dimension, Ix2, IxDyn, ShapeBuilder, StrideShape,
};
use taskweft_scheduler::RawAccess;

use crate::api::access::{Read, Write};
use crate::api::context::Context;
use crate::api::data::{Data, Frozen, Matrix};
use crate::base::error::{Error, Result};
use crate::core::access::{Access, Declare, Lender, Side, Sink};

const TOO_LARGE: &str = "ndarray takes no shape whose extents multiply to over isize::MAX";

/// Only an empty shape, or one of elements with no size, can be too large.
fn suits_ndarray(shape: &[usize]) -> bool {
    let product = (shape.iter()).try_fold(1usize, |product, &extent| {
        product.checked_mul(extent.max(1))
    });
    product.is_some_and(|product| isize::try_from(product).is_ok())
}

/// The elements in row-major order, in the array's own allocation if they are in that order there.
fn into_elements<T, D: Dimension>(array: Array<T, D>) -> Vec<T> {
    if !array.is_standard_layout() {
        return array.into_iter().collect();
    }
    let len = array.len();
    // An array that was sliced in place still owns what lies around its elements.
    let (mut elements, offset) = array.into_raw_vec_and_offset();
    elements.drain(..offset.unwrap_or(0));
    elements.truncate(len);
    elements
}

fn into_array<T>(shape: IxDyn, take: impl FnOnce() -> Result<Vec<T>>) -> Result<ArrayD<T>> {
    if !suits_ndarray(shape.slice()) {
        return Err(Error::invalid(TOO_LARGE));
    }
    Ok(Array::from_shape_vec(shape, take()?).expect("data has as many elements as its shape"))
}

impl Context {
    /// Takes over an array of any rank, as [`Context::data_with_shape`] does a `Vec`. One in row-major
    /// order keeps its allocation. It needs the `ndarray` feature.
    ///
    /// ```
    /// # let ctx = taskweft::Context::new()?;
    /// let cube = ctx.data_from_array(ndarray::Array3::<u32>::zeros((2, 3, 4)));
    /// ctx.task(cube.write().as_array()).run(|mut cube| cube[[1, 2, 3]] = 7);
    /// assert_eq!(cube.into_array()?[[1, 2, 3]], 7);
    /// # Ok::<(), taskweft::Error>(())
    /// ```
    pub fn data_from_array<T, D>(&self, array: Array<T, D>) -> Data<[T]>
    where
        T: Send + Sync + 'static,
        D: Dimension,
    {
        let shape = array.raw_dim();
        self.data_with_shape(shape.slice(), into_elements(array))
            .expect("an array has as many elements as its shape")
    }

    /// Like [`Context::data_from_array`], for a matrix that can be split into [tiles](Data::tiles).
    ///
    /// ```
    /// # let ctx = taskweft::Context::new()?;
    /// let matrix = ctx.matrix_from_array(ndarray::array![[1, 2], [3, 4]]);
    /// let right = &matrix.tiles(2, 1)?[0][1];
    /// ctx.task(right.write()).run(|tile| tile.view_mut().fill(0));
    /// assert_eq!(matrix.into_array()?, ndarray::array![[1, 0], [3, 0]]);
    /// # Ok::<(), taskweft::Error>(())
    /// ```
    pub fn matrix_from_array<T: Send + Sync + 'static>(&self, array: Array2<T>) -> Data<Matrix<T>> {
        let (rows, cols) = array.dim();
        self.matrix(rows, cols, into_elements(array))
            .expect("an array has as many elements as its shape")
    }
}

impl<T: Send + Sync + 'static> Data<[T]> {
    /// `into_vec`, as an array of the data's shape. It needs the `ndarray` feature.
    #[track_caller]
    pub fn into_array(self) -> Result<ArrayD<T>> {
        into_array(IxDyn(self.shape()), || self.into_vec())
    }
}

impl<T: Send + Sync + 'static> Data<Matrix<T>> {
    /// `into_vec`, as an array of the matrix's shape. It needs the `ndarray` feature.
    #[track_caller]
    pub fn into_array(self) -> Result<Array2<T>> {
        let array = into_array(IxDyn(self.shape()), || self.into_vec())?;
        Ok(array.into_dimensionality().expect("a matrix has two axes"))
    }
}

impl<T> Matrix<T> {
    /// The matrix or tile as a view, with no copy. It needs the `ndarray` feature, and panics on a
    /// shape of over `isize::MAX` elements, which only data that takes no memory can have.
    pub fn view(&self) -> ArrayView2<'_, T> {
        // SAFETY: see `layout`; this view's holder may read those elements (V2).
        unsafe { ArrayView::from_shape_ptr(self.layout(), self.first()) }
    }

    /// [`Matrix::view`], for writing.
    pub fn view_mut(&mut self) -> ArrayViewMut2<'_, T> {
        // SAFETY: see `layout`; this view's holder has those elements to itself (V2).
        unsafe { ArrayViewMut::from_shape_ptr(self.layout(), self.first()) }
    }

    fn is_empty(&self) -> bool {
        self.rows() == 0 || self.cols() == 0
    }

    fn first(&self) -> *mut T {
        match self.is_empty() {
            true => std::ptr::dangling_mut(),
            false => self.as_ptr().cast_mut(),
        }
    }

    /// From `first`, it reaches each element once and nothing else. An empty matrix has no strides.
    fn layout(&self) -> StrideShape<Ix2> {
        let shape = Ix2(self.rows(), self.cols());
        assert!(
            suits_ndarray(&[shape[0], shape[1].max(self.stride())]),
            "{TOO_LARGE}"
        );
        match self.is_empty() {
            true => shape.into(),
            false => shape.strides(Ix2(self.stride(), 1)),
        }
    }
}

impl<T> Frozen<[T]> {
    /// The elements as a view of the data's shape. It needs the `ndarray` feature, and panics where
    /// [`Matrix::view`] does.
    pub fn view(&self) -> ArrayViewD<'_, T> {
        ArrayView::from_shape(self.shape(), self).expect(TOO_LARGE)
    }
}

/// Lends a slice as an `ndarray` view of its data's shape. See [`Read::as_array`].
#[derive(Debug)]
#[must_use = "an access does nothing until a task names it"]
pub struct AsArray<A> {
    access: A,
    shape: IxDyn,
}

impl<T> Read<[T]> {
    /// Lends a host task an `ArrayViewD` in place of a flat slice. It needs the `ndarray` feature.
    pub fn as_array(self) -> AsArray<Self> {
        let shape = IxDyn(self.0.shape());
        AsArray {
            access: self,
            shape,
        }
    }
}

impl<T> Write<[T]> {
    /// Lends a host task an `ArrayViewMutD` in place of a flat slice. It needs the `ndarray` feature.
    pub fn as_array(self) -> AsArray<Self> {
        let shape = IxDyn(self.data.shape());
        AsArray {
            access: self,
            shape,
        }
    }
}

impl<A: Declare<Kept = ()>> Declare for AsArray<A> {
    type Kept = ((), IxDyn);

    fn count(&self, side: Side) -> usize {
        self.access.count(side)
    }

    fn declare(&self, sink: &mut Sink<impl FnMut(RawAccess)>) {
        self.access.declare(sink);
    }

    fn keep(self) -> Self::Kept {
        (self.access.keep(), self.shape)
    }
}

impl<T: Send + Sync + 'static> Access for AsArray<Read<[T]>> {
    type Ref<'a> = ArrayViewD<'a, T>;

    unsafe fn lend<'a>(
        (kept, shape): &'a mut Self::Kept,
        lender: &mut Lender<'a>,
    ) -> Self::Ref<'a> {
        // SAFETY: the caller's promise, as the accesses are the inner access's.
        let elements = unsafe { Read::<[T]>::lend(kept, lender) };
        ArrayView::from_shape(shape.clone(), elements).expect(TOO_LARGE)
    }
}

impl<T: Send + Sync + 'static> Access for AsArray<Write<[T]>> {
    type Ref<'a> = ArrayViewMutD<'a, T>;

    unsafe fn lend<'a>(
        (kept, shape): &'a mut Self::Kept,
        lender: &mut Lender<'a>,
    ) -> Self::Ref<'a> {
        // SAFETY: the caller's promise, as the accesses are the inner access's.
        let elements = unsafe { Write::<[T]>::lend(kept, lender) };
        ArrayViewMut::from_shape(shape.clone(), elements).expect(TOO_LARGE)
    }
}
