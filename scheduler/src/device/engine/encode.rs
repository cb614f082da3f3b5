//! Turns the engine's commands into a driver's operations, allocating their memory on the way.

use std::sync::Arc;

use taskweft_places::{
    self as places, Buffer, Fault, FaultKind, Launch, Operation, RawBuffer, Rows, Stream,
};

use super::Backend;
use crate::device::client::{Client, Event, OperationKind};
use crate::device::point::Point;
use crate::device::pool::Block;
use crate::device::ring::{Command, Work};

/// An operation that a sender has claimed.
pub(super) struct Outgoing<C: Client> {
    pub point: Point,
    pub kind: OperationKind,
    pub command: Box<Command<C>>,
    pub signal_before: bool,
    pub signal: bool,
    pub timed: bool,
    /// Where an upload comes from or a download goes to.
    pub host: Option<places::HostRegion>,
    /// Why it could not be prepared. It keeps its place and its waits even so (D7).
    pub failure: Option<C::Error>,
}

pub(super) struct Driver<'a, C> {
    pub client: &'a C,
    pub backend: &'a Backend,
    pub index: usize,
}

impl<'a, C: Client> Driver<'a, C> {
    pub fn free(&self, block: Arc<Block>) {
        let (bytes, adopted) = (block.class.bytes, block.adopted);
        let buffer = Arc::into_inner(block).and_then(|block| block.buffer.into_inner());
        if let Some(buffer) = buffer.filter(|_| !adopted) {
            self.client.log(self.index, Event::Freed(bytes));
            if let Err(fault) = self.backend.device.free(buffer) {
                let doing = format!("the release of {bytes} bytes");
                let mut is_news = fault.kind != FaultKind::Lost;
                if !is_news {
                    self.backend.loss_report.call_once(|| is_news = true);
                }
                if is_news {
                    self.client.report(self.backend.error::<C>(fault, doing));
                }
            }
        }
    }

    /// The block's memory, allocated now if this is its first use.
    #[inline]
    fn written<'b>(&self, block: &'b Block, stream: &Stream) -> Result<&'b Buffer, C::Error> {
        if let Some(buffer) = block.buffer.get() {
            return Ok(buffer);
        }
        let bytes = block.class.bytes;
        let buffer = (self
            .backend
            .device
            .allocate(stream, bytes, block.class.align))
        .map_err(|fault| {
            self.backend
                .error::<C>(fault, format_args!("allocating {bytes} bytes"))
        })?;
        self.client.log(self.index, Event::Allocated(bytes));
        Ok(block.buffer.get_or_init(|| buffer))
    }

    /// If the operation that should have filled a block could not allocate it, the reader is skipped
    /// anyway. It must not allocate in its place: other readers would not follow that.
    #[inline]
    fn read<'b>(&self, block: &'b Block) -> Result<&'b Buffer, C::Error> {
        let fault = || Fault::new(FaultKind::Invalid, "its input never reached the device");
        block
            .buffer
            .get()
            .ok_or_else(|| self.backend.error::<C>(fault(), "an operation"))
    }

    /// Finds the operation's memory.
    ///
    /// # Safety
    /// The operation has not retired (E7).
    #[inline]
    pub unsafe fn prepare(&self, outgoing: &mut Outgoing<C>) -> Result<(), C::Error> {
        let stream = &self.backend.streams[outgoing.point.stream.index()];
        let command = &mut *outgoing.command;
        // SAFETY: the caller's promise.
        unsafe {
            match &command.work {
                Work::Nothing => {}
                Work::Launch(..) => {
                    for (argument, block) in command.arguments.iter_mut().zip(&command.blocks) {
                        argument.buffer = match block {
                            Some(block) if argument.reads => self.read(block.get())?.raw(),
                            Some(block) => self.written(block.get(), stream)?.raw(),
                            None => RawBuffer::NULL,
                        };
                    }
                }
                Work::Upload(host, to) => {
                    outgoing.host = Some(host.region()?);
                    self.written(to.get(), stream)?;
                }
                Work::Download(from, host) => {
                    outgoing.host = Some(host.region()?);
                    self.read(from.get())?;
                }
                Work::PeerCopy(from, to) => {
                    self.read(from.get())?;
                    self.written(to.get(), stream)?;
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for `prepare`.
    #[inline]
    pub unsafe fn log(&self, outgoing: &Outgoing<C>, detailed: bool) {
        let command = &*outgoing.command;
        // SAFETY: the caller's promise.
        let (name, bytes) = unsafe {
            match &command.work {
                Work::Launch(..) if !detailed && command.awaited.is_empty() => return,
                Work::Launch(task, _) => (task.get().name(), 0),
                Work::Upload(host, _) | Work::Download(_, host) => (None, host.bytes()),
                Work::PeerCopy(_, to) => (None, to.get().class.bytes),
                Work::Nothing => (None, 0),
            }
        };
        let event = Event::Sent {
            point: outgoing.point,
            kind: outgoing.kind,
            name,
            waits: &command.awaited,
            bytes,
        };
        self.client.log(self.index, event);
    }

    /// # Safety
    /// As for `prepare`, which has been called.
    #[inline]
    pub unsafe fn operation(&self, outgoing: &'a Outgoing<C>) -> Operation<'a> {
        // SAFETY: the caller's promise.
        let command = outgoing
            .failure
            .is_none()
            .then(|| unsafe { Self::command(outgoing) });
        Operation {
            stream: &self.backend.streams[outgoing.point.stream.index()],
            number: outgoing.point.number,
            waits: &outgoing.command.waits,
            command: command.flatten().unwrap_or(places::Command::Nothing),
            signal_before: outgoing.signal_before,
            signal: outgoing.signal,
            timed: outgoing.timed,
        }
    }

    /// # Safety
    /// As for `operation`.
    #[inline]
    unsafe fn command(outgoing: &'a Outgoing<C>) -> Option<places::Command<'a>> {
        let rows = |block: &Block, row_bytes: usize| {
            Some(Rows::packed(block.buffer.get()?.raw(), row_bytes))
        };
        let command = &*outgoing.command;
        // SAFETY: the caller's promise.
        Some(unsafe {
            match &command.work {
                Work::Nothing => places::Command::Nothing,
                Work::Launch(task, dimensions) => {
                    let launch = Launch {
                        buffers: &command.arguments,
                        scalars: &command.scalars,
                        dimensions: *dimensions,
                    };
                    places::Command::Launch(task.get().program()?, launch)
                }
                Work::Upload(host, to) => places::Command::Upload {
                    from: outgoing.host?,
                    to: rows(to.get(), host.row_bytes)?,
                },
                Work::Download(from, host) => places::Command::Download {
                    from: rows(from.get(), host.row_bytes)?,
                    to: outgoing.host?,
                },
                Work::PeerCopy(from, to) => {
                    let row_bytes = to.get().class.bytes;
                    places::Command::Copy {
                        from: rows(from.get(), row_bytes)?,
                        peer: from.get().buffer.get(),
                        to: rows(to.get(), row_bytes)?,
                        row_bytes,
                        rows: 1,
                    }
                }
            }
        })
    }
}
