//! The commands of a call up to where the host must see their outcome, which are one operation of a stream.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use smallvec::SmallVec;
use taskweft_places::{
    Argument, Command, Dimensions, Encoder, Fault, Launch, Pattern, Program, RawBuffer, Rows,
    Scalar, invalid,
};

use super::code::Plan;
use super::memory::{Buffer, Memory, Range};
use super::scratch;
use crate::blob::Blob;

/// A range, as a step names it.
#[derive(Clone, Copy)]
pub(super) struct Span {
    location: Location,
    offset: usize,
    bytes: usize,
}

#[derive(Clone, Copy)]
enum Location {
    /// It has no bytes.
    Nowhere,
    Call(usize),
    /// By the order in which the stage came to use its memories.
    Own(usize),
}

/// Looks at bytes that have come from the device. Its error fails the stage.
pub(super) type Reader = Arc<dyn Fn(&[u8]) -> Result<(), Fault> + Send + Sync>;

pub(super) enum Step {
    Dispatch {
        kernel: usize,
        dimensions: Dimensions,
        bindings: Vec<Span>,
        constants: Vec<Scalar>,
    },
    Copy(Span, Span),
    Fill(Pattern, Span),
    Read(Span, Reader),
}

/// Memory that outlasts a stage, and what the stage does with it.
pub struct MemoryUse {
    /// It is not empty.
    pub memory: Arc<Memory>,
    /// Whether the stage relies on what it held before.
    pub needs: bool,
    /// Whether the stage changes it.
    pub writes: bool,
}

/// A stage that is being made.
#[derive(Default)]
pub(super) struct Draft {
    pub steps: Vec<Step>,
    /// With the steps that each is in use for.
    uses: Vec<(MemoryUse, RangeInclusive<usize>)>,
    /// The positions of those, by their memories' addresses.
    positions: HashMap<usize, usize>,
}

impl Draft {
    /// Notes that the next step uses a range.
    pub fn span(&mut self, range: &Range, writes: bool) -> Result<Span, String> {
        let is_writable = match &range.buffer {
            Buffer::Call { is_writable, .. } => *is_writable,
            Buffer::Own(memory) => !memory.is_shared(),
        };
        let location = match &range.buffer {
            _ if range.bytes == 0 => Location::Nowhere,
            _ if writes && !is_writable => {
                return Err(
                    "it would write to an argument or a global that it may only read".into(),
                );
            }
            Buffer::Call { position, .. } => Location::Call(*position),
            Buffer::Own(memory) => {
                let (step, address) = (self.steps.len(), Arc::as_ptr(memory).addr());
                let position = *self.positions.entry(address).or_insert(self.uses.len());
                if position == self.uses.len() {
                    let first = MemoryUse {
                        memory: memory.clone(),
                        needs: memory.is_written() || !is_writable,
                        writes,
                    };
                    self.uses.push((first, step..=step));
                }
                let (own, steps) = &mut self.uses[position];
                own.writes |= writes || !own.needs;
                *steps = *steps.start()..=step;
                Location::Own(position)
            }
        };
        Ok(Span {
            location,
            offset: range.offset,
            bytes: range.bytes,
        })
    }

    /// New memory that nothing else refers to any more becomes a part of the stage's scratch memory.
    pub fn finish(self, plan: Arc<Plan>, is_last: bool) -> Result<Stage, String> {
        let is_temporary = |own: &MemoryUse| !own.needs && Arc::strong_count(&own.memory) == 1;
        let temporaries = (self.uses.iter().filter(|(own, _)| is_temporary(own)))
            .map(|(own, steps)| (own.memory.bytes(), steps.clone()));
        let (offsets, scratch_bytes) = scratch::lay_out(temporaries)
            .filter(|&(_, bytes)| isize::try_from(bytes).is_ok())
            .ok_or("its temporaries are larger than any memory")?;
        let (mut offsets, mut memories, mut homes) = (offsets.into_iter(), Vec::new(), Vec::new());
        for (own, _) in self.uses {
            if is_temporary(&own) {
                homes.extend(offsets.next().map(Home::Scratch));
                continue;
            }
            if own.writes {
                own.memory.note_written();
            }
            homes.push(Home::Memory(memories.len()));
            memories.push(own);
        }
        Ok(Stage {
            plan,
            steps: self.steps,
            homes,
            memories,
            scratch_bytes,
            is_last,
        })
    }
}

#[derive(Clone, Copy)]
enum Home {
    /// At this offset.
    Scratch(usize),
    /// Among the stage's memories.
    Memory(usize),
}

/// A program whose buffers are its [memories](Stage::memories), then those of the call, and then one of
/// its [scratch bytes](Stage::scratch_bytes), unless that is zero. It takes no scalars.
pub struct Stage {
    plan: Arc<Plan>,
    steps: Vec<Step>,
    homes: Vec<Home>,
    memories: Vec<MemoryUse>,
    scratch_bytes: usize,
    is_last: bool,
}

impl Stage {
    /// The memory that it shares with other stages or other calls.
    pub fn memories(&self) -> &[MemoryUse] {
        &self.memories
    }

    /// The size of the memory that is for this stage alone.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// If not, its run goes on once it has completed.
    pub fn is_last(&self) -> bool {
        self.is_last
    }

    /// Whether it leaves the device nothing to do.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// On CUDA and HIP a raw buffer is an address, so it can be offset.
    fn address(&self, buffers: &[Argument], span: Span) -> Result<RawBuffer, Fault> {
        let (buffer, start) = match span.location {
            Location::Nowhere => return Ok(RawBuffer::NULL),
            Location::Call(position) => (buffers.get(self.memories.len() + position), 0),
            Location::Own(position) => match self.homes[position] {
                Home::Memory(position) => (buffers.get(position), 0),
                Home::Scratch(offset) => (buffers.last(), offset),
            },
        };
        let offset = start + span.offset;
        let whole = buffer.filter(|whole| offset + span.bytes <= whole.bytes);
        let whole = whole.ok_or_else(|| invalid("a stage lacks one of its buffers"))?;
        Ok(RawBuffer(whole.buffer.0.wrapping_byte_add(offset)))
    }
}

impl Program for Stage {
    unsafe fn expand(&self, launch: Launch<'_>, encoder: &mut dyn Encoder) -> Result<(), Fault> {
        let buffers = launch.buffers;
        for (index, argument) in buffers.iter().skip(self.memories.len()).enumerate() {
            if argument.buffer == RawBuffer::NULL && argument.bytes > 0 {
                return Err(invalid(format!("buffer {index} has no memory")));
            }
            if !argument.buffer.0.addr().is_multiple_of(Blob::ALIGNMENT) {
                let message = format!("buffer {index} is not aligned to {} bytes", Blob::ALIGNMENT);
                return Err(invalid(message));
            }
        }
        let address = |span: &Span| self.address(buffers, *span);
        let mut arguments = SmallVec::<[Argument; 8]>::new();
        for step in &self.steps {
            let command = match step {
                Step::Copy(from, to) => Command::Copy {
                    from: Rows::packed(address(from)?, to.bytes),
                    peer: None,
                    to: Rows::packed(address(to)?, to.bytes),
                    row_bytes: to.bytes,
                    rows: 1,
                },
                Step::Fill(value, to) => Command::Fill {
                    buffer: address(to)?,
                    offset: 0,
                    bytes: to.bytes,
                    value: *value,
                },
                Step::Dispatch {
                    kernel,
                    dimensions,
                    bindings,
                    constants,
                } => {
                    arguments.clear();
                    for binding in bindings {
                        arguments.push(Argument {
                            buffer: address(binding)?,
                            ..Argument::scratch(binding.bytes)
                        });
                    }
                    let dispatch = Launch {
                        buffers: &arguments,
                        scalars: constants,
                        dimensions: *dimensions,
                    };
                    Command::Launch(&*self.plan.kernels[*kernel].0, dispatch)
                }
                Step::Read(from, reader) => {
                    let reader = reader.clone();
                    let read = Box::new(move |bytes: &[u8]| reader(bytes));
                    // SAFETY: as for a command.
                    unsafe { encoder.read_back(address(from)?, from.bytes, read)? };
                    continue;
                }
            };
            // SAFETY: each span lies inside its buffer, and a kernel gets the arguments that the compiler
            // made it for. The caller keeps conflicting operations away.
            unsafe { encoder.encode(command)? };
        }
        Ok(())
    }
}
