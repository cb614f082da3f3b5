//! Streams, ours or a caller's.

use std::ptr;
use std::sync::Arc;

use super::abi::{RawStream, STREAM_NON_BLOCKING, STREAM_PER_THREAD};
use super::context::{Binding, Context, Handle, bound_call};
use super::invalid;
use super::pinned::PinnedPool;
use super::staging::Staging;
use crate::{Result, Stream};

#[derive(Debug)]
pub(super) struct GpuStream {
    pub staging: Staging,
    pub context: Arc<Context>,
    raw: Handle,
    adopted: bool,
}

impl GpuStream {
    pub fn create(context: &Arc<Context>, pinned: &Arc<PinnedPool>) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe {
            bound_call!(
                &context.bind()?,
                stream_create(&mut raw, STREAM_NON_BLOCKING)
            )
        }?;
        Ok(Self::new(context, pinned, raw, false))
    }

    pub fn adopt(context: &Arc<Context>, pinned: &Arc<PinnedPool>, raw: RawStream) -> Result<Self> {
        if raw.addr() == STREAM_PER_THREAD {
            return Err(invalid(
                "the per-thread default stream cannot be adopted: each thread has its own",
            ));
        }
        Ok(Self::new(context, pinned, raw, true))
    }

    fn new(
        context: &Arc<Context>,
        pinned: &Arc<PinnedPool>,
        raw: RawStream,
        adopted: bool,
    ) -> Self {
        Self {
            staging: Staging::new(pinned),
            context: Arc::clone(context),
            raw: Handle(raw),
            adopted,
        }
    }

    /// The stream behind a handle, if it is of this device, and a binding to enqueue with.
    pub fn enter<'a>(context: &'a Context, stream: &'a Stream) -> Result<(&'a Self, Binding<'a>)> {
        let stream: &Self = stream.get()?;
        context.expect_own("a stream", &stream.context)?;
        Ok((stream, context.bind()?))
    }

    pub fn raw(&self) -> RawStream {
        self.raw.0
    }

    fn wait_until_idle(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { bound_call!(&self.context.bind()?, stream_synchronize(self.raw())) }
    }

    /// Settles the staged copies up to a mark, after a wait for them with this outcome.
    ///
    /// Nothing may go on with work still in flight. So a failed wait is made again on the whole
    /// stream, and if that fails too, the device is given up.
    ///
    /// # Safety
    /// If `waited` is a success, the stream is past the mark.
    pub unsafe fn conclude(&self, mark: u64, waited: Result<()>) -> Result<()> {
        if let Err(fault) = waited.or_else(|_| self.wait_until_idle()) {
            let lost = self.context.lose(&fault.message);
            self.staging.abandon();
            return Err(lost);
        }
        // SAFETY: one of the two waits succeeded.
        unsafe { self.staging.settle(mark) };
        // Another thread may have given the device up meanwhile, and abandoned these downloads.
        self.context.usable()
    }

    pub fn synchronize(&self) -> Result<()> {
        let mark = self.staging.mark();
        // SAFETY: the mark was read before the wait.
        unsafe { self.conclude(mark, self.wait_until_idle()) }
    }
}

impl Drop for GpuStream {
    fn drop(&mut self) {
        if !self.staging.is_settled() {
            // Nobody is left to finish these copies, but their blocks are still in use.
            let _ = self.wait_until_idle();
        }
        self.staging.abandon();
        if let (false, Ok(binding)) = (self.adopted, self.context.bind_even_if_lost()) {
            // SAFETY: it is ours, and this is its last use.
            let _ = unsafe { bound_call!(&binding, stream_destroy(self.raw())) };
        }
    }
}
