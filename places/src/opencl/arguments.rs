//! The arguments that a kernel object has. A launch sets only those that differ from the last one's.

use std::ptr;
use std::sync::atomic::Ordering;

use super::api::Raw;
use super::memory::sub_buffer;
use super::object::Object;
use super::platform::Context;
use super::signature::Signature;
use super::status::check;
use crate::error::{Result, invalid};
use crate::launch::Launch;
use crate::scalar::Scalar;

#[derive(Clone, Copy, PartialEq)]
enum Known {
    Buffer(usize),
    /// A size, and the one word.
    Scalar(usize, u64),
    Local(usize),
}

pub(super) struct Arguments {
    /// By parameter.
    known: Vec<Option<Known>>,
    /// The context's count when the buffers were set.
    buffers_released: u64,
    /// The scalar that is being set. Drivers read it as its type, so it has to be aligned.
    words: Vec<u64>,
}

impl Arguments {
    pub fn unset(signature: &Signature) -> Self {
        Self {
            known: vec![None; signature.given.len() + signature.local.len()],
            buffers_released: 0,
            words: Vec::new(),
        }
    }

    /// Returns the sub-buffers among the arguments, which have to outlast the enqueue.
    ///
    /// # Safety
    /// These are the kernel's arguments and signature, the launch has passed its check, and D3 holds.
    pub unsafe fn set(
        &mut self,
        context: &Context,
        kernel: &Object,
        signature: &Signature,
        launch: &Launch<'_>,
    ) -> Result<Vec<Object>> {
        let released = context.buffers_released.load(Ordering::Acquire);
        if std::mem::replace(&mut self.buffers_released, released) != released {
            for known in &mut self.known {
                known.take_if(|known| matches!(known, Known::Buffer(_)));
            }
        }
        let mut set = |index: u32, value: Option<Known>, size: usize, address: Raw| {
            let known = &mut self.known[index as usize];
            if value.is_none() || *known != value {
                *known = None;
                // SAFETY: `self` is the kernel's lock, and each address below is null or has so many bytes.
                let status =
                    unsafe { (context.api.clSetKernelArg)(kernel.raw(), index, size, address) };
                check("clSetKernelArg", status).map_err(|fault| {
                    let message = format!("parameter {index}, given {size} bytes: {fault}");
                    invalid(message)
                })?;
                *known = value;
            }
            Result::Ok(())
        };
        let mut indices = signature.given.iter().map(|parameter| parameter.index);
        let mut sub_buffers = Vec::new();
        for (argument, index) in launch.buffers.iter().zip(&mut indices) {
            let mut memory = argument.buffer.0;
            let mut value = Some(Known::Buffer(memory.addr()));
            if argument.offset > 0 {
                // SAFETY: D3.
                let part = unsafe { sub_buffer(context.api, argument) }?;
                (memory, value) = (part.raw(), None);
                sub_buffers.push(part);
            }
            set(index, value, size_of::<Raw>(), (&raw mut memory).cast())?;
        }
        for (scalar, index) in Scalar::values(launch.scalars).zip(indices) {
            self.words.clear();
            self.words.extend(scalar.words());
            let size = scalar.rust_type.size;
            let value = (self.words.len() == 1).then(|| Known::Scalar(size, self.words[0]));
            set(index, value, size, self.words.as_mut_ptr().cast())?;
        }
        let bytes = launch.dimensions.shared_bytes;
        for &index in &signature.local {
            set(index, Some(Known::Local(bytes)), bytes, ptr::null_mut())?;
        }
        Ok(sub_buffers)
    }
}
