//! Streams, ours or a caller's, and the outcomes of their operations.

use std::collections::VecDeque;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::abi::{RawStream, STREAM_NON_BLOCKING, STREAM_PER_THREAD, c_int};
use super::context::{Context, bound_call};
use super::driver::Vendor;
use super::pinned::PinnedPool;
use super::reads::Reads;
use super::staging::Staging;
use super::timeline::{Leaders, Timeline};
use super::timing::{Clock, Timestamps};
use super::{invalid, lock};
use crate::device::{Progress, Report};
use crate::error::{Fault, Result};

/// What becomes a [`Report`] once its operation is over.
#[derive(Debug)]
pub(super) enum Outcome {
    Failed(Fault),
    Timed(Timestamps),
}

/// What all the streams of a device share.
#[derive(Debug)]
pub(super) struct Resources {
    pub context: Arc<Context>,
    pub clock: Arc<Clock>,
    pub pinned: Arc<PinnedPool>,
    pub leaders: Arc<Leaders>,
}

#[derive(Debug)]
pub(super) struct GpuStream {
    pub timeline: Timeline,
    pub staging: Staging,
    pub reads: Reads,
    pub clock: Arc<Clock>,
    /// By the numbers of their operations.
    outcomes: Mutex<VecDeque<(u64, Outcome)>>,
    /// What `completed` last said.
    passed: AtomicU64,
    adopted: bool,
}

impl GpuStream {
    pub fn create(resources: &Resources) -> Result<Self> {
        let (binding, mut raw) = (resources.context.bind()?, ptr::null_mut());
        // SAFETY: the pointer is to a local, and the stream lasts until `drop`.
        unsafe {
            bound_call!(&binding, stream_create(&mut raw, STREAM_NON_BLOCKING))?;
            Ok(Self::new(resources, raw, false))
        }
    }

    /// HIP spreads the streams of each priority over four hardware queues. So at another priority than
    /// the kernels', a copy never queues behind one.
    pub fn create_for_copies(resources: &Resources) -> Result<Self> {
        const HIGH: c_int = -1;
        if resources.context.driver.vendor != Vendor::Hip {
            return Self::create(resources);
        }
        let (binding, mut raw) = (resources.context.bind()?, ptr::null_mut());
        // SAFETY: the pointer is to a local, and the stream lasts until `drop`.
        unsafe {
            bound_call!(
                &binding,
                stream_create_with_priority(&mut raw, STREAM_NON_BLOCKING, HIGH)
            )?;
            Ok(Self::new(resources, raw, false))
        }
    }

    /// # Safety
    /// As for `Device::adopt_stream`.
    pub unsafe fn adopt(resources: &Resources, raw: RawStream) -> Result<Self> {
        if raw.addr() == STREAM_PER_THREAD {
            return Err(invalid(
                "the per-thread default stream cannot be adopted: each thread has its own",
            ));
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { Self::new(resources, raw, true) })
    }

    /// # Safety
    /// `raw` is a stream of the device, and outlives the result.
    unsafe fn new(resources: &Resources, raw: RawStream, adopted: bool) -> Self {
        Self {
            // SAFETY: the caller's promise.
            timeline: unsafe { Timeline::new(&resources.context, &resources.leaders, raw) },
            staging: Staging::new(&resources.context, &resources.pinned),
            reads: Reads::default(),
            clock: Arc::clone(&resources.clock),
            outcomes: Mutex::default(),
            passed: AtomicU64::new(0),
            adopted,
        }
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.timeline.context
    }

    pub fn raw(&self) -> RawStream {
        self.timeline.raw()
    }

    /// Ends the submission of an operation. From here on, `completed` may pass it.
    pub fn publish(&self, number: u64, outcome: Option<Outcome>) {
        if let Some(outcome) = outcome {
            lock(&self.outcomes).push_back((number, outcome));
        }
        self.timeline.publish(number);
    }

    pub fn completed(&self, reports: &mut Vec<(u64, Report)>) -> Progress {
        let mut progress = Progress {
            completed: self.passed.load(Ordering::Acquire),
            must_land: false,
        };
        let submitted = self.timeline.submitted();
        if progress.completed >= submitted {
            return progress;
        }
        match self.timeline.poll().and_then(|()| self.context().usable()) {
            Ok(()) => {
                // SAFETY: the device is past what the timeline has reached.
                progress = unsafe { self.staging.retire(self.timeline.reached()) };
                let earlier = reports.len();
                self.report(progress.completed, reports);
                self.reads.show(progress.completed, reports, earlier);
            }
            Err(lost) if self.staging.abandon() => {
                reports.extend((progress.completed + 1..=submitted).map(|number| {
                    let fault = match self.next_outcome(number) {
                        Some((_, Outcome::Failed(fault))) => fault,
                        _ => lost.clone(),
                    };
                    (number, Report::Failed(fault))
                }));
                self.reads.discard(submitted);
                progress.completed = submitted;
            }
            // A download is landing, and may not be passed until it has (D8).
            Err(_) => {}
        }
        self.passed.store(progress.completed, Ordering::Release);
        progress
    }

    fn report(&self, completed: u64, reports: &mut Vec<(u64, Report)>) {
        let mut binding = None;
        while let Some((number, outcome)) = self.next_outcome(completed) {
            let report = match outcome {
                Outcome::Failed(fault) => Some(Report::Failed(fault)),
                Outcome::Timed(timestamps) => binding
                    .get_or_insert_with(|| self.context().bind().ok())
                    .as_ref()
                    .and_then(|binding| self.clock.read(binding, timestamps))
                    .map(Report::Ran),
            };
            reports.extend(report.map(|report| (number, report)));
        }
    }

    fn next_outcome(&self, last: u64) -> Option<(u64, Outcome)> {
        let mut outcomes = lock(&self.outcomes);
        (outcomes.front()?.0 <= last).then(|| outcomes.pop_front())?
    }

    pub fn land(&self) {
        // SAFETY: the device is past what the timeline has reached.
        unsafe { self.staging.land(self.timeline.reached()) }
    }
}

impl Drop for GpuStream {
    fn drop(&mut self) {
        if self.timeline.reached() < self.timeline.submitted() {
            // Nobody is left to complete these operations, but they may still use pinned memory.
            let _ = self.timeline.synchronize();
        }
        self.staging.abandon();
        if !self.adopted
            && let Ok(binding) = self.context().bind_even_if_lost()
        {
            // SAFETY: it is ours, and this is its last use.
            let _ = unsafe { bound_call!(&binding, stream_destroy(self.raw())) };
        }
    }
}
