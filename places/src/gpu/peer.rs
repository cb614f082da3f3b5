//! Copies between devices of one driver.

use std::ptr;
use std::sync::Mutex;

use super::abi::*;
use super::context::{Binding, Context, bound_call};
use super::copy::{Direction, RowCopy};
use super::driver::{Failure, Vendor, call};
use super::lock;
use crate::error;

/// The devices to which one device has tried to get direct access.
#[derive(Debug, Default)]
pub(super) struct Peers(Mutex<Vec<Ordinal>>);

impl Peers {
    /// Enqueues a copy to the bound device.
    ///
    /// # Safety
    /// Both ends are live, `copy.from` on `source`, and the stream is of the bound device.
    pub unsafe fn copy(
        &self,
        binding: &Binding<'_>,
        stream: RawStream,
        source: &Context,
        copy: RowCopy,
    ) -> error::Result<()> {
        let here = binding.context;
        if here.is_same_device(source) {
            // SAFETY: the caller's promise.
            return unsafe { copy.enqueue(binding, stream, Direction::OnDevice) };
        }
        if self.is_first_copy_from(source) && enable_access(binding, source).is_err() {
            binding.forget_error();
        }
        // Unlike a plain device copy, these calls need no access: without it, the driver carries
        // the bytes through the host.
        // SAFETY: the caller's promise.
        copy.each_run(|to, from, bytes| unsafe {
            match here.driver.vendor {
                Vendor::Cuda => bound_call!(
                    binding,
                    context_peer_copy(to, here.raw.0, from, source.raw.0, bytes, stream)
                ),
                Vendor::Hip => bound_call!(
                    binding,
                    device_peer_copy(to, here.ordinal, from, source.ordinal, bytes, stream)
                ),
            }
        })
    }

    fn is_first_copy_from(&self, source: &Context) -> bool {
        let mut tried = lock(&self.0);
        let first = !tried.contains(&source.ordinal);
        if first {
            tried.push(source.ordinal);
        }
        first
    }
}

/// Lets the bound device reach the source's memory. It may be impossible, exhausted or already
/// done, and it is never undone, since the rest of the program may rely on it by then.
fn enable_access(binding: &Binding<'_>, source: &Context) -> Result<(), Failure<'static>> {
    let Context {
        driver, ordinal, ..
    } = *binding.context;
    let (mut possible, mut pool) = (0, ptr::null_mut());
    let access = PoolAccess {
        location_type: LOCATION_DEVICE,
        location_id: ordinal,
        flags: ACCESS_READ_WRITE,
    };
    binding.relax();
    // SAFETY: the pointers are to locals, and both contexts are retained.
    unsafe {
        call!(
            driver,
            peer_possible(&mut possible, ordinal, source.ordinal)
        )?;
        if possible == 0 {
            return Ok(());
        }
        let enabled = match driver.vendor {
            Vendor::Cuda => call!(driver, context_peer_enable(source.raw.0, 0)),
            Vendor::Hip => call!(driver, device_peer_enable(source.ordinal, 0)),
        };
        // Peer access does not cover stream-ordered memory.
        if source.has_ordered_memory {
            call!(driver, pool_get(&mut pool, source.ordinal))?;
            call!(driver, pool_set_access(pool, &access, 1))?;
        }
        enabled
    }
}
