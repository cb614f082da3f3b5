//! Copies of rows, within a device or between it and pinned memory.

use std::ptr;

use super::abi::*;
use super::context::{Binding, bound_call};
use super::driver::{Vendor, call};
use crate::command::Rows;
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Upload,
    Download,
    OnDevice,
}

/// One end of a copy.
#[derive(Clone, Copy, Debug)]
pub(super) struct End {
    pub address: Address,
    pub pitch: usize,
}

impl From<Rows> for End {
    fn from(rows: Rows) -> Self {
        Self {
            address: rows.buffer.0.expose_provenance() + rows.offset,
            pitch: rows.pitch,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct RowCopy {
    pub from: End,
    pub to: End,
    pub row_bytes: usize,
    pub rows: usize,
}

impl RowCopy {
    fn has_gaps(&self) -> bool {
        self.rows > 1 && [self.from.pitch, self.to.pitch] != [self.row_bytes; 2]
    }

    /// Calls `copy` with the target, the source and the size of each run of bytes.
    pub fn each_run(
        &self,
        mut copy: impl FnMut(Address, Address, usize) -> Result<()>,
    ) -> Result<()> {
        if !self.has_gaps() {
            return copy(
                self.to.address,
                self.from.address,
                self.row_bytes * self.rows,
            );
        }
        (0..self.rows).try_for_each(|row| {
            let [to, from] = [self.to, self.from].map(|end| end.address + row * end.pitch);
            copy(to, from, self.row_bytes)
        })
    }

    /// # Safety
    /// Both ends are pinned or of the bound device, as `direction` says, and stay alive until the
    /// stream, which is of that device, is past the copy.
    pub unsafe fn enqueue(
        &self,
        binding: &Binding<'_>,
        stream: RawStream,
        direction: Direction,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        if self.has_gaps() && unsafe { self.enqueue_pitched(binding, stream, direction) }? {
            return Ok(());
        }
        let host = ptr::with_exposed_provenance_mut::<c_void>;
        // SAFETY: the caller's promise.
        self.each_run(|to, from, bytes| unsafe {
            match direction {
                Direction::Upload => bound_call!(binding, upload(to, host(from), bytes, stream)),
                Direction::Download => {
                    bound_call!(binding, download(host(to), from, bytes, stream))
                }
                Direction::OnDevice => bound_call!(binding, copy(to, from, bytes, stream)),
            }
        })
    }

    /// False if the driver does not take these pitches, which it is free to refuse.
    ///
    /// # Safety
    /// As for `enqueue`.
    unsafe fn enqueue_pitched(
        &self,
        binding: &Binding<'_>,
        stream: RawStream,
        direction: Direction,
    ) -> Result<bool> {
        let (driver, from, to) = (binding.context.driver, self.from, self.to);
        let pointer = |end: End| ptr::with_exposed_provenance_mut::<c_void>(end.address);
        let (source, target, kind) = match direction {
            Direction::Upload => (MEMORY_HOST, MEMORY_DEVICE, COPY_TO_DEVICE),
            Direction::Download => (MEMORY_DEVICE, MEMORY_HOST, COPY_TO_HOST),
            Direction::OnDevice => (MEMORY_DEVICE, MEMORY_DEVICE, COPY_ON_DEVICE),
        };
        // The type of memory says which of the two addresses counts.
        let describe = |end: End, memory_type| PitchedEnd {
            x: 0,
            y: 0,
            memory_type,
            host: pointer(end),
            device: end.address,
            array: ptr::null_mut(),
            pitch: end.pitch,
        };
        let (row_bytes, rows) = (self.row_bytes, self.rows);
        let described = PitchedCopy {
            from: describe(from, source),
            to: describe(to, target),
            row_bytes,
            rows,
        };
        let (target, source) = (pointer(to), pointer(from));
        // SAFETY: the caller's promise. The driver reads the description before it returns.
        let outcome = unsafe {
            match driver.vendor {
                Vendor::Cuda => call!(driver, described_copy(&described, stream)),
                Vendor::Hip => call!(
                    driver,
                    pitched_copy(
                        target, to.pitch, source, from.pitch, row_bytes, rows, kind, stream
                    )
                ),
            }
        };
        match outcome.map_err(|failure| failure.status) {
            Err(INVALID_VALUE | INVALID_PITCH | NOT_SUPPORTED) => {
                binding.forget_error();
                Ok(false)
            }
            _ => binding.context.check(outcome).map(|()| true),
        }
    }
}
