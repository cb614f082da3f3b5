//! An in-order command queue, as a timeline.
//!
//! Every command keeps its event, which costs nothing until somebody waits on it, and which alone tells
//! of that command's failure. Only `completed` takes events out of the ring, so it can ask the driver
//! about them without the lock (D1). Anyone else retains an event under the lock.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::task::Waker;
use std::time::Instant;

use smallvec::SmallVec;

use super::api::*;
use super::event;
use super::object::Object;
use super::platform::{Context, Id};
use super::ring::{Entry, Ring, Role};
use super::status::{check, fault};
use crate::device::Report;
use crate::error::{Fault, Result};
use crate::exit::Awaited;
use crate::locking::lock;
use crate::polling::{comes_true, pause};

/// How many commands `completed` takes from the ring at a time.
const CHUNK: usize = 32;

/// What a `Stream` of an OpenCL device holds.
pub(super) struct Queue {
    ring: Mutex<Ring>,
    /// It is dropped before the object.
    _awaited: Awaited,
    object: Object,
    pub context: Arc<Context>,
    pub device: Id,
    pub has_clock: bool,
    /// The last operation in the ring.
    submitted: AtomicU64,
    /// The last that a flush is known to cover.
    flushed: AtomicU64,
    /// The last that `completed` has passed.
    passed: AtomicU64,
    /// The last that may depend on a caller's own command or event. See [`Self::depends_on_caller`].
    last_foreign: AtomicU64,
    /// The ring's first event, if `completed` last found it pending, or else null.
    pending: AtomicPtr<std::ffi::c_void>,
    /// When the timed operation that `completed` is passing began, or zero.
    clock_start: AtomicU64,
}

/// # Safety
/// The queue outlives the result.
unsafe fn awaited(api: &'static Api, queue: Raw) -> Awaited {
    let queue = queue.expose_provenance();
    // SAFETY: the caller's promise, and the marker is never released.
    Awaited::new(move |deadline| unsafe {
        let (queue, mut marker) = (ptr::with_exposed_provenance_mut(queue), ptr::null_mut());
        if (api.clEnqueueMarkerWithWaitList)(queue, 0, ptr::null(), &mut marker) == 0
            && (api.clFlush)(queue) == 0
        {
            comes_true(deadline, || {
                !event::status(api, marker).is_ok_and(|own| own > CL_COMPLETE)
            });
        }
    })
}

impl Queue {
    pub fn new(object: Object, context: Arc<Context>, device: Id, has_clock: bool) -> Self {
        Self {
            ring: Mutex::default(),
            // SAFETY: the order of the fields.
            _awaited: unsafe { awaited(context.api, object.raw()) },
            object,
            context,
            device,
            has_clock,
            submitted: AtomicU64::new(0),
            flushed: AtomicU64::new(0),
            passed: AtomicU64::new(0),
            last_foreign: AtomicU64::new(0),
            pending: AtomicPtr::default(),
            clock_start: AtomicU64::new(0),
        }
    }

    pub fn raw(&self) -> Raw {
        self.object.raw()
    }

    /// The number of the operation being put together. Only for the thread that submits (D1).
    pub fn next_number(&self) -> u64 {
        self.submitted.load(Relaxed) + 1
    }

    /// Notes that the operations up to `number` may depend on a caller's own command or event.
    pub fn set_foreign_through(&self, number: u64) {
        self.last_foreign.fetch_max(number, Relaxed);
    }

    /// Whether a pending command may fail because a caller fails a user event. PoCL runs no callback
    /// for such a command, so it has to be polled.
    pub fn depends_on_caller(&self) -> bool {
        self.passed.load(Acquire) < self.last_foreign.load(Relaxed)
    }

    /// Adds a command, and with an operation's last the fault that it met in the submission.
    pub fn push(&self, event: Option<Object>, role: Role, refusal: Option<Fault>) {
        let mut ring = self.ring();
        ring.entries.push_back(Entry {
            event,
            role,
            is_watched: false,
        });
        if let Some(fault) = refusal {
            ring.refusals.push_back((role.number, fault));
        }
        if role.is_last {
            self.submitted.store(role.number, Release);
        }
    }

    pub fn flush(&self) -> Result<()> {
        // SAFETY: we hold a reference to the queue.
        check("clFlush", unsafe { (self.context.api.clFlush)(self.raw()) })
    }

    /// Makes sure that a submitted operation starts.
    pub fn flush_through(&self, number: u64) {
        if self.flushed.load(Acquire) < number {
            let covered = self.submitted.load(Acquire);
            if let Err(cause) = self.flush() {
                self.abandon(&cause);
            }
            self.flushed.fetch_max(covered, Release);
        }
    }

    /// Loses the context when events can no longer tell what is over. Commands may still hold host
    /// memory then, so it blocks until the queue is idle.
    #[cold]
    pub fn abandon(&self, cause: &Fault) {
        self.context.lose(cause);
        // SAFETY: we hold a reference to the queue.
        unsafe { (self.context.api.clFinish)(self.raw()) };
    }

    /// The event of a submitted operation, unless it is known to be over.
    pub fn event_of(&self, number: u64) -> Result<Option<Object>> {
        if self.passed.load(Acquire) >= number {
            return Ok(None);
        }
        self.retain(self.ring().last_through(number).as_deref())
    }

    /// If the driver `spins` while it waits, it gets only an event that is over.
    pub fn wait(&self, number: u64, spins: bool) {
        match self.event_of(number) {
            Ok(None) => {}
            // SAFETY: we hold a reference to the event. `completed` finds any failure.
            Ok(Some(event)) => unsafe {
                let start = Instant::now();
                while spins && self.is_pending(event.raw()) {
                    pause(start);
                }
                (self.context.api.clWaitForEvents)(1, &event.raw());
            },
            Err(cause) => self.abandon(&cause),
        }
    }

    pub fn notify(&self, number: u64, waker: &Arc<Waker>) -> bool {
        let api = self.context.api;
        let mut ring = self.ring();
        let entry = ring.last_through(number);
        let was_watched = entry.as_ref().is_some_and(|entry| entry.is_watched);
        let Ok(event) = self.retain(entry.as_deref()) else {
            return false;
        };
        drop(ring);
        if let Some(event) = event {
            // SAFETY: we hold a reference to the event.
            match unsafe { event::status(api, event.raw()) } {
                Ok(CL_COMPLETE) => {}
                Ok(1..) if self.depends_on_caller() || self.context.check().is_err() => {
                    return false;
                }
                Ok(1..) => return was_watched || self.watch(number, &event, waker),
                // A command can fail while earlier ones still run, and no callback tells of their end.
                _ => return false,
            }
        }
        waker.wake_by_ref();
        true
    }

    fn watch(&self, number: u64, event: &Object, waker: &Arc<Waker>) -> bool {
        let is_watched = event::wake_when_over(self.context.api, event, waker);
        if let Some(entry) = self.ring().last_through(number) {
            entry.is_watched |= is_watched;
        }
        is_watched
    }

    /// Passes what is over. Each such command's status has to be read in any case, so going from the
    /// oldest takes the fewest queries: one more than it passes.
    pub fn completed(&self, epoch: &OnceLock<u64>, reports: &mut Vec<(u64, Report)>) -> u64 {
        let mut passed = self.passed.load(Relaxed);
        let submitted = self.submitted.load(Acquire);
        // SAFETY: the ring keeps `pending` alive until this function takes it out.
        if passed >= submitted || unsafe { self.is_pending(self.pending.load(Relaxed)) } {
            return passed;
        }
        let mut pending: Raw = ptr::null_mut();
        while passed < submitted && pending.is_null() {
            let raw = |entry: &Entry| entry.event.as_ref().map_or(ptr::null_mut(), Object::raw);
            let events: SmallVec<[Raw; CHUNK]> =
                self.ring().entries.iter().take(CHUNK).map(raw).collect();
            // SAFETY: the ring keeps them alive until this function takes them out.
            let over = events
                .iter()
                .take_while(|&&event| !unsafe { self.is_pending(event) })
                .count();
            pending = events.get(over).copied().unwrap_or(ptr::null_mut());
            passed = self.retire(over, epoch, reports).unwrap_or(passed);
        }
        self.pending.store(pending, Relaxed);
        self.passed.store(passed, Release);
        passed
    }

    /// A command that has failed is over, and loses the context.
    ///
    /// # Safety
    /// The event is live or null.
    unsafe fn is_pending(&self, event: Raw) -> bool {
        if event.is_null() {
            return false;
        }
        // SAFETY: this function's contract.
        match unsafe { event::status(self.context.api, event) } {
            Ok(1..) => return true,
            Ok(CL_COMPLETE) => {}
            Ok(status) => self.context.lose(&fault("a command", status)),
            Err(cause) => self.abandon(&cause),
        }
        false
    }

    /// Reports on the oldest commands and releases them. Gives the last operation that they end.
    fn retire(
        &self,
        count: usize,
        epoch: &OnceLock<u64>,
        reports: &mut Vec<(u64, Report)>,
    ) -> Option<u64> {
        let mut ring = self.ring();
        let entries: SmallVec<[Entry; CHUNK]> = ring.entries.drain(..count).collect();
        let last = entries
            .iter()
            .rfind(|entry| entry.role.is_last)
            .map(|entry| entry.role.number);
        let refused = (ring.refusals).partition_point(|(number, _)| Some(*number) <= last);
        let refusals: Vec<_> = ring.refusals.drain(..refused).collect();
        drop(ring);
        let (mut refusals, loss) = (refusals.into_iter().peekable(), self.context.check().err());
        for entry in &entries {
            let Role {
                number, is_last, ..
            } = entry.role;
            let ran = self.read_clock(entry, epoch);
            if is_last {
                let refusal = refusals.next_if(|(refused, _)| *refused == number);
                let failure = loss.clone().or(refusal.map(|(_, fault)| fault));
                if let Some(report) = failure.map(Report::Failed).or(ran) {
                    reports.push((number, report));
                }
            }
        }
        last
    }

    fn read_clock(&self, entry: &Entry, epoch: &OnceLock<u64>) -> Option<Report> {
        let event = entry.event.as_ref()?;
        // SAFETY: the entry holds a reference to the event.
        let read = |name| unsafe { event::timestamp(self.context.api, event.raw(), name) };
        if entry.role.starts_clock {
            let start = read(CL_PROFILING_COMMAND_START).unwrap_or(0);
            self.clock_start.store(start, Relaxed);
        }
        if !entry.role.stops_clock {
            return None;
        }
        let start = Some(self.clock_start.load(Relaxed)).filter(|&start| start != 0)?;
        let end = read(CL_PROFILING_COMMAND_END).filter(|&end| end >= start)?;
        let epoch = *epoch.get_or_init(|| start);
        let seconds = |time: u64| time.wrapping_sub(epoch) as i64 as f64 * 1e-9;
        Some(Report::Ran(seconds(start)..seconds(end)))
    }

    fn retain(&self, entry: Option<&Entry>) -> Result<Option<Object>> {
        let api = self.context.api;
        let event = entry.and_then(|entry| entry.event.as_ref());
        // SAFETY: the entry holds a reference to the event.
        let retain = |event: &Object| unsafe {
            Object::retain(event.raw(), api.clRetainEvent, api.clReleaseEvent)
        };
        event.map(retain).transpose()
    }

    fn ring(&self) -> MutexGuard<'_, Ring> {
        lock(&self.ring)
    }
}
