//! A wgpu device, and calls of it that neither panic nor reach its owner's handlers.

use std::error::Error;
use std::iter::successors;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use wgpu::wgt::PollType;
use wgpu::{BufferUsages, ErrorFilter};

use super::gated::Gated;
use super::groups::Groups;
use crate::error::{Fault, FaultKind, Result, invalid};
use crate::exit::{self, Awaited, Call};
use crate::panics::contain;

/// A wait holds a lock that freeing a buffer needs, so it is made in short turns.
const TURN: Duration = Duration::from_millis(2);

pub(super) struct Context {
    _awaited: Awaited,
    pub device: Gated<wgpu::Device>,
    pub queue: Gated<wgpu::Queue>,
    pub limits: wgpu::Limits,
    pub groups: Gated<Mutex<Groups>>,
    ids: AtomicU64,
    /// The zero of its clock, whose own may be too long ago for an `f64`.
    epoch: OnceLock<u64>,
    loss: OnceLock<Fault>,
}

impl Context {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue) -> Result<Arc<Self>> {
        let queues = (device.as_core().and_then(|core| core.get_queue())).zip(queue.as_core());
        if !queues.is_some_and(|(own, given)| Arc::ptr_eq(&own, &given)) {
            return Err(invalid(
                "the queue is not that of the device, or that is of a custom back end",
            ));
        }
        let own = device.clone();
        let drain = move |deadline: Instant| {
            let how = PollType::Wait {
                submission_index: None,
                timeout: Some(deadline.saturating_duration_since(Instant::now())),
            };
            let _ = contain("a callback on wgpu", || {
                Ok(own.as_core().map(|core| core.poll(how)))
            });
        };
        exit::watch();
        Ok(Arc::new(Self {
            _awaited: Awaited::new(drain),
            queue: Gated::new(queue),
            limits: device.limits(),
            device: Gated::new(device),
            groups: Gated::new(Mutex::default()),
            ids: AtomicU64::new(1),
            epoch: OnceLock::new(),
            loss: OnceLock::new(),
        }))
    }

    /// A number above zero that no other buffer or kernel of this device has had.
    pub fn new_id(&self) -> u64 {
        self.ids.fetch_add(1, Ordering::Relaxed)
    }

    /// Fails once the device is lost. Its callback for that belongs to whoever made the device.
    pub fn check(&self) -> Result<()> {
        if !self.device.as_core().is_some_and(|core| core.is_valid()) {
            self.lose("it has failed or was destroyed");
        }
        self.loss.get().cloned().map_or(Ok(()), Err)
    }

    fn lose(&self, why: &str) {
        let fault = || Fault::new(FaultKind::Lost, format!("the wgpu device is lost: {why}"));
        self.loss.get_or_init(fault);
    }

    /// Makes calls of wgpu. What it refuses as invalid is a fault of this kind.
    pub fn attempt<T>(&self, kind: FaultKind, calls: impl FnOnce() -> T) -> Result<T> {
        let _call = Call::start();
        let [internal, memory, validation] = [
            ErrorFilter::Internal,
            ErrorFilter::OutOfMemory,
            ErrorFilter::Validation,
        ]
        .map(|filter| self.device.push_error_scope(filter));
        let value = calls();
        let [validation, memory, internal] =
            [validation, memory, internal].map(|scope| pollster::block_on(scope.pop()));
        self.check()?;
        // What could not be made is invalid to the calls after it, so that comes last.
        let (kind, error) = match (memory, internal, validation) {
            (Some(error), ..) => (FaultKind::OutOfMemory, error),
            (_, Some(error), _) => (FaultKind::Failed, error),
            (.., Some(error)) => (kind, error),
            _ => return Ok(value),
        };
        let causes = successors(error.source(), |&cause| cause.source());
        let causes = Vec::from_iter(causes.map(ToString::to_string));
        Err(Fault::new(kind, format!("wgpu: {}", causes.join(": "))))
    }

    pub fn buffer(&self, bytes: usize, usage: BufferUsages, mapped: bool) -> Result<wgpu::Buffer> {
        self.attempt(FaultKind::OutOfMemory, || {
            self.device.create_buffer(&wgpu::BufferDescriptor {
                label: None,
                size: bytes.next_multiple_of(4) as u64,
                usage,
                mapped_at_creation: mapped,
            })
        })
    }

    /// Makes a call that runs the callbacks that are due, which include those of the device's owner. After
    /// a panic nobody knows what the call has done.
    fn calling_back<T>(&self, call: impl FnOnce() -> Option<T>) -> Option<T> {
        let _call = Call::start();
        contain("wgpu or a callback on it", || Ok(call())).unwrap_or_else(|fault| {
            self.lose(&fault.to_string());
            None
        })
    }

    /// Submits what `encode` makes. After a fault that is no loss, none of it runs.
    pub fn submit(&self, encode: impl FnOnce() -> wgpu::CommandBuffer) -> Result<()> {
        let mut index = None;
        let outcome = self.attempt(FaultKind::Invalid, || {
            let commands = encode();
            index = self.calling_back(|| self.queue.submit([commands]));
        });
        // The scopes also catch the errors of the owner's callbacks.
        index.map_or(outcome, |_| self.check())
    }

    /// Runs the callbacks that are due, after waiting one turn for a submission if one is named.
    pub fn poll(&self, submission: Option<u64>) {
        let how = submission.map_or(PollType::Poll, |index| PollType::Wait {
            submission_index: Some(index),
            timeout: Some(TURN),
        });
        // `wgpu::Device::poll` would panic at a loss.
        if let Some(Err(error)) = self.calling_back(|| Some(self.device.as_core()?.poll(how)))
            && error.to_poll_error().is_none()
        {
            self.lose(&error.to_string());
        }
    }

    /// Calls back once all that is submitted is over. Returns the last submission, unless that is over.
    pub fn when_done(&self, callback: impl FnOnce() + Send + 'static) -> Option<u64> {
        (self.queue.as_core()?).on_submitted_work_done(Box::new(callback))
    }

    pub fn seconds(&self, timestamp: u64) -> f64 {
        let ticks = timestamp.wrapping_sub(*self.epoch.get_or_init(|| timestamp));
        ticks.cast_signed() as f64 * f64::from(self.queue.get_timestamp_period()) * 1e-9
    }
}
