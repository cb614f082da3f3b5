//! Calls an MLIR function for its results.

use std::any::type_name;
use std::fmt;

use bytemuck::Pod;

use super::builder::DeviceTaskBuilder;
use crate::api::data::Data;
use crate::api::task::Prepared;
use crate::base::error::{Error, Result};
use crate::core::access::DeviceAccess;
use crate::core::data::DatumRef;
use crate::core::device::{DeviceBody, Returns};
use crate::core::kernel::Kernel;

/// One result of a [call](DeviceTaskBuilder::call): new data, whose element type and shape the function chose.
/// Its contents stay on the call's place until another needs them.
#[derive(Clone)]
pub struct Tensor(DatumRef);

impl Tensor {
    /// The extents, outermost first. A scalar has none.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// A handle to the data. It fails unless `T` is the Rust type of the result's elements: signed for
    /// MLIR's `i8` to `i64`, `u8` for `i1` and 8-bit floats, `u16` for `f16` and `bf16`, and `[f32; 2]` or
    /// `[f64; 2]` for complex numbers.
    pub fn data<T: Pod + Send + Sync>(&self) -> Result<Data<[T]>> {
        let (datum, wanted) = (&self.0, type_name::<T>());
        match datum.element.rust_type().is::<T>() {
            true => Ok(Data::wrap(datum.clone())),
            false => Err(Error::invalid(format!(
                "the result holds {}, not {wanted}",
                datum.element.name()
            ))),
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tensor")
            .field("element", &self.0.element.name())
            .field("shape", &self.shape())
            .finish()
    }
}

impl Returns for Vec<Tensor> {
    const NEW_DATA: bool = true;

    fn of(results: Vec<DatumRef>) -> Self {
        results.into_iter().map(Tensor).collect()
    }
}

impl<'a, A: DeviceAccess> DeviceTaskBuilder<'a, A> {
    /// Calls the kernel's [MLIR function](Kernel::mlir), and gives its results as new data, so that you
    /// need not know their sizes. The task's accesses are only the function's tensor arguments. A result
    /// that replaces an argument goes there, and is not among the tensors.
    ///
    /// ```no_run
    /// # let ctx = taskweft::Context::new()?;
    /// let twice = taskweft::Kernel::new("twice").mlir(
    ///     "func.func @twice(%x: tensor<?xf32>) -> tensor<?xf32> {
    ///        %y = arith.addf %x, %x : tensor<?xf32>
    ///        return %y : tensor<?xf32>
    ///      }",
    /// );
    /// let x = ctx.data(vec![1.0f32, 2.0]);
    /// let results = ctx.task(x.read()).on(&ctx.place("cpu:0")?).call(&twice).submit().wait()?;
    /// assert_eq!(results[0].data::<f32>()?.to_vec()?, [2.0, 4.0]);
    /// # Ok::<(), taskweft::Error>(())
    /// ```
    pub fn call(mut self, kernel: &Kernel) -> Prepared<'a, Vec<Tensor>> {
        self.forgo_host("call");
        if self.cut.is_some() || !self.launch.reducers.0.is_empty() {
            self.refuse(Error::invalid(
                "call cannot be used with a loop or a reduction",
            ));
        }
        let function = kernel.mlir_alone().unwrap_or_else(|| {
            let name = kernel.name();
            self.refuse(Error::invalid(format!(
                "call needs an MLIR function, and kernel {name:?} has none"
            )));
            kernel
        });
        let action = self.action_of(function, false);
        let (launch, shared) = (self.launch, self.spec.shared);
        Prepared::new(self.spec, move |spec, permit| {
            spec.submit(permit, |kept| {
                DeviceBody::<A, _>::new(shared.engine.next_submission(), kept, launch, action)
            })
        })
    }
}
