//! One open device: makes it current on a thread, and remembers whether it is lost.

use std::marker::PhantomData;
use std::ptr;
use std::sync::OnceLock;

use super::abi::*;
use super::driver::{Driver, Failure, Vendor, call};
use super::invalid;
use super::probe::{Limits, Probe};
use crate::{Fault, FaultKind, Result};

/// A driver's handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Handle(pub *mut c_void);

// SAFETY: both drivers accept their handles on any thread.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

/// A device's primary context on CUDA, or just the device on HIP.
///
/// Every object of the device holds it, so it is released after them all.
#[derive(Debug)]
pub(super) struct Context {
    pub driver: &'static Driver,
    pub ordinal: Ordinal,
    /// Null on HIP.
    pub raw: Handle,
    pub limits: Limits,
    pub has_ordered_memory: bool,
    name: String,
    lost: OnceLock<Fault>,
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
            raw: Handle(raw),
            limits,
            has_ordered_memory,
            name: format!("{}:{index}", driver.vendor.kind().prefix()),
            lost: OnceLock::new(),
        })
    }

    /// Makes the device current until the binding drops. Fails if the device is lost.
    pub fn bind(&self) -> Result<Binding<'_>> {
        self.usable()?;
        self.bind_even_if_lost()
    }

    /// As `bind`, for giving things back.
    pub fn bind_even_if_lost(&self) -> Result<Binding<'_>> {
        let previous = self.current()?;
        let mut binding = Binding {
            context: self,
            previous,
            changed: previous != (self.raw, self.ordinal),
            capture_mode: CAPTURE_RELAXED,
            on_this_thread: PhantomData,
        };
        // Otherwise our allocations and waits would fail, and ruin the capture, whenever another
        // thread of the program captures a graph in global mode.
        // SAFETY: the pointer is to a local.
        self.check(unsafe {
            call!(
                self.driver,
                exchange_capture_mode(&mut binding.capture_mode)
            )
        })?;
        if binding.changed {
            self.make_current((self.raw, self.ordinal))?;
        }
        Ok(binding)
    }

    /// The thread's context on CUDA or device on HIP, beside our own value for the other.
    fn current(&self) -> Result<(Handle, Ordinal)> {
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

    fn make_current(&self, (raw, ordinal): (Handle, Ordinal)) -> Result<()> {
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
            fault if fault.kind == FaultKind::Lost => self.lose(&fault.message),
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

    /// Refuses a thing that belongs to another driver, or to another device that is lost.
    pub fn expect_peer(&self, thing: &str, owner: &Self) -> Result<()> {
        if !ptr::eq(self.driver, owner.driver) {
            return Err(self.foreign(thing, owner));
        }
        // Its loss is not ours.
        owner
            .usable()
            .map_err(|fault| match self.is_same_device(owner) {
                true => fault,
                false => Fault::new(FaultKind::Failed, fault.message),
            })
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
    previous: (Handle, Ordinal),
    changed: bool,
    capture_mode: CaptureMode,
    on_this_thread: PhantomData<*mut ()>,
}

impl Binding<'_> {
    /// Allows for foreign code, which may leave anything current.
    pub fn always_restore(&mut self) {
        self.changed = true;
    }
}

impl Drop for Binding<'_> {
    fn drop(&mut self) {
        if self.changed {
            let _ = self.context.make_current(self.previous);
        }
        if self.capture_mode != CAPTURE_RELAXED {
            let mode = &mut self.capture_mode;
            // SAFETY: the pointer is to a field.
            let _ = unsafe { call!(self.context.driver, exchange_capture_mode(mode)) };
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
