//! The ways to make data.

use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::Pod;

use super::handle::Data;
use super::matrix::Matrix;
use super::volume::Volume;
use crate::api::context::Context;
use crate::base::element::ElementType;
use crate::base::error::{Error, Result};
use crate::base::memory::HostMemory;
use crate::core::data::{Datum, DatumRef, Form, count, too_large};
use crate::core::shared::Shared;
use taskweft_scheduler::Rect;

/// Data of type `T`, whose elements are `E`.
#[inline]
fn make<T: ?Sized, E: 'static>(
    shared: &Arc<Shared>,
    form: Form,
    shape: &[usize],
    memory: HostMemory,
) -> Data<T> {
    let rect = match form {
        Form::Matrix | Form::Volume => Rect::whole(shape),
        Form::Value | Form::Slice => Rect::whole(&[shape.iter().product()]),
    };
    let mut datum = Datum::new(shared, form, ElementType::of::<E>(), shape, rect);
    datum.set_memory(memory);
    Data::wrap(DatumRef::new(&shared.scheduler, datum))
}

fn check_shape(shape: &[usize], len: usize) -> Result<()> {
    if count(shape) == Some(len) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{len} elements do not have the shape {shape:?}"
    )))
}

fn lazy<T>(shape: &[usize]) -> Result<HostMemory> {
    count(shape)
        .and_then(HostMemory::lazy::<T>)
        .ok_or_else(|| too_large(shape))
}

impl Context {
    /// Takes over a `Vec`, with no copy.
    pub fn data<T: Send + Sync + 'static>(&self, elements: Vec<T>) -> Data<[T]> {
        make::<_, T>(
            self.shared(),
            Form::Slice,
            &[elements.len()],
            HostMemory::of_vec(elements),
        )
    }

    /// Takes over one value.
    pub fn value<T: Send + Sync + 'static>(&self, value: T) -> Data<T> {
        make::<_, T>(self.shared(), Form::Value, &[], HostMemory::of_value(value))
    }

    /// Data with no contents, for order alone. A kernel gets no argument for it.
    pub fn token(&self) -> Data<()> {
        self.value(())
    }

    /// Takes over a `Vec` as a row-major array of any rank. Host tasks see a flat slice, and kernels
    /// see the shape. It fails if the sizes disagree.
    pub fn data_with_shape<T: Send + Sync + 'static>(
        &self,
        shape: &[usize],
        elements: Vec<T>,
    ) -> Result<Data<[T]>> {
        check_shape(shape, elements.len())?;
        Ok(make::<_, T>(
            self.shared(),
            Form::Slice,
            shape,
            HostMemory::of_vec(elements),
        ))
    }

    /// Data that takes memory only where and when it is first used. Until a task
    /// [overwrites](Data::overwrite) it, a task that needs its contents is refused.
    ///
    /// ```
    /// # let ctx = taskweft::Context::new()?;
    /// let ramp = ctx.data_from_shape::<u32>(&[3])?;
    /// assert!(ramp.to_vec().is_err());
    /// ctx.task(ramp.overwrite()).run(|ramp| ramp.copy_from_slice(&[1, 2, 3]));
    /// assert_eq!(ramp.to_vec()?, [1, 2, 3]);
    /// # Ok::<(), taskweft::Error>(())
    /// ```
    pub fn data_from_shape<T: Pod + Send + Sync>(&self, shape: &[usize]) -> Result<Data<[T]>> {
        Ok(make::<_, T>(
            self.shared(),
            Form::Slice,
            shape,
            lazy::<T>(shape)?,
        ))
    }

    /// Takes over a `Vec` as a row-major matrix. It fails if the sizes disagree.
    pub fn matrix<T: Send + Sync + 'static>(
        &self,
        rows: usize,
        cols: usize,
        elements: Vec<T>,
    ) -> Result<Data<Matrix<T>>> {
        check_shape(&[rows, cols], elements.len())?;
        Ok(make::<_, T>(
            self.shared(),
            Form::Matrix,
            &[rows, cols],
            HostMemory::of_vec(elements),
        ))
    }

    /// A matrix that is made as [`Context::data_from_shape`] makes a slice.
    pub fn matrix_from_shape<T: Pod + Send + Sync>(
        &self,
        rows: usize,
        cols: usize,
    ) -> Result<Data<Matrix<T>>> {
        Ok(make::<_, T>(
            self.shared(),
            Form::Matrix,
            &[rows, cols],
            lazy::<T>(&[rows, cols])?,
        ))
    }

    /// Takes over a `Vec` as a row-major array of three axes. It fails if the sizes disagree.
    pub fn volume<T: Send + Sync + 'static>(
        &self,
        planes: usize,
        rows: usize,
        cols: usize,
        elements: Vec<T>,
    ) -> Result<Data<Volume<T>>> {
        let shape = [planes, rows, cols];
        check_shape(&shape, elements.len())?;
        let memory = HostMemory::of_vec(elements);
        Ok(make::<_, T>(self.shared(), Form::Volume, &shape, memory))
    }

    /// A volume that is made as [`Context::data_from_shape`] makes a slice.
    pub fn volume_from_shape<T: Pod + Send + Sync>(
        &self,
        planes: usize,
        rows: usize,
        cols: usize,
    ) -> Result<Data<Volume<T>>> {
        let shape = [planes, rows, cols];
        let memory = lazy::<T>(&shape)?;
        Ok(make::<_, T>(self.shared(), Form::Volume, &shape, memory))
    }
}

impl<T: Pod + Send + Sync> Data<[T]> {
    /// Data whose contents the caller is about to supply from a device.
    pub(crate) fn elsewhere(shared: &Arc<Shared>, len: usize) -> Result<Self> {
        let data: Self = make::<_, T>(shared, Form::Slice, &[len], lazy::<T>(&[len])?);
        data.datum.set_poison(None);
        Ok(data)
    }
}

impl<T: Send + Sync + 'static> Data<[T]> {
    /// # Safety
    /// The slice stays borrowed until [`Datum::end_loan`] has finished.
    pub(crate) unsafe fn borrowed_slice(shared: &Arc<Shared>, slice: &mut [T]) -> Self {
        make::<_, T>(
            shared,
            Form::Slice,
            &[slice.len()],
            HostMemory::Borrowed(NonNull::from(slice).cast()),
        )
    }
}

impl<T: ?Sized> Data<T> {
    /// # Safety
    /// `T` is a matrix or a volume of `E`, as `form` says. The slice stays borrowed until
    /// [`Datum::end_loan`] has finished.
    pub(crate) unsafe fn borrowed_array<E: Send + Sync + 'static>(
        shared: &Arc<Shared>,
        form: Form,
        shape: &[usize],
        slice: &mut [E],
    ) -> Result<Self> {
        check_shape(shape, slice.len())?;
        let memory = HostMemory::Borrowed(NonNull::from(slice).cast());
        Ok(make::<_, E>(shared, form, shape, memory))
    }
}
