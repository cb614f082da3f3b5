//! Carries out a [`Plan`] on a CUDA or HIP stream.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::{array, slice};

use taskweft_places::{
    Argument, Buffer, Code, Device, Dimensions, Element, HostRegion, Launch, Program, Result,
    Scalar, Stream,
};

use super::plan::{Plan, Range, Step};
use super::plan_reader::binary;
use super::signature::bits;
use super::{ALIGNMENT, invalid};
use crate::artifact::Artifact;

/// A device has no fill of its own, so a fill copies a block of at most this size, and then doubles it.
const FILL_BLOCK: usize = 4096;

/// Each byte at its own index: lasting host memory for a pattern that is known only at the launch.
static EVERY_BYTE: LazyLock<[u8; 256]> = LazyLock::new(|| array::from_fn(|byte| byte as u8));

#[derive(Debug)]
pub(super) struct PlanProgram {
    device: Arc<dyn Device>,
    plan: Plan,
    /// One for each kernel of the plan.
    programs: Vec<Arc<dyn Program>>,
    /// For each constant pattern of a fill, a block of it.
    blocks: HashMap<Vec<u8>, Vec<u8>>,
}

impl PlanProgram {
    pub fn load(device: &Arc<dyn Device>, artifact: &Artifact, plan: Plan) -> Result<Self> {
        let mut programs = Vec::new();
        for kernel in &plan.kernels {
            let entry = &kernel.entry;
            let image = binary(artifact, kernel)
                .ok_or_else(|| invalid(format!("the compiler left no binary for {entry}")))?;
            programs.push(device.load(Code::Binary { image, entry })?);
        }
        let blocks = plan.steps.iter().filter_map(|step| match *step {
            Step::Fill { value, width, .. } => {
                let pattern = plan.numbers.constant(value)?.to_le_bytes()[..width].to_vec();
                let block = pattern.repeat(FILL_BLOCK / width);
                Some((pattern, block))
            }
            _ => None,
        });
        Ok(Self {
            device: device.clone(),
            blocks: blocks.collect(),
            plan,
            programs,
        })
    }

    /// The buffer of the call at which a range starts, or `None` if the range is empty.
    fn view(&self, buffers: &[Argument], range: Range) -> Result<Option<Buffer>> {
        match &buffers[range.buffer].buffer {
            _ if range.bytes == 0 => Ok(None),
            Some(whole) if range.offset == 0 => Ok(Some(whole.clone())),
            Some(whole) => self.device.offset_buffer(whole, range.offset).map(Some),
            None => Err(invalid(format!("buffer {} has no memory", range.buffer))),
        }
    }

    /// # Safety
    /// As for `launch`, and the ranges are ones that the plan reads and writes.
    unsafe fn copy(
        &self,
        stream: &Stream,
        call: &[Argument],
        from: Range,
        to: Range,
    ) -> Result<()> {
        match (self.view(call, from)?, self.view(call, to)?) {
            // SAFETY: the caller's promise. A plan's ranges lie inside their buffers.
            (Some(source), Some(target)) => unsafe {
                self.device.copy_peer(stream, &source, &target, to.bytes)
            },
            _ => Ok(()),
        }
    }

    /// # Safety
    /// As for `launch`, and the range is one that the plan writes.
    unsafe fn fill(
        &self,
        stream: &Stream,
        call: &[Argument],
        pattern: &[u8],
        to: Range,
    ) -> Result<()> {
        let byte = |&byte: &u8| slice::from_ref(&EVERY_BYTE[usize::from(byte)]);
        let pieces: Vec<&[u8]> = match self.blocks.get(pattern) {
            Some(block) => vec![block],
            None => pattern.iter().map(byte).collect(),
        };
        let mut filled = 0;
        for piece in pieces {
            let (offset, bytes) = (to.offset + filled, piece.len().min(to.bytes - filled));
            let region = HostRegion {
                address: piece.as_ptr().cast_mut(),
                row_bytes: bytes,
                rows: 1,
                pitch: bytes,
            };
            if let Some(target) = self.view(
                call,
                Range {
                    offset,
                    bytes,
                    ..to
                },
            )? {
                // SAFETY: a piece never changes, and lives as long as this program (D3), so D4 holds.
                unsafe { self.device.copy_in(stream, region, &target)? };
            }
            filled += bytes;
        }
        while filled < to.bytes {
            let bytes = filled.min(to.bytes - filled);
            let offset = to.offset + filled;
            let (done, next) = (
                Range { bytes, ..to },
                Range {
                    offset,
                    bytes,
                    ..to
                },
            );
            // SAFETY: the caller's promise, as both halves are inside `to`.
            unsafe { self.copy(stream, call, done, next)? };
            filled += bytes;
        }
        Ok(())
    }

    fn binding(&self, buffers: &[Argument], range: Range) -> Result<Argument> {
        Ok(Argument {
            buffer: self.view(buffers, range)?,
            bytes: range.bytes,
            element: Element::U8,
            shape: Arc::new([range.bytes]),
            ..buffers[range.buffer]
        })
    }
}

impl Program for PlanProgram {
    unsafe fn launch(&self, stream: &Stream, launch: Launch<'_>) -> Result<()> {
        let call = launch.buffers;
        for (index, argument) in call.iter().enumerate() {
            if let Some(buffer) = &argument.buffer
                && !self
                    .device
                    .raw_buffer(buffer)?
                    .addr()
                    .is_multiple_of(ALIGNMENT)
            {
                let message = format!("buffer {index} is not aligned to {ALIGNMENT} bytes");
                return Err(invalid(message));
            }
        }
        let scalars: Vec<u64> = launch.scalars.iter().map(bits).collect();
        let numbers = (self.plan.numbers.evaluate(&scalars))
            .ok_or_else(|| invalid("arithmetic on the scalars is undefined"))?;
        for step in &self.plan.steps {
            match step {
                // SAFETY: the caller's promise.
                Step::Copy { from, to } => unsafe { self.copy(stream, call, *from, *to)? },
                // SAFETY: the caller's promise.
                Step::Fill { value, width, to } => unsafe {
                    self.fill(stream, call, &numbers[*value].to_le_bytes()[..*width], *to)?;
                },
                Step::Dispatch {
                    kernel,
                    groups,
                    bindings,
                    constants,
                } => {
                    let bindings = bindings.iter().map(|&range| self.binding(call, range));
                    let constants = constants.iter().map(|&number| word(numbers[number] as u32));
                    let shape = &self.plan.kernels[*kernel];
                    let dispatch = Launch {
                        buffers: &bindings.collect::<Result<Vec<Argument>>>()?,
                        scalars: &constants.collect::<Vec<Scalar>>(),
                        dimensions: Dimensions {
                            items: [0, 1, 2].map(|axis| groups[axis] * shape.group[axis]),
                            group: Some(shape.group),
                            shared_bytes: shape.shared_bytes,
                        },
                    };
                    // SAFETY: these are the arguments that the compiler made this kernel for, and the
                    // caller keeps conflicting operations away.
                    unsafe { self.programs[*kernel].launch(stream, dispatch)? };
                }
            }
        }
        Ok(())
    }
}

fn word(value: u32) -> Scalar {
    let mut bytes = [0; 8];
    bytes[..4].copy_from_slice(&value.to_ne_bytes());
    Scalar {
        element: Element::U32,
        bytes,
    }
}
