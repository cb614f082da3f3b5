//! A stream: which submission each of its operations went with, and what is left to do for it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use super::context::Context;
use super::copy::Download;
use super::gated::Gated;
use crate::device::Report;
use crate::error::{Fault, Result};
use crate::locking::lock;

/// The two timestamps of an operation.
pub(super) const STAMP_BYTES: usize = size_of::<[u64; 2]>();

pub(super) struct Submission {
    /// `None` if it was over at once.
    index: Option<u64>,
    /// The callbacks that have yet to come: one for its end, and one for each buffer to be mapped.
    awaited: Arc<AtomicUsize>,
    times: Option<Gated<wgpu::Buffer>>,
}

/// Counts a callback as come when it is dropped. If one of the device's owner panics, wgpu drops the
/// others that were due.
struct Arrival(Arc<AtomicUsize>);

impl Drop for Arrival {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Release);
    }
}

impl Submission {
    /// The queue's latest, after which these buffers are read.
    pub fn follow<'a>(
        context: &Context,
        staging: impl Iterator<Item = &'a wgpu::Buffer>,
        times: Option<wgpu::Buffer>,
    ) -> Arc<Self> {
        let awaited = Arc::new(AtomicUsize::new(0));
        let expect = || {
            awaited.fetch_add(1, Ordering::Relaxed);
            let arrival = Arrival(awaited.clone());
            move || drop(arrival)
        };
        // A buffer that could not be mapped says so when it is read.
        let map = |buffer: &wgpu::Buffer| {
            let arrive = expect();
            buffer.map_async(wgpu::MapMode::Read, .., move |_| arrive());
        };
        staging.for_each(map);
        times.iter().for_each(map);
        let index = context.when_done(expect());
        Arc::new(Self {
            index,
            awaited,
            times: times.map(Gated::new),
        })
    }

    fn is_over(&self) -> bool {
        self.awaited.load(Ordering::Acquire) == 0
    }

    fn time(&self, context: &Context, stamp: u32) -> Option<Range<f64>> {
        let first = u64::from(stamp) * STAMP_BYTES as u64;
        let view = (self.times.as_ref()?).get_mapped_range(first..first + STAMP_BYTES as u64);
        let [start, end]: [u64; 2] = bytemuck::pod_read_unaligned(&view.ok()?);
        (0 < start && start <= end).then(|| context.seconds(start)..context.seconds(end))
    }
}

/// What sets an operation apart.
#[derive(Default)]
pub(super) struct Outcome {
    pub failure: Option<Fault>,
    pub download: Option<Download>,
    /// Which of its submission's times is its own.
    pub stamp: Option<u32>,
}

struct Entry {
    number: u64,
    /// `None` if the queue refused it.
    submission: Option<Arc<Submission>>,
    outcome: Outcome,
}

impl Entry {
    fn is_over(&self) -> bool {
        self.submission.as_ref().is_none_or(|own| own.is_over())
    }
}

#[derive(Default)]
pub(super) struct Timeline(Mutex<State>);

#[derive(Default)]
struct State {
    passed: u64,
    pending: VecDeque<Entry>,
}

impl Timeline {
    pub fn push(&self, number: u64, sent: &Result<Arc<Submission>>, mut outcome: Outcome) {
        if let Err(fault) = sent {
            outcome = Outcome {
                failure: outcome.failure.or_else(|| Some(fault.clone())),
                ..Outcome::default()
            };
        }
        lock(&self.0).pending.push_back(Entry {
            number,
            submission: sent.as_ref().ok().cloned(),
            outcome,
        });
    }

    pub fn completed(&self, context: &Context, reports: &mut Vec<(u64, Report)>) -> u64 {
        // The last may be over first, if the queue refused it.
        if !lock(&self.0).pending.iter().rev().all(Entry::is_over) {
            context.poll(None);
        }
        let mut state = lock(&self.0);
        let mut count = state.pending.iter().take_while(|own| own.is_over()).count();
        // A loss runs the callbacks too, so this is asked after them.
        let loss = context.check().err();
        if loss.is_some() {
            count = state.pending.len();
        }
        let over = Vec::from_iter(state.pending.drain(..count));
        state.passed = over.last().map_or(state.passed, |last| last.number);
        let passed = state.passed;
        // A sender should not wait while bytes land.
        drop(state);
        for entry in over {
            let Outcome {
                failure,
                download,
                stamp,
            } = entry.outcome;
            // SAFETY: this call is the one that passes the operation (D1).
            let land = || download.and_then(|own| unsafe { own.land() }.err());
            let failure = loss.clone().or(failure).or_else(land);
            let time = || entry.submission?.time(context, stamp?).map(Report::Ran);
            let report = failure.map(Report::Failed).or_else(time);
            reports.extend(report.map(|report| (entry.number, report)));
        }
        passed
    }

    pub fn wait(&self, context: &Context, number: u64) {
        let state = lock(&self.0);
        let through = state.pending.partition_point(|own| own.number <= number);
        let last = (state.pending.range(..through).rev()).find_map(|own| own.submission.clone());
        drop(state);
        let Some(submission) = last else { return };
        while !submission.is_over() && context.check().is_ok() {
            context.poll(submission.index);
            if !submission.is_over() {
                // The thread that has taken the callbacks may need this core.
                thread::yield_now();
            }
        }
    }
}
