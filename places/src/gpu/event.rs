//! Events, and their reuse.
//!
//! A [`Recorded`] exists only once its record call has succeeded, so nothing can wait on an event
//! that holds no work. Its event is reused only after it has dropped, and only if it was complete.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use super::abi::{EVENT_BLOCKING, EVENT_UNTIMED, NOT_READY, RawEvent};
use super::context::{Binding, Context, Handle, bound_call};
use super::driver::{Vendor, call};
use super::lock;
use super::stream::GpuStream;
use crate::{Result, Stream};

/// Between two queries a thread sleeps for an eighth of its wait so far, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_micros(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// Whether the driver says that the event is pending. A failed query does not say so.
///
/// # Safety
/// The event is alive and recorded.
unsafe fn is_pending(binding: &Binding<'_>, event: Handle) -> bool {
    // SAFETY: the caller's promise.
    let outcome = unsafe { call!(binding.context.driver, event_query(event.0)) };
    outcome.is_err_and(|failure| failure.status == NOT_READY)
}

/// Complete events that nothing refers to.
#[derive(Debug)]
pub(super) struct EventPool {
    context: Arc<Context>,
    idle: Mutex<Vec<Handle>>,
}

impl EventPool {
    pub fn new(context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self {
            context: Arc::clone(context),
            idle: Mutex::default(),
        })
    }

    pub fn record(self: &Arc<Self>, handle: &Stream) -> Result<Recorded> {
        let (stream, binding) = GpuStream::enter(&self.context, handle)?;
        let raw = self.take(&binding)?;
        let mark = stream.staging.mark();
        // SAFETY: both are alive and of the bound device, and the event is not pending.
        unsafe { bound_call!(&binding, event_record(raw.0, stream.raw())) }
            .inspect_err(|_| self.destroy([raw]))?;
        Ok(Recorded {
            raw,
            mark,
            complete: AtomicBool::new(false),
            stream: handle.clone(),
            pool: Arc::clone(self),
        })
    }

    fn take(&self, binding: &Binding<'_>) -> Result<Handle> {
        if let Some(event) = lock(&self.idle).pop() {
            return Ok(event);
        }
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe {
            bound_call!(
                binding,
                event_create(&mut raw, EVENT_BLOCKING | EVENT_UNTIMED)
            )
        }?;
        Ok(Handle(raw))
    }

    fn destroy(&self, events: impl IntoIterator<Item = Handle>) {
        let Ok(binding) = self.context.bind_even_if_lost() else {
            return;
        };
        for event in events {
            // SAFETY: it is ours, and this is its last use. It may be pending.
            let _ = unsafe { bound_call!(&binding, event_destroy(event.0)) };
        }
    }
}

impl Drop for EventPool {
    fn drop(&mut self) {
        self.destroy(lock(&self.idle).drain(..));
    }
}

/// The end of one operation.
#[derive(Debug)]
pub(super) struct Recorded {
    raw: Handle,
    /// The stream's staged pieces before the event.
    mark: u64,
    complete: AtomicBool,
    stream: Stream,
    pool: Arc<EventPool>,
}

impl Recorded {
    pub fn is_complete(&self) -> bool {
        if self.complete.load(Ordering::Acquire) {
            return true;
        }
        let context = &*self.pool.context;
        if let Ok(_binding) = context.bind() {
            // SAFETY: the event is alive and recorded.
            match unsafe { call!(context.driver, event_query(self.raw.0)) } {
                Ok(()) => self.complete.store(true, Ordering::Release),
                Err(failure) if failure.status == NOT_READY => return false,
                failed => drop(context.check(failed)),
            }
        }
        self.complete.load(Ordering::Acquire) || context.usable().is_err()
    }

    pub fn finish(&self) -> Result<()> {
        let stream: &GpuStream = self.stream.get()?;
        let waited = self.pool.context.bind().and_then(|binding| {
            if binding.context.driver.vendor == Vendor::Hip {
                self.sleep_while_pending(&binding);
            }
            // SAFETY: the event is alive and recorded.
            unsafe { bound_call!(&binding, event_synchronize(self.raw.0)) }
        });
        // SAFETY: the mark was read before the event was recorded.
        unsafe { stream.conclude(self.mark, waited) }?;
        self.complete.store(true, Ordering::Release);
        Ok(())
    }

    /// HIP locks an event for the whole of a host's wait, and a stream's wait takes the same lock.
    /// Waiting in the driver would therefore stall enqueuing until the operation is over.
    fn sleep_while_pending(&self, binding: &Binding<'_>) {
        let start = Instant::now();
        // SAFETY: the event is alive and recorded.
        while unsafe { is_pending(binding, self.raw) } {
            thread::sleep((start.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        if *self.complete.get_mut() {
            lock(&self.pool.idle).push(self.raw);
        } else {
            self.pool.destroy([self.raw]);
        }
    }
}

/// What an [`Event`](crate::Event) of this back end holds.
#[derive(Debug)]
pub(super) enum GpuEvent {
    Recorded(Recorded),
    Adopted(Arc<Context>, Handle),
}

impl GpuEvent {
    pub fn is_complete(&self) -> bool {
        match self {
            Self::Recorded(event) => event.is_complete(),
            // Nobody finishes a caller's event, so one that cannot be queried has to count as over.
            Self::Adopted(context, raw) => !context.bind().is_ok_and(|binding| {
                // SAFETY: the contract of `adopt_event`.
                unsafe { is_pending(&binding, *raw) }
            }),
        }
    }

    /// The raw event and its device.
    pub fn parts(&self) -> (RawEvent, &Context) {
        match self {
            Self::Recorded(event) => (event.raw.0, &event.pool.context),
            Self::Adopted(context, raw) => (raw.0, context),
        }
    }
}
