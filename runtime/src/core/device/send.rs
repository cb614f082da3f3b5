//! Tells the drivers what the engine planned. No lock is held here.
//!
//! An operation that fails still takes its waits and records its event, because the sync map has
//! already promised that order to later operations.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use taskweft_places::{Buffer, Event, Fault, FaultKind, Stream};
use taskweft_scheduler::{Board, Order, Stamps, Wire, discard};

use super::engine::State;
use super::port::{Port, operation_id};
use super::watch::{Held, Watched};
use super::work::{Block, Code, Command, Follower, Launch, Op, Work};
use crate::base::error::{Error, Result, catch};
use crate::base::log::Event as LogEvent;
use crate::base::log::{OperationId, OperationKind, Sent};

pub(crate) struct Drivers;

impl Wire<State> for Drivers {
    type Command = Command;

    fn board(state: &mut State) -> &mut Board<Command> {
        &mut state.board
    }

    fn send(&self, batch: &mut Vec<Order<Command>>) {
        let mut sent: SmallVec<[Watched; 2]> = SmallVec::new();
        let mut device = None;
        for Order {
            stamp,
            waits: awaited,
            command,
        } in batch.drain(..)
        {
            match command {
                Command::Free(port, block, reports) => {
                    if let Err(error) = free(&port, &block) {
                        reports.add(error);
                    }
                }
                Command::Run {
                    port,
                    op,
                    label,
                    event,
                    waits,
                    mut work,
                } => {
                    let sender = Sender {
                        port: &port,
                        stream: &port.lane(stamp.stream).stream,
                    };
                    let (kind, bytes) = describe(&work);
                    let at = port.log.now();
                    let follower = match &mut work {
                        Work::Launch(launch) => launch.follower.take(),
                        _ => None,
                    };
                    let waited = sender.wait_for_all(waits.iter().filter_map(|slot| slot.get()));
                    let mut held = Held::default();
                    let enqueued = match waited {
                        Ok(()) => sender.enqueue(work, &op, &mut held),
                        Err(error) => {
                            discard(work);
                            Err(error)
                        }
                    };
                    let (recorded, closed) = sender.record();
                    if let Some(follower) = follower {
                        sender.lead(follower, recorded.as_ref());
                    }
                    if let Some(recorded) = recorded {
                        let _ = event.set(recorded);
                    }
                    let awaited: SmallVec<[OperationId; 8]> =
                        awaited.iter().map(operation_id).collect();
                    port.log.emit(LogEvent::Sent(Sent {
                        id: operation_id(stamp),
                        place: port.index,
                        stream_in_place: stamp.stream - port.first_stream,
                        kind,
                        waits: &awaited,
                        bytes,
                        task_name: label.as_ref().and_then(|label| label.name.as_deref()),
                        at,
                    }));
                    sent.push(Watched {
                        op,
                        kind,
                        event,
                        waits: !waits.is_empty(),
                        outcome: enqueued.and(closed),
                        _held: held,
                    });
                    device = Some(port);
                }
            }
        }
        if let Some(port) = device {
            hand_over(&port, sent);
        }
    }
}

/// Flushes each stream once, and gives its operations to its watcher.
fn hand_over(port: &Port, mut sent: SmallVec<[Watched; 2]>) {
    let mut tails = Stamps::default();
    sent.iter().for_each(|watched| tails.add(watched.op.stamp));
    for watched in &mut sent {
        if tails.iter().any(|tail| tail == watched.op.stamp) {
            let flush = || {
                port.device
                    .flush(&port.lane(watched.op.stamp.stream).stream)
            };
            if let Err(fault) = flush() {
                let _ = flush();
                watched.outcome = watched
                    .outcome
                    .clone()
                    .and(Err(port.error(fault, "a flush")));
            }
        }
    }
    for watched in sent {
        port.lane(watched.op.stamp.stream).watchlist.push(watched);
    }
}

fn describe(work: &Work) -> (OperationKind, usize) {
    match work {
        Work::Launch(_) => (OperationKind::Launch, 0),
        Work::CopyIn(_, block) => (OperationKind::CopyIn, block.bytes),
        Work::CopyOut(block, _) => (OperationKind::CopyOut, block.bytes),
        Work::CopyPeer(_, block) => (OperationKind::CopyPeer, block.bytes),
    }
}

fn free(port: &Port, block: &Block) -> Result<()> {
    let Some(buffer) = block.buffer.lock().take() else {
        return Ok(());
    };
    port.log.emit(LogEvent::Freed {
        place: port.index,
        bytes: block.bytes,
    });
    port.device
        .free(buffer)
        .map_err(|fault| port.error(fault, &format!("the release of {} bytes", block.bytes)))
}

/// The memory of a block that is read. If the operation that should have filled it could not allocate,
/// the reader is skipped anyway. It must not allocate in its place: other readers would not follow that.
fn filled(block: &Block) -> Result<Buffer> {
    let buffer = block.buffer.lock().clone();
    buffer.ok_or_else(|| Error::invalid("its input never reached the device"))
}

struct Sender<'a> {
    port: &'a Port,
    stream: &'a Stream,
}

impl Sender<'_> {
    fn wait_for_all<'e>(&self, events: impl Iterator<Item = &'e Event>) -> Result<()> {
        let device = &self.port.device;
        let mut outcome = Ok(());
        for event in events {
            let Err(fault) = device.wait(self.stream, event) else {
                continue;
            };
            if fault.kind != FaultKind::Lost && device.wait(self.stream, event).is_err() {
                // The order must hold, so as a last resort the host waits in the stream's place.
                while !device.is_complete(event) {
                    std::thread::sleep(Duration::from_micros(100));
                }
            }
            outcome = outcome.and(Err(self.port.error(fault, "a stream wait")));
        }
        outcome
    }

    /// The operation's event. Without one, the stream has been synchronised instead.
    fn record(&self) -> (Option<Event>, Result<()>) {
        let device = &self.port.device;
        match device.record(self.stream) {
            Ok(event) => (Some(event), Ok(())),
            Err(fault) => {
                let event = device.record(self.stream).ok();
                if event.is_none() {
                    let _ = device.synchronize(self.stream);
                }
                (event, Err(self.port.error(fault, "recording an event")))
            }
        }
    }

    /// Makes a caller's stream wait for the operation.
    fn lead(&self, follower: Follower, event: Option<&Event>) {
        let device = &self.port.device;
        let led = event.map_or(Ok(()), |event| {
            device.flush(self.stream)?;
            device.wait(&follower.stream, event)?;
            // Some drivers attach a wait only to the next command.
            device.enqueue_raw(&follower.stream, Box::new(|_| Ok(())))
        });
        follower.told.set(Some(
            led.map_err(|fault| self.port.error(fault, "ordering the caller's stream")),
        ));
    }

    /// The block's memory, allocated now if this is its first use.
    fn buffer(&self, block: &Block) -> Result<Buffer> {
        if let Some(buffer) = &*block.buffer.lock() {
            return Ok(buffer.clone());
        }
        let allocated = self.port.device.allocate(self.stream, block.bytes);
        let buffer = allocated.map_err(|fault| {
            self.port
                .error(fault, &format!("allocating {} bytes", block.bytes))
        })?;
        self.port.log.emit(LogEvent::Allocated {
            place: self.port.index,
            bytes: block.bytes,
        });
        *block.buffer.lock() = Some(buffer.clone());
        Ok(buffer)
    }

    fn enqueue(&self, work: Work, op: &Arc<Op>, held: &mut Held) -> Result<()> {
        let (device, stream) = (&self.port.device, self.stream);
        let (kind, _) = describe(&work);
        // SAFETY: the engine ordered this operation after all that conflict with it, and sized each block
        // for its datum. It plans a copy from the host only once the host's contents are complete, and
        // lets nobody touch host memory before a copy retires (D4). `held` keeps that memory alive.
        let enqueued = unsafe {
            match work {
                Work::Launch(launch) => return self.launch(*launch, op, held),
                Work::CopyIn(host, block) => {
                    let (region, buffer) = (host.region()?, self.buffer(&block)?);
                    held.memory = Some(host.memory);
                    device.copy_in(stream, region, &buffer)
                }
                Work::CopyOut(block, host) => {
                    let (region, buffer) = (host.region()?, filled(&block)?);
                    held.memory = Some(host.memory);
                    device.copy_out(stream, &buffer, region)
                }
                Work::CopyPeer(from, to) => {
                    device.copy_peer(stream, &filled(&from)?, &self.buffer(&to)?, to.bytes)
                }
            }
        };
        enqueued.map_err(|fault| self.port.error(fault, kind.doing()))
    }

    fn launch(&self, launch: Launch, op: &Arc<Op>, held: &mut Held) -> Result<()> {
        let Launch {
            code,
            mut bound,
            blocks,
            ..
        } = launch;
        let device = &self.port.device;
        let failed = |fault: Fault| self.port.error(fault, OperationKind::Launch.doing());
        let supplied = bound
            .arguments
            .iter_mut()
            .zip(&blocks)
            .try_for_each(|(argument, block)| {
                let buffer = match block {
                    Some(block) if argument.reads => Some(filled(block)?),
                    Some(block) => Some(self.buffer(block)?),
                    None => None,
                };
                if let Code::Raw(_) = code {
                    let raw = buffer
                        .map(|buffer| device.raw_buffer(&buffer))
                        .transpose()
                        .map_err(failed)?;
                    bound
                        .addresses
                        .push(raw.map_or(0, <*mut _>::expose_provenance));
                } else {
                    argument.buffer = buffer;
                }
                Ok(())
            });
        if supplied.is_err() {
            discard(code);
            return supplied;
        }
        match code {
            Code::Nothing => Ok(()),
            Code::Program(program) => {
                let call = taskweft_places::Launch {
                    buffers: &bound.arguments,
                    scalars: &bound.scalars,
                    dimensions: bound.dimensions,
                };
                // SAFETY: the arguments were checked against the signature, or the caller of
                // `launch_unchecked` vouched for them. The engine ordered all that conflicts.
                unsafe { held.program.insert(program).launch(self.stream, call) }.map_err(failed)
            }
            Code::Raw(body) => {
                let op = op.clone();
                let run = Box::new(move |stream| {
                    if let Err(error) = body(stream, &bound) {
                        *op.raised.lock() = Some(error);
                    }
                    Ok(())
                });
                // A back end that refuses the call drops the user's closure.
                catch(|| device.enqueue_raw(self.stream, run).map_err(failed))
            }
        }
    }
}

impl OperationKind {
    pub(crate) fn doing(self) -> &'static str {
        match self {
            Self::CopyIn => "a copy from the host",
            Self::CopyOut => "a copy to the host",
            Self::CopyPeer => "a copy from another device",
            Self::Launch | Self::Allocate | Self::Free => "a launch",
        }
    }
}
