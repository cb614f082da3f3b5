//! Gives one operation to the driver.

use std::any::Any;
use std::ffi::c_void;

use super::context::{Binding, bound_call};
use super::copy::{Direction, RowCopy};
use super::event::GpuEvent;
use super::graph::{self, Graphs};
use super::memory::GpuBuffer;
use super::peer::Peers;
use super::piece::Piece;
use super::program::GpuProgram;
use super::stream::{GpuStream, Outcome};
use super::{invalid, registration};
use crate::command::{
    BoundList, Command, Encoder, Operation, Pattern, Program, ReadBack, Rows, Wait,
};
use crate::error::{Fault, FaultKind, Result};
use crate::handle::RawBuffer;
use crate::launch::Launch;
use crate::list::GraphLaunch;
use crate::panics;

/// One operation on its way to a stream of the bound device.
pub(super) struct GpuEncoder<'a> {
    binding: &'a Binding<'a>,
    peers: &'a Peers,
    stream: &'a GpuStream,
    number: u64,
    /// A program has had the raw stream, so it may have left anything current.
    lent: bool,
    /// The first command that failed, in case its program does not say.
    fault: Option<Fault>,
}

impl<'a> GpuEncoder<'a> {
    /// # Safety
    /// As for `Device::submit`. `stream` is the operation's, and of the bound device.
    pub unsafe fn submit(
        binding: &'a Binding<'a>,
        peers: &'a Peers,
        stream: &'a GpuStream,
        operation: &Operation<'_>,
    ) {
        let Operation { number, signal, .. } = *operation;
        if operation.signal_before {
            stream.timeline.signal(binding, number - 1);
        }
        let mut encoder = Self {
            binding,
            peers,
            stream,
            number,
            lent: false,
            fault: None,
        };
        // SAFETY: the caller's promise.
        let outcome =
            (encoder.take_waits(operation.waits)).and_then(|()| unsafe { encoder.run(operation) });
        stream.publish(
            number,
            outcome.unwrap_or_else(|fault| Some(Outcome::Failed(fault))),
        );
        if signal {
            stream.timeline.signal(binding, number);
        }
    }

    /// Takes them all, even after one has failed (D7).
    fn take_waits(&self, waits: &[Wait]) -> Result<()> {
        let timeline = &self.stream.timeline;
        let take = |wait: &Wait| match wait {
            Wait::Operation(other, number) => {
                timeline.follow(self.binding, &other.get::<GpuStream>()?.timeline, *number)
            }
            Wait::Event(event) => timeline.follow_event(self.binding, event.get::<GpuEvent>()?),
        };
        let mut outcome = Ok(());
        for wait in waits {
            outcome = outcome.and(take(wait));
        }
        outcome.and_then(|()| self.binding.context.usable())
    }

    /// # Safety
    /// As for `submit`.
    unsafe fn run(&mut self, operation: &Operation<'_>) -> Result<Option<Outcome>> {
        let (binding, stream) = (self.binding, self.stream);
        // SAFETY: the stream is alive, and of the bound device.
        let stamp = || unsafe { stream.clock.stamp(binding, stream.raw()) };
        let start = operation.timed.then(stamp).flatten();
        let copy = match operation.command {
            Command::Upload { from, to } => Some((from, Piece::whole(false, from, to.into()))),
            Command::Download { from, to } => Some((to, Piece::whole(true, to, from.into()))),
            _ => None,
        };
        if copy.is_none() || !operation.waits.is_empty() {
            stream.staging.note_obstacle(operation.number);
        }
        // SAFETY: the caller's promise. A registration outlasts the copies that use it.
        unsafe {
            match copy {
                Some((host, copy)) if registration::claim(stream.context(), host) => {
                    copy.enqueue_directly(binding, stream.raw())
                }
                Some((_, copy)) => {
                    (stream.staging).copy(binding, (stream.raw(), operation.number), copy)
                }
                None => self.enqueue(operation.command),
            }
        }?;
        Ok(start.and_then(|start| Some(Outcome::Timed([start, stamp()?]))))
    }

    /// # Safety
    /// As for `Encoder::encode`.
    unsafe fn enqueue(&mut self, command: Command<'_>) -> Result<()> {
        let (binding, stream) = (self.binding, self.stream.raw());
        match command {
            Command::Nothing => Ok(()),
            Command::Launch(program, launch) => {
                match (program as &dyn Any).downcast_ref::<GpuProgram>() {
                    // SAFETY: the caller's promise.
                    Some(kernel) => unsafe { kernel.launch(binding, stream, launch) },
                    // SAFETY: the caller's promise.
                    None => unsafe { self.expand(program, launch) },
                }
            }
            Command::Copy {
                from,
                peer,
                to,
                row_bytes,
                rows,
            } => {
                let copy = RowCopy {
                    from: from.into(),
                    to: to.into(),
                    row_bytes,
                    rows,
                };
                let Some(peer) = peer else {
                    // SAFETY: the caller's promise.
                    return unsafe { copy.enqueue(binding, stream, Direction::OnDevice) };
                };
                let source: &GpuBuffer = peer.get()?;
                binding.context.expect_peer("a buffer", &source.context)?;
                source.add_reader(self.stream.context());
                // SAFETY: the caller's promise.
                unsafe { self.peers.copy(binding, stream, &source.context, copy) }
            }
            Command::Fill {
                buffer,
                offset,
                bytes,
                value,
            } => {
                let address = buffer.0.expose_provenance() + offset;
                // SAFETY: the caller's promise.
                unsafe {
                    match value {
                        Pattern::U8(value) => {
                            bound_call!(binding, fill(address, value, bytes, stream))
                        }
                        Pattern::U16(value) => {
                            bound_call!(binding, fill_16(address, value, bytes / 2, stream))
                        }
                        Pattern::U32(value) => {
                            bound_call!(binding, fill_32(address, value, bytes / 4, stream))
                        }
                    }
                }
            }
            Command::Upload { .. } | Command::Download { .. } => {
                Err(invalid("a program cannot copy to or from the host"))
            }
        }
    }

    /// # Safety
    /// As for `Program::expand`.
    unsafe fn expand(&mut self, program: &dyn Program, launch: Launch<'_>) -> Result<()> {
        let outer = self.fault.take();
        // SAFETY: the caller's promise.
        let expanded = panics::contain("a program", || unsafe { program.expand(launch, self) });
        let fault = std::mem::replace(&mut self.fault, outer).filter(|_| !program.is_list());
        self.reclaim()?;
        match expanded.and(fault.map_or(Ok(()), Err)) {
            Err(fault) if fault.kind == FaultKind::Lost => {
                Err(self.binding.context.lose(&fault.message))
            }
            outcome => outcome,
        }
    }

    fn reclaim(&self) -> Result<()> {
        match self.lent {
            true => self.binding.renew(),
            false => Ok(()),
        }
    }
}

impl Encoder for GpuEncoder<'_> {
    unsafe fn encode(&mut self, command: Command<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        let outcome = (self.reclaim()).and_then(|()| unsafe { self.enqueue(command) });
        outcome.inspect_err(|fault| _ = self.fault.get_or_insert_with(|| fault.clone()))
    }

    fn raw_stream(&mut self) -> Result<*mut c_void> {
        self.binding.relax();
        self.lent = true;
        Ok(self.stream.raw())
    }

    unsafe fn read_back(&mut self, from: RawBuffer, bytes: usize, read: ReadBack) -> Result<()> {
        let (binding, stream) = (self.binding, self.stream);
        self.reclaim()?;
        let to = stream.reads.add(self.number, bytes, read);
        let copy = Piece::whole(true, to, Rows::packed(from, bytes).into());
        // SAFETY: the caller's promise. The host's side lasts until the operation is passed.
        unsafe { (stream.staging).copy(binding, (stream.raw(), self.number), copy) }
    }

    unsafe fn encode_graph(&mut self, list: BoundList<'_>) -> Result<GraphLaunch> {
        let (binding, stream) = (self.binding, self.stream);
        if !graph::is_available(binding.context.driver) {
            return Ok(GraphLaunch::Absent);
        }
        self.reclaim()?;
        // SAFETY: the caller's promise.
        unsafe { list.launch_graph(&mut Graphs { binding, stream }) }
    }
}
