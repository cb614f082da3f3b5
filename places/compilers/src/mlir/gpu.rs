//! Carries out a [`Plan`] on a CUDA or HIP stream.

use std::sync::Arc;

use taskweft_places::{
    Argument, Code, Command, Device, Dimensions, Element, Encoder, Launch, Program, RawBuffer,
    Result, Rows, Scalar,
};

use super::plan::{Plan, PlanStep, Range};
use super::plan_reader::binary;
use super::signature::bits;
use super::{ALIGNMENT, invalid};
use crate::artifact::Artifact;

pub(super) struct PlanProgram {
    plan: Plan,
    /// One for each kernel of the plan.
    programs: Vec<Arc<dyn Program>>,
}

impl PlanProgram {
    pub fn load(device: &dyn Device, artifact: &Artifact, plan: Plan) -> Result<Self> {
        let mut programs = Vec::new();
        for kernel in &plan.kernels {
            let entry = &kernel.entry;
            let image = binary(artifact, kernel)
                .ok_or_else(|| invalid(format!("the compiler left no binary for {entry}")))?;
            programs.push(device.load(Code::Binary { image, entry })?);
        }
        Ok(Self { plan, programs })
    }
}

impl Program for PlanProgram {
    unsafe fn expand(&self, launch: Launch<'_>, encoder: &mut dyn Encoder) -> Result<()> {
        let call = launch.buffers;
        for (index, argument) in call.iter().enumerate() {
            if argument.buffer == RawBuffer::NULL && argument.bytes > 0 {
                return Err(invalid(format!("buffer {index} has no memory")));
            }
            if !argument.buffer.0.addr().is_multiple_of(ALIGNMENT) {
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
                PlanStep::Copy { from, to } => unsafe { copy(encoder, call, *from, *to)? },
                // SAFETY: the caller's promise.
                PlanStep::Fill { value, width, to } => unsafe {
                    fill(encoder, call, &numbers[*value].to_le_bytes()[..*width], *to)?;
                },
                PlanStep::Dispatch {
                    kernel,
                    groups,
                    bindings,
                    constants,
                } => {
                    let bindings = bindings.iter().map(|&range| binding(call, range));
                    let constants = constants.iter().map(|&number| word(numbers[number] as u32));
                    let shape = &self.plan.kernels[*kernel];
                    let dispatch = Launch {
                        buffers: &bindings.collect::<Vec<Argument>>(),
                        scalars: &constants.collect::<Vec<Scalar>>(),
                        dimensions: Dimensions {
                            items: [0, 1, 2].map(|axis| groups[axis] * shape.group[axis]),
                            group: Some(shape.group),
                            shared_bytes: shape.shared_bytes,
                        },
                    };
                    // SAFETY: these are the arguments that the compiler made this kernel for, and the
                    // caller keeps conflicting operations away.
                    unsafe { encoder.encode(Command::Launch(&*self.programs[*kernel], dispatch))? };
                }
            }
        }
        Ok(())
    }
}

/// # Safety
/// As for `expand`, and the ranges are ones that the plan reads and writes.
unsafe fn copy(encoder: &mut dyn Encoder, call: &[Argument], from: Range, to: Range) -> Result<()> {
    if to.bytes == 0 {
        return Ok(());
    }
    let row = |range: Range| Rows {
        buffer: call[range.buffer].buffer,
        offset: range.offset,
        pitch: to.bytes,
    };
    let command = Command::Copy {
        from: row(from),
        peer: None,
        to: row(to),
        row_bytes: to.bytes,
        rows: 1,
    };
    // SAFETY: the caller's promise. A plan's ranges lie inside their buffers.
    unsafe { encoder.encode(command) }
}

/// A device fills with single bytes, so a wider pattern is written once, and then doubled.
///
/// # Safety
/// As for `expand`, and the range is one that the plan writes.
unsafe fn fill(
    encoder: &mut dyn Encoder,
    call: &[Argument],
    pattern: &[u8],
    to: Range,
) -> Result<()> {
    let (pattern, bytes) = match pattern {
        [first, rest @ ..] if rest.iter().all(|byte| byte == first) => (&pattern[..1], to.bytes),
        _ => (pattern, 1),
    };
    let mut filled = 0;
    for &value in pattern.iter().take(to.bytes) {
        let (buffer, offset) = (call[to.buffer].buffer, to.offset + filled);
        // SAFETY: the caller's promise, as the bytes are inside `to`.
        unsafe {
            encoder.encode(Command::Fill {
                buffer,
                offset,
                bytes,
                value,
            })?
        };
        filled += bytes;
    }
    while filled < to.bytes {
        let (offset, bytes) = (to.offset + filled, filled.min(to.bytes - filled));
        let (done, next) = (
            Range { bytes, ..to },
            Range {
                offset,
                bytes,
                ..to
            },
        );
        // SAFETY: the caller's promise, as both halves are inside `to`.
        unsafe { copy(encoder, call, done, next)? };
        filled += bytes;
    }
    Ok(())
}

/// On CUDA and HIP a raw buffer is an address, so it can be offset.
fn binding(call: &[Argument], range: Range) -> Argument {
    let whole = &call[range.buffer];
    Argument {
        buffer: match range.bytes {
            0 => RawBuffer::NULL,
            _ => RawBuffer(whole.buffer.0.wrapping_byte_add(range.offset)),
        },
        bytes: range.bytes,
        element: Element::U8,
        rust_type: None,
        shape: [range.bytes][..].into(),
        ..*whole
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
