//! A `cpu` stream: its queue, its timeline, and the thread that joins the two.

use std::cell::Cell;
use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::DeviceState;
use super::queue::Queue;
use super::simulation::{Call, Verdict};
use super::sync::{Padded, thread, thread_local};
use super::timeline::Timeline;
use super::worker::{Instruction, Worker};
use crate::affinity::unpinned;
use crate::command::{Command, Operation, Wait};
use crate::device::Report;
use crate::error::{Fault, FaultKind, Result};

thread_local! {
    static IS_STREAM_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// What a `Stream` of a `cpu` device holds.
pub(super) struct CpuStream {
    pub device: Arc<DeviceState>,
    pub timeline: Arc<Timeline>,
    ordinal: u64,
    queue: Arc<Padded<Queue<Instruction>>>,
    thread: OnceLock<thread::JoinHandle<()>>,
    /// The last answer of `completed`. One thread at a time uses it (D1).
    passed: Padded<AtomicU64>,
}

impl CpuStream {
    pub fn new(device: Arc<DeviceState>, ordinal: u64) -> Self {
        Self {
            device,
            timeline: Arc::new(Timeline::new()),
            ordinal,
            queue: Arc::new(Padded(Queue::new())),
            thread: OnceLock::new(),
            passed: Padded::default(),
        }
    }

    /// Hands operations to the thread. It fails, and takes none, if the thread cannot start.
    ///
    /// # Safety
    /// As for `Device::submit`.
    pub unsafe fn enqueue<'a>(
        &self,
        operations: impl Iterator<Item = (&'a Operation<'a>, Option<&'a Verdict>)>,
    ) -> Result<()> {
        if self.thread.get().is_none() {
            self.start()?;
        }
        self.queue.0.append(|instructions| {
            for (operation, verdict) in operations {
                let mut command = operation.command;
                if let Some(verdict) = verdict {
                    instructions.extend(verdict.fault.clone().map(Instruction::Fail));
                    if verdict.skips_command {
                        command = Command::Nothing;
                    }
                }
                for wait in operation.waits {
                    match self.resolve(wait) {
                        Ok((other, number)) if other.completed() >= number => {}
                        Ok((other, number)) => {
                            instructions.push(Instruction::Wait(other.clone(), number))
                        }
                        Err(fault) => {
                            instructions.push(Instruction::Fail(fault));
                            command = Command::Nothing;
                        }
                    }
                }
                instructions.push(Instruction::Run {
                    number: operation.number,
                    // SAFETY: by D3 its references last until the thread completes the operation.
                    command: unsafe { mem::transmute::<Command<'_>, Command<'static>>(command) },
                    timed: operation.timed,
                });
            }
        });
        Ok(())
    }

    /// Fails an operation of a stream that has no thread. So the caller has to do its waits (D7).
    #[cold]
    pub fn fail_without_thread(&self, operation: &Operation<'_>, fault: Fault) {
        for (other, number) in operation.waits.iter().flat_map(|wait| self.resolve(wait)) {
            other.wait(number);
        }
        (self.timeline).complete(operation.number, Some(Report::Failed(fault)));
    }

    pub fn completed(&self, reports: &mut Vec<(u64, Report)>) -> u64 {
        let (passed, completed) = (self.passed.0.load(Relaxed), self.timeline.completed());
        if completed > passed {
            self.passed.0.store(completed, Relaxed);
            let earlier = reports.len();
            self.timeline.take_reports(passed, completed, reports);
            if self.device.health.may_refuse() {
                let own = reports.split_off(earlier);
                reports.extend(self.finish(passed + 1..=completed, own));
            }
        }
        completed
    }

    /// The operations' reports, once each has had its `Finish`.
    fn finish(
        &self,
        numbers: impl Iterator<Item = u64>,
        reports: Vec<(u64, Report)>,
    ) -> impl Iterator<Item = (u64, Report)> {
        let mut reports = reports.into_iter().peekable();
        numbers.filter_map(move |number| {
            let own = reports.next_if(|(reported, _)| *reported == number);
            let has_failed = matches!(own, Some((_, Report::Failed(_))));
            match self.device.health.admit(Call::Finish) {
                Err(fault) if fault.kind == FaultKind::Lost || !has_failed => {
                    Some((number, Report::Failed(fault)))
                }
                _ => own,
            }
        })
    }

    fn resolve<'a>(&self, wait: &'a Wait) -> Result<(&'a Arc<Timeline>, u64)> {
        let Wait::Operation(stream, number) = wait else {
            return Err(self.device.invalid("an event of another driver"));
        };
        let other: &Self = stream.get()?;
        if other.device.info.domain != self.device.info.domain {
            return Err(self.device.invalid("a stream of another domain"));
        }
        Ok((&other.timeline, *number))
    }

    #[cold]
    fn start(&self) -> Result<()> {
        let health = &self.device.health;
        let identity = (self.device.info.index as u64) << 32 | self.ordinal;
        let seed = health.simulation.seed ^ fastrand::Rng::with_seed(identity).u64(..);
        let worker = Worker {
            device: self.device.clone(),
            timeline: self.timeline.clone(),
            delays: fastrand::Rng::with_seed(seed),
        };
        let name = format!("weft-{}.{}", health.name, self.ordinal);
        let mut builder = thread::Builder::new().name(name);
        if let Some(bytes) = self.device.stack_bytes {
            builder = builder.stack_size(bytes);
        }
        let queue = self.queue.clone();
        let spawned = builder.spawn(unpinned(move || {
            IS_STREAM_THREAD.with(|flag| flag.set(true));
            worker.serve(&queue.0);
        }));
        let thread = spawned.map_err(|error| {
            let message = format!("cannot start a stream's thread on {}: {error}", health.name);
            Fault::new(FaultKind::Failed, message)
        })?;
        // No other thread submits meanwhile (D1).
        self.thread.get_or_init(|| thread);
        Ok(())
    }
}

impl Drop for CpuStream {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else {
            return;
        };
        self.queue.0.close();
        // A stream's thread joins none: the other may be itself, or be waiting for it.
        if !IS_STREAM_THREAD.with(Cell::get) {
            // The thread catches its kernels' panics, so there is no outcome to report.
            let _ = thread.join();
        }
    }
}
