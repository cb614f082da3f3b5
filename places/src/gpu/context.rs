//! One open device: makes it current on a thread, and remembers whether it is lost.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use super::abi::*;
use super::driver::{Driver, Failure, Vendor, call};
use super::probe::{Limits, Probe};
use super::{invalid, twice};
use crate::error::{Fault, FaultKind, Result};

/// A driver's handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RawHandle(pub *mut c_void);

// SAFETY: both drivers accept their handles on any thread.
unsafe impl Send for RawHandle {}
// SAFETY: as for `Send`.
unsafe impl Sync for RawHandle {}

/// A device's primary context on CUDA, or just the device on HIP.
///
/// Every object of the device holds it, so it is released after them all.
#[derive(Debug)]
pub(super) struct Context {
    pub driver: &'static Driver,
    pub ordinal: Ordinal,
    /// Null on HIP.
    pub raw: RawHandle,
    pub limits: Limits,
    pub has_ordered_memory: bool,
    name: String,
    lost: OnceLock<Fault>,
    /// The driver has reported a sticky fault, which stops all of the device's work.
    stopped: AtomicBool,
}

impl Context {
    pub fn open(probe: Probe) -> Result<Self> {
        let Probe {
            driver,
            ordinal,
            index,
        } = probe;
        let (limits, has_ordered_memory) = (probe.limits()?, probe.has_ordered_memory()?);
        let mut raw = ptr::null_mut();
        if driver.vendor == Vendor::Cuda {
            // SAFETY: the pointer is to a local.
            unsafe { call!(driver, context_retain(&mut raw, ordinal)) }?;
        }
        Ok(Self {
            driver,
            ordinal,
            raw: RawHandle(raw),
            limits,
            has_ordered_memory,
            name: format!("{}:{index}", driver.vendor.kind().prefix()),
            lost: OnceLock::new(),
            stopped: AtomicBool::new(false),
        })
    }

    /// Makes the device current until the binding drops, for any call. Fails if the device is lost.
    pub fn bind(&self) -> Result<Binding<'_>> {
        self.usable()?;
        self.bind_even_if_lost()
    }

    /// As `bind`, for giving things back.
    pub fn bind_even_if_lost(&self) -> Result<Binding<'_>> {
        self.enter().inspect(Binding::relax)
    }

    /// As `bind`, but a call that does more than enqueue needs [`Binding::relax`] first.
    pub fn bind_to_enqueue(&self) -> Result<Binding<'_>> {
        self.usable()?;
        self.enter()
    }

    /// As `bind_to_enqueue`, for keeping a stream's order: that cannot be left undone.
    pub fn bind_or_lose(&self) -> Result<Binding<'_>> {
        twice(|| self.bind_to_enqueue()).map_err(|fault| self.lose(&fault.message))
    }

    fn enter(&self) -> Result<Binding<'_>> {
        let previous = self.current()?;
        let changed = previous != (self.raw, self.ordinal);
        if changed {
            self.make_current((self.raw, self.ordinal))?;
        }
        Ok(Binding {
            context: self,
            previous,
            changed: Cell::new(changed),
            capture_mode: Cell::new(None),
            on_this_thread: PhantomData,
        })
    }

    /// The thread's context on CUDA or device on HIP, beside our own value for the other.
    fn current(&self) -> Result<(RawHandle, Ordinal)> {
        let (mut raw, mut ordinal) = (self.raw, self.ordinal);
        // SAFETY: the pointers are to locals.
        self.check(unsafe {
            match self.driver.vendor {
                Vendor::Cuda => call!(self.driver, context_get(&mut raw.0)),
                Vendor::Hip => call!(self.driver, current_device_get(&mut ordinal)),
            }
        })?;
        Ok((raw, ordinal))
    }

    fn make_current(&self, (raw, ordinal): (RawHandle, Ordinal)) -> Result<()> {
        // SAFETY: the context is ours, or null, or the one that this thread had before.
        self.check(unsafe {
            match self.driver.vendor {
                Vendor::Cuda => call!(self.driver, context_set(raw.0)),
                Vendor::Hip => call!(self.driver, current_device_set(ordinal)),
            }
        })
    }

    /// Names the device in a call's failure, and remembers a sticky one.
    pub fn check(&self, outcome: std::result::Result<(), Failure<'_>>) -> Result<()> {
        outcome.map_err(|failure| match Fault::from(failure) {
            fault if fault.kind == FaultKind::Lost => {
                self.stopped.store(true, Ordering::Release);
                self.lose(&fault.message)
            }
            fault => Fault::new(fault.kind, format!("{}: {fault}", self.name)),
        })
    }

    /// Gives the device up. The first cause is kept.
    pub fn lose(&self, cause: &str) -> Fault {
        let fault = || Fault::new(FaultKind::Lost, format!("{} is lost: {cause}", self.name));
        self.lost.get_or_init(fault).clone()
    }

    pub fn usable(&self) -> Result<()> {
        self.lost.get().cloned().map_or(Ok(()), Err)
    }

    /// The device was given up, so it may still run what `completed` has passed. Memory and code are
    /// then left to the release of the context.
    pub fn may_still_run(&self) -> bool {
        self.lost.get().is_some() && !self.stopped.load(Ordering::Acquire)
    }

    pub fn is_same_device(&self, other: &Self) -> bool {
        ptr::eq(self.driver, other.driver) && self.ordinal == other.ordinal
    }

    /// Refuses a thing that belongs to another device.
    pub fn expect_own(&self, thing: &str, owner: &Self) -> Result<()> {
        match self.is_same_device(owner) {
            true => Ok(()),
            false => Err(self.foreign(thing, owner)),
        }
    }

    /// Refuses a thing that belongs to another driver.
    pub fn expect_driver(&self, thing: &str, owner: &Self) -> Result<()> {
        match ptr::eq(self.driver, owner.driver) {
            true => Ok(()),
            false => Err(self.foreign(thing, owner)),
        }
    }

    /// Refuses a thing that belongs to another driver, or to a device that is lost.
    pub fn expect_peer(&self, thing: &str, owner: &Self) -> Result<()> {
        self.expect_driver(thing, owner)?;
        owner.usable().map_err(|fault| self.disown(fault))
    }

    /// Another device's loss is not ours.
    pub fn disown(&self, fault: Fault) -> Fault {
        match self.usable() {
            Ok(()) => Fault::new(FaultKind::Failed, fault.message),
            Err(lost) => lost,
        }
    }

    fn foreign(&self, thing: &str, owner: &Self) -> Fault {
        invalid(format!("{} was given {thing} of {}", self.name, owner.name))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.driver.vendor == Vendor::Cuda {
            // SAFETY: `open` retained it, and none of its objects is left.
            let _ = unsafe { call!(self.driver, context_release(self.ordinal)) };
        }
    }
}

/// Proof that a device is current on this thread. Dropping it restores what the thread had.
pub(super) struct Binding<'a> {
    pub context: &'a Context,
    previous: (RawHandle, Ordinal),
    changed: Cell<bool>,
    /// What the thread had before `relax`.
    capture_mode: Cell<Option<CaptureMode>>,
    on_this_thread: PhantomData<*mut ()>,
}

impl Binding<'_> {
    /// Allows allocations, queries and waits. Without this they would fail, and ruin the capture,
    /// whenever another thread of the program captures a graph in global mode.
    pub fn relax(&self) {
        if self.capture_mode.get().is_none() {
            let mut mode = CAPTURE_RELAXED;
            // If it is refused, the call that needed it says so.
            // SAFETY: the pointer is to a local.
            if unsafe { bound_call!(self, exchange_capture_mode(&mut mode)) }.is_ok() {
                self.capture_mode.set(Some(mode));
            }
        }
    }

    /// Makes the device current again after foreign code, or gives it up.
    pub fn renew(&self) -> Result<()> {
        let context = self.context;
        self.changed.set(true);
        twice(|| context.make_current((context.raw, context.ordinal)))
            .map_err(|fault| context.lose(&fault.message))
    }

    /// Keeps a harmless error from the next caller of `hipGetLastError`.
    pub fn forget_error(&self) {
        // SAFETY: it takes no argument.
        let _ = unsafe { call!(self.context.driver, take_last_error()) };
    }
}

impl Drop for Binding<'_> {
    fn drop(&mut self) {
        if self.changed.get() {
            let _ = self.context.make_current(self.previous);
        }
        if let Some(mut mode) = self.capture_mode.get()
            && mode != CAPTURE_RELAXED
        {
            // SAFETY: the pointer is to a local.
            let _ = unsafe { call!(self.context.driver, exchange_capture_mode(&mut mode)) };
        }
    }
}

/// Makes a call with a [`Binding`], giving `Result<()>`. It needs an `unsafe` block.
macro_rules! bound_call {
    ($binding:expr, $($call:tt)*) => {{
        let binding: &$crate::gpu::context::Binding<'_> = $binding;
        binding.context.check($crate::gpu::driver::call!(binding.context.driver, $($call)*))
    }};
}
pub(super) use bound_call;
