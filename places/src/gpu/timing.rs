//! Timestamps, on one clock per device.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::abi::RawStream;
use super::context::{Binding, Context, bound_call};
use super::event::{EventPool, GpuEvent};
use super::lock;

/// The driver gives differences, as an `f32` of milliseconds. Within this many seconds of the base
/// they are good to a tenth of a microsecond.
const BASE_REACH: f64 = 1.0;

/// Events before and behind a command.
pub(super) type Timestamps = [Arc<GpuEvent>; 2];

#[derive(Debug)]
pub(super) struct Clock {
    opened: Instant,
    /// A complete event, and its time.
    base: Mutex<Option<(Arc<GpuEvent>, f64)>>,
    pool: Mutex<EventPool>,
}

impl Clock {
    pub fn new(context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self {
            opened: Instant::now(),
            base: Mutex::default(),
            pool: Mutex::new(EventPool::timed(context)),
        })
    }

    /// A timestamp at the stream's tail, if the driver gives one.
    ///
    /// # Safety
    /// The stream is alive, and it and the binding are of the clock's device.
    pub unsafe fn stamp(&self, binding: &Binding<'_>, stream: RawStream) -> Option<Arc<GpuEvent>> {
        binding.context.driver.table.event_elapsed.function?;
        // SAFETY: the caller's promise.
        unsafe { lock(&self.pool).record(binding, stream) }.ok()
    }

    /// The times of two complete timestamps, if the driver tells.
    pub fn read(&self, binding: &Binding<'_>, timestamps: Timestamps) -> Option<Range<f64>> {
        let [start, end] = &timestamps;
        let range = self.time_of(binding, start).and_then(|started| {
            Some(started..started + seconds_between(binding, start, end)?.max(0.0))
        });
        let mut pool = lock(&self.pool);
        timestamps
            .into_iter()
            .for_each(|event| pool.put_back(event));
        range
    }

    fn time_of(&self, binding: &Binding<'_>, event: &Arc<GpuEvent>) -> Option<f64> {
        let mut base = lock(&self.base);
        let (time, moves_base) = match &*base {
            Some((base, time)) => {
                let since = seconds_between(binding, base, event)?;
                (time + since, since > BASE_REACH)
            }
            // The event lies in the past, so no other can come out as negative.
            None => (self.opened.elapsed().as_secs_f64(), true),
        };
        if moves_base {
            *base = Some((Arc::clone(event), time));
        }
        Some(time)
    }
}

fn seconds_between(binding: &Binding<'_>, start: &GpuEvent, end: &GpuEvent) -> Option<f64> {
    let mut milliseconds = 0.0;
    binding.relax();
    // SAFETY: the pointer is to a local, and both events are alive and recorded.
    unsafe {
        bound_call!(
            binding,
            event_elapsed(&mut milliseconds, start.raw(), end.raw())
        )
    }
    .ok()?;
    Some(f64::from(milliseconds) / 1e3)
}
