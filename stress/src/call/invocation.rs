//! One function with its arguments, which can be called again and again.

use std::path::PathBuf;

use bytemuck::{cast_slice, pod_collect_to_vec, pod_read_unaligned};
use taskweft::access::Untyped;
use taskweft::mlir::{Signature, Tensor, Value};
use taskweft::{Context, Kernel, Place, Result};

use super::dtype::{Dtype, with_rust_type};
use super::npy::Array;
use crate::common::{Failure, Outcome};

/// Data whose element type is known only at run time.
struct Held {
    access: Box<dyn Fn() -> Untyped>,
    contents: Box<dyn Fn() -> Result<Vec<u8>>>,
}

pub struct Invocation<'a> {
    ctx: &'a Context,
    place: &'a Place,
    kernel: Kernel,
    signature: &'a Signature,
    inputs: &'a [Array],
    /// `None` for a scalar.
    data: Vec<Option<Held>>,
}

/// Refuses inputs that are not the function's arguments, and names their files.
pub fn check(signature: &Signature, inputs: &[Array], paths: &[PathBuf]) -> Outcome {
    let (arguments, given) = (signature.arguments(), inputs.len());
    if arguments.len() != given {
        let count = arguments.len();
        return Err(Failure::input(format!(
            "{signature} takes {count} inputs, not {given}"
        )));
    }
    for (index, ((argument, input), path)) in arguments.iter().zip(inputs).zip(paths).enumerate() {
        let (Array { dtype, shape, .. }, wanted) = (input, argument.shape());
        let agrees = |(want, got): (&Option<usize>, &usize)| want.is_none_or(|want| want == *got);
        let fits = wanted.len() == shape.len() && wanted.iter().zip(shape).all(agrees);
        if !fits || !dtype.suits(argument.element()) {
            return Err(Failure::input(format!(
                "{}: it holds {dtype}{shape:?}, but argument {index} is {argument}",
                path.display()
            )));
        }
    }
    Ok(())
}

/// The results, and then the arguments that the function changes.
pub fn output_count(signature: &Signature) -> usize {
    let changed = signature.arguments().iter().filter(|own| own.is_changed());
    signature.results().len() + changed.count()
}

impl<'a> Invocation<'a> {
    /// The inputs have passed [`check`].
    pub fn new(
        (ctx, place): (&'a Context, &'a Place),
        kernel: Kernel,
        signature: &'a Signature,
        inputs: &'a [Array],
    ) -> Self {
        Self {
            ctx,
            place,
            kernel,
            signature,
            inputs,
            data: inputs.iter().map(|_| None).collect(),
        }
    }

    /// Puts the arguments on the place, and anew those that a call has changed.
    pub fn reset(&mut self) -> Result<()> {
        for (index, argument) in self.signature.arguments().iter().enumerate() {
            if argument.is_changed() || (!argument.is_scalar() && self.data[index].is_none()) {
                self.data[index] = Some(self.upload(argument, &self.inputs[index])?);
            }
        }
        Ok(())
    }

    fn upload(&self, argument: &Value, input: &Array) -> Result<Held> {
        with_rust_type!(Dtype::of_mlir(argument.element()), T => {
            let elements: Vec<T> = pod_collect_to_vec(&input.bytes);
            let data = self.ctx.data_with_shape(&input.shape, elements)?;
            data.prefetch(self.place).wait()?;
            let (own, is_changed) = (data.clone(), argument.is_changed());
            Ok(Held {
                access: Box::new(move || match is_changed {
                    true => own.write().into(),
                    false => own.read().into(),
                }),
                contents: Box::new(move || Ok(cast_slice(&data.to_vec()?).to_vec())),
            })
        })
    }

    /// Calls the function, and waits for it.
    pub fn call(&self) -> Result<Vec<Tensor>> {
        let accesses = self.data.iter().flatten().map(|held| (held.access)());
        let mut task = self.ctx.task(accesses.collect::<Vec<_>>()).on(self.place);
        for (argument, input) in self.signature.arguments().iter().zip(self.inputs) {
            if argument.is_scalar() {
                task = with_rust_type!(input.dtype, T => task.arg::<T>(pod_read_unaligned(&input.bytes)));
            }
        }
        task.call(&self.kernel).submit().wait()
    }

    /// The [outputs](output_count) of the last call, which gave these tensors. Each is read when it is asked for.
    pub fn outputs(&self, tensors: Vec<Tensor>) -> impl Iterator<Item = Result<Array>> {
        let mut tensors = tensors.into_iter();
        let results = self.signature.results().iter().map(move |result| {
            if let Some(argument) = result.replaces() {
                return self.argument(argument);
            }
            let tensor = tensors.next().expect("each other result has a tensor");
            let dtype = Dtype::of_mlir(result.element());
            let bytes =
                with_rust_type!(dtype, T => cast_slice(&tensor.data::<T>()?.into_vec()?).to_vec());
            Ok(Array {
                dtype,
                shape: tensor.shape().into(),
                bytes,
            })
        });
        let arguments = self.signature.arguments().iter().enumerate();
        let changed = arguments.filter(|(_, own)| own.is_changed());
        results.chain(changed.map(|(index, _)| self.argument(index)))
    }

    fn argument(&self, index: usize) -> Result<Array> {
        let held = self.data[index].as_ref().expect("only data can be changed");
        Ok(Array {
            dtype: self.inputs[index].dtype,
            shape: self.inputs[index].shape.clone(),
            bytes: (held.contents)()?,
        })
    }
}
