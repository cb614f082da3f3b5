//! The kernels of a built program, and their launches.

use std::sync::{Arc, Mutex};

use super::api::Raw;
use super::arguments::Arguments;
use super::build::Built;
use super::index_space::{Groups, Range, sees_whole_launch};
use super::object::Object;
use super::platform::{Context, Id};
use super::queue::Queue;
use super::recorder::Recorder;
use super::signature::Signature;
use crate::command::Program;
use crate::error::{Fault, Result, invalid};
use crate::launch::Launch;
use crate::locking::lock;

/// One kernel, built for one device.
pub(super) struct Kernel {
    object: Object,
    /// Arguments are state of the kernel object: locked from the first one through the enqueue.
    arguments: Mutex<Arguments>,
    _program: Built,
    context: Arc<Context>,
    device: Id,
    name: String,
    signature: Signature,
    groups: Groups,
}

impl Program for Kernel {}

impl Kernel {
    pub fn new(context: &Arc<Context>, device: Id, program: Built, entry: &str) -> Result<Self> {
        let api = context.api;
        let object = program.kernel(api, entry)?;
        let texts = [&program.source, &program.options];
        let divisible = !texts.iter().any(|text| sees_whole_launch(text.as_bytes()));
        let declaration = |index| program.declaration(api, &object, entry, index);
        let signature = Signature::of(api, &object, device, declaration)?;
        Ok(Self {
            arguments: Mutex::new(Arguments::unset(&signature)),
            signature,
            groups: Groups::of(api, &object, device, divisible)?,
            object,
            _program: program,
            context: context.clone(),
            device,
            name: entry.to_owned(),
        })
    }

    /// Enqueues one call.
    ///
    /// # Safety
    /// As for `Device::submit`.
    pub unsafe fn launch(&self, recorder: &mut Recorder<'_>, launch: &Launch<'_>) -> Result<()> {
        // SAFETY: the same contract. Every argument is set, and our caller vouches that they suit the kernel.
        let sub_buffers = unsafe {
            self.with_ranges(recorder.queue, launch, |kernel, range| {
                recorder.enqueue("clEnqueueNDRangeKernel", |slot| {
                    (self.context.api.clEnqueueNDRangeKernel)(
                        slot.queue,
                        kernel,
                        range.axes,
                        range.offset_or_null(),
                        range.items.as_ptr(),
                        range.group_or_null(),
                        slot.wait_count,
                        slot.waits,
                        slot.event,
                    )
                })
            })
        };
        sub_buffers.map(drop)
    }

    /// Checks a call, and lends the kernel with its arguments for each range. Returns their sub-buffers.
    ///
    /// # Safety
    /// D3 holds.
    #[inline]
    pub unsafe fn with_ranges(
        &self,
        queue: &Queue,
        launch: &Launch<'_>,
        mut take: impl FnMut(Raw, &Range) -> Result<()>,
    ) -> Result<Vec<Object>> {
        let mut lend = || {
            if !Arc::ptr_eq(&queue.context, &self.context) || queue.device != self.device {
                return Err(invalid("it was built for another OpenCL device"));
            }
            self.signature.check(launch)?;
            let mut arguments = lock(&self.arguments);
            // SAFETY: the kernel is locked, the launch has passed the check, and D3 holds.
            let sub_buffers =
                unsafe { arguments.set(&self.context, &self.object, &self.signature, launch) }?;
            for range in self.groups.ranges(launch.dimensions)?.iter().flatten() {
                take(self.object.raw(), range)?;
            }
            Ok(sub_buffers)
        };
        lend().map_err(|fault| Fault::new(fault.kind, format!("kernel `{}`: {fault}", self.name)))
    }
}
