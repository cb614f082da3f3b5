//! What a `cpu` stream can be told, and how its thread does it.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::Arc;
use std::{mem, ptr, thread};

use smallvec::SmallVec;

use super::Shared;
use super::event::Completion;
use super::memory::Block;
use super::panics::contain;
use crate::{
    Argument, Buffer, Dimensions, Event, Fault, FaultKind, HostBuffer, HostKernel, HostRegion,
    Result, Scalar,
};

pub(super) enum Command {
    Wait(Event),
    Work(Work),
    Record(Arc<Completion>),
}

pub(super) enum Work {
    CopyIn(HostRegion, Buffer),
    CopyOut(Buffer, HostRegion),
    CopyPeer {
        from: Buffer,
        to: Buffer,
        bytes: usize,
    },
    /// Its arguments are the next `buffers` and `scalars` of its [`Batch`].
    Launch {
        kernel: HostKernel,
        buffers: usize,
        scalars: usize,
        dimensions: Dimensions,
    },
    Raw(Box<dyn FnOnce(*mut c_void) -> Result<()> + Send>),
}

/// Commands in order. The arguments lie beside them, so that a launch allocates nothing.
#[derive(Default)]
pub(super) struct Batch {
    pub commands: VecDeque<Command>,
    pub buffers: VecDeque<Argument>,
    pub scalars: VecDeque<Scalar>,
}

/// The state of a stream's thread.
pub(super) struct Executor {
    device: Arc<Shared>,
    delays: fastrand::Rng,
    /// Whether the current operation has had its delay.
    delayed: bool,
    /// The outcome of the current operation so far.
    outcome: Result<()>,
    buffers: Vec<Argument>,
    scalars: Vec<Scalar>,
}

impl Executor {
    pub fn new(device: Arc<Shared>, seed: u64) -> Self {
        Self {
            device,
            delays: fastrand::Rng::with_seed(seed),
            delayed: false,
            outcome: Ok(()),
            buffers: Vec::new(),
            scalars: Vec::new(),
        }
    }

    /// Empties the batch. All that an operation holds is dropped before its event completes.
    pub fn run(&mut self, batch: &mut Batch) {
        while let Some(command) = batch.commands.pop_front() {
            match command {
                // Even a failed operation waits: later ones count on what it was ordered after.
                Command::Wait(event) => {
                    if let Ok(completion) = event.get::<Completion>() {
                        completion.wait();
                    }
                }
                Command::Work(work) => {
                    if let Work::Launch {
                        buffers, scalars, ..
                    } = work
                    {
                        self.buffers.extend(batch.buffers.drain(..buffers));
                        self.scalars.extend(batch.scalars.drain(..scalars));
                    }
                    self.delay_once();
                    self.attempt(work);
                    self.buffers.clear();
                    self.scalars.clear();
                }
                Command::Record(completion) => {
                    self.delay_once();
                    self.delayed = false;
                    completion.complete(mem::replace(&mut self.outcome, Ok(())));
                }
            }
        }
    }

    fn delay_once(&mut self) {
        let jitter = self.device.health.simulation.jitter;
        if !jitter.is_zero() && !mem::replace(&mut self.delayed, true) {
            thread::sleep(jitter.mul_f64(self.delays.f64()));
        }
    }

    /// Does the work unless the operation has failed already, and drops it either way.
    fn attempt(&mut self, work: Work) {
        let health = &self.device.health;
        let skipped = self.outcome.is_err();
        let outcome = contain("the kernel", || {
            if skipped {
                return Ok(());
            }
            health.check()?;
            self.perform(work)
        });
        if !skipped {
            self.outcome = outcome.map_err(|fault| health.note(fault));
        }
    }

    fn perform(&self, work: Work) -> Result<()> {
        match work {
            Work::CopyIn(from, to) => {
                let to = to.get::<Block>()?.address;
                // SAFETY: the contract of `copy_in`.
                unsafe { copy_rows(from, (from.address, from.pitch), (to, from.row_bytes)) };
            }
            Work::CopyOut(from, to) => {
                let from = from.get::<Block>()?.address;
                // SAFETY: the contract of `copy_out`.
                unsafe { copy_rows(to, (from, to.row_bytes), (to.address, to.pitch)) };
            }
            Work::CopyPeer { from, to, bytes } => {
                let (from, to) = (from.get::<Block>()?, to.get::<Block>()?);
                // The source's loss fails the copy, but not this device.
                (from.device.health.check())
                    .map_err(|lost| Fault::new(FaultKind::Failed, lost.message))?;
                // SAFETY: the contract of `copy_peer`.
                unsafe { ptr::copy(from.address, to.address, bytes) };
            }
            Work::Launch {
                kernel, dimensions, ..
            } => {
                let mut buffers = SmallVec::<[HostBuffer<'_>; 8]>::new();
                for argument in &self.buffers {
                    let address = match &argument.buffer {
                        Some(buffer) => buffer.get::<Block>()?.address,
                        None => Block::EMPTY,
                    };
                    buffers.push(HostBuffer { address, argument });
                }
                kernel(&buffers, &self.scalars, dimensions)?;
            }
            Work::Raw(enqueue) => enqueue(ptr::null_mut())?,
        }
        Ok(())
    }
}

/// Copies rows of `shape`'s size between two pairs of an address and a pitch.
///
/// # Safety
/// Both sides hold all the rows, and nothing else changes the source or uses the target meanwhile.
unsafe fn copy_rows(shape: HostRegion, from: (*mut u8, usize), to: (*mut u8, usize)) {
    let packed = from.1 == shape.row_bytes && to.1 == shape.row_bytes;
    let (rows, bytes) = match packed {
        true => (1, shape.bytes()),
        false => (shape.rows, shape.row_bytes),
    };
    for row in 0..rows {
        // SAFETY: this function's contract.
        unsafe { ptr::copy(from.0.add(row * from.1), to.0.add(row * to.1), bytes) };
    }
}
