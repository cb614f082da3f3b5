//! A command list as a command buffer. It belongs to one in-order queue, so its steps run in turn, and it is
//! recorded anew for other arguments.

use std::any::Any;
use std::ptr;
use std::sync::Arc;

use super::command_buffer::{CommandBuffer, CommandBuffers, Handle};
use super::program::Kernel;
use super::recorder::Recorder;
use super::status::check;
use crate::command::BoundList;
use crate::error::{FaultKind, Result, invalid};
use crate::graphs::GraphDriver;

/// The command buffers of an operation's queue.
pub(super) struct Graphs<'a, 'r> {
    pub recorder: &'a mut Recorder<'r>,
    pub extension: &'a CommandBuffers,
}

impl GraphDriver for Graphs<'_, '_> {
    type Graph = Arc<CommandBuffer>;

    fn affinity(&self) -> u64 {
        self.recorder.queue.raw().addr() as u64
    }

    fn is_intact(&self, graph: &Self::Graph) -> bool {
        graph.raw().is_some()
    }

    unsafe fn build(
        &mut self,
        list: BoundList<'_>,
        _: Option<Self::Graph>,
    ) -> Result<Option<Self::Graph>> {
        let (queue, calls) = (self.recorder.queue, &self.extension.calls);
        // SAFETY: the queue is alive, and is one of the extension's device.
        let mut handle = unsafe { Handle::create(self.extension, queue.raw()) }?;
        let (raw, mut is_empty) = (handle.raw, true);
        let is_whole = list.each(|program, launch, _| {
            let Some(kernel) = (program as &dyn Any).downcast_ref::<Kernel>() else {
                return Ok(false);
            };
            // SAFETY: the caller's promise. The command takes the arguments that the kernel has now.
            let sub_buffers = unsafe {
                kernel.with_ranges(queue, &launch, |kernel, range| {
                    let status = calls.clCommandNDRangeKernelKHR(
                        raw,
                        ptr::null_mut(),
                        ptr::null(),
                        kernel,
                        range.axes,
                        range.offset_or_null(),
                        range.items.as_ptr(),
                        range.group_or_null(),
                        0,
                        ptr::null(),
                        ptr::null_mut(),
                        ptr::null_mut(),
                    );
                    is_empty = false;
                    check("clCommandNDRangeKernelKHR", status)
                })
            }?;
            handle.sub_buffers.extend(sub_buffers);
            Ok(true)
        })?;
        if !is_whole || is_empty {
            return Ok(None);
        }
        // SAFETY: it is ours, and is being recorded.
        check("clFinalizeCommandBufferKHR", unsafe {
            calls.clFinalizeCommandBufferKHR(raw)
        })?;
        let buffers = list.call.buffers.iter().map(|own| own.buffer.0.addr());
        Ok(Some(queue.context.recorded.add(handle, buffers.collect())))
    }

    unsafe fn launch(&mut self, graph: &Self::Graph) -> Result<Result<()>> {
        let Some(raw) = graph.raw() else {
            return Ok(Err(invalid("a buffer was freed")));
        };
        // A driver may give the times of the last command for those of all.
        self.recorder.start_clock()?;
        // SAFETY: the closure makes one call with the slot, whose queue is the one that it was recorded for.
        let enqueued = unsafe {
            self.recorder.enqueue("clEnqueueCommandBufferKHR", |slot| {
                self.extension.calls.clEnqueueCommandBufferKHR(
                    0,
                    ptr::null_mut(),
                    raw,
                    slot.wait_count,
                    slot.waits,
                    slot.event,
                )
            })
        };
        match enqueued {
            Err(fault) if fault.kind != FaultKind::Invalid => {
                // Some of its commands may be in the queue, and the operation must end behind those.
                self.recorder.lend_queue()?;
                Err(fault)
            }
            enqueued => Ok(enqueued),
        }
    }
}
