//! Gathers a batch's steps, each checked before wgpu sees it: one invalid command would discard them all.

use std::sync::Arc;

use smallvec::SmallVec;
use wgpu::BufferUsages;

use super::context::Context;
use super::groups::Bound;
use super::kernel::Kernel;
use super::memory::Memory;
use crate::error::{FaultKind, Result, invalid};
use crate::launch::Launch;
use crate::locking::lock;
use crate::scalar::Scalar;

const FIRST_UNIFORM_BYTES: usize = 64 << 10;
const UNIFORM: BufferUsages = BufferUsages::UNIFORM.union(BufferUsages::COPY_DST);

pub(super) enum Step {
    Dispatch {
        bound: Arc<Bound>,
        /// Of its scalars, in the uniform buffer.
        offset: u32,
        groups: [u32; 3],
    },
    Copy {
        from: (wgpu::Buffer, u64),
        to: (wgpu::Buffer, u64),
        bytes: u64,
    },
}

/// Part of a buffer: its offset and its bytes.
pub(super) type Window<'a> = (&'a wgpu::Buffer, usize, usize);

pub(super) struct Recorder {
    pub context: Arc<Context>,
    pub steps: Vec<Step>,
    /// Each batch fills it from the start, which the queue orders behind the batch before.
    uniform: wgpu::Buffer,
    /// This batch's contents of it, and where the last launch's part starts.
    scalars: (Vec<u8>, usize),
    /// What it holds once the queue has come so far.
    written: Vec<u8>,
}

impl Recorder {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        Ok(Self {
            context: context.clone(),
            steps: Vec::new(),
            uniform: context.buffer(FIRST_UNIFORM_BYTES, UNIFORM, false)?,
            scalars: (Vec::new(), 0),
            written: Vec::new(),
        })
    }

    /// # Safety
    /// D3 holds.
    pub unsafe fn launch(&mut self, kernel: &Kernel, launch: Launch<'_>) -> Result<()> {
        if !Arc::ptr_eq(&kernel.context, &self.context) {
            return Err(invalid("it was built for another wgpu device"));
        }
        if launch.dimensions.items.contains(&0) {
            return Ok(());
        }
        let groups = self.grid(kernel, launch.dimensions.items)?;
        let offset = self.add_scalars(kernel, launch.scalars)?;
        let mut key = SmallVec::<[[u64; 3]; 11]>::from_slice(&[[kernel.id, 0, 0]]);
        let mut windows = SmallVec::<[Window<'_>; 10]>::new();
        for given in launch.buffers {
            // SAFETY: the caller's promise, and only empty data has no buffer.
            let memory = (given.bytes > 0).then(|| unsafe { Memory::of(given.buffer) });
            let (id, window) = match memory {
                Some(own) => (own.id, (&*own.buffer, given.offset, given.bytes)),
                None => (0, (&*kernel.nothing, 0, 0)),
            };
            key.push([id, window.1 as u64, window.2 as u64]);
            windows.push(window);
        }
        let kept = lock(&self.context.groups).get(&key);
        let bound = match kept {
            Some(bound) => bound,
            None => {
                let bound = self.bind(kernel, &windows)?;
                lock(&self.context.groups).keep(&key, bound.clone());
                bound
            }
        };
        self.steps.push(Step::Dispatch {
            bound,
            offset,
            groups,
        });
        Ok(())
    }

    /// A launch whose bind group is not kept.
    pub fn launch_once(
        &mut self,
        kernel: &Kernel,
        windows: &[Window<'_>],
        scalars: &[Scalar],
        items: usize,
    ) -> Result<()> {
        let step = Step::Dispatch {
            groups: self.grid(kernel, [items, 1, 1])?,
            offset: self.add_scalars(kernel, scalars)?,
            bound: self.bind(kernel, windows)?,
        };
        self.steps.push(step);
        Ok(())
    }

    fn grid(&self, kernel: &Kernel, items: [usize; 3]) -> Result<[u32; 3]> {
        let most = self.context.limits.max_compute_workgroups_per_dimension;
        let groups = [0, 1, 2].map(|axis| items[axis].div_ceil(kernel.group[axis] as usize));
        if groups.iter().any(|&count| count > most as usize) {
            return Err(invalid(format!(
                "it has {groups:?} groups, but the device's limit `max_compute_workgroups_per_dimension` is {most}"
            )));
        }
        Ok(groups.map(|count| count as u32))
    }

    /// The room that a uniform of this size takes.
    fn room(&self, bytes: usize) -> usize {
        bytes.next_multiple_of(self.context.limits.min_uniform_buffer_offset_alignment as usize)
    }

    /// Returns their offset. This may replace the uniform buffer, so it comes before the bind group.
    fn add_scalars(&mut self, kernel: &Kernel, scalars: &[Scalar]) -> Result<u32> {
        let needed: usize = kernel.uniforms.iter().map(|&bytes| self.room(bytes)).sum();
        let capacity = self.uniform.size() as usize;
        if self.scalars.0.len() + needed > capacity {
            let larger = self.context.buffer(2 * capacity + needed, UNIFORM, false)?;
            (self.context.clone()).attempt(FaultKind::Failed, || self.write_scalars())?;
            (self.uniform, self.scalars, self.written) = (larger, (Vec::new(), 0), Vec::new());
            lock(&self.context.groups).clear();
        }
        let (start, mut words) = (self.scalars.0.len(), scalars.iter());
        for &bytes in &kernel.uniforms {
            let end = self.scalars.0.len() + self.room(bytes);
            for word in words.by_ref().take(bytes.div_ceil(size_of::<u64>())) {
                self.scalars.0.extend_from_slice(&word.bits().to_ne_bytes());
            }
            self.scalars.0.resize(end, 0);
        }
        let (all, last) = &mut self.scalars;
        if all[*last..start] == all[start..] {
            all.truncate(start);
        } else if needed > 0 {
            *last = start;
        }
        Ok(*last as u32)
    }

    fn bind(&self, kernel: &Kernel, windows: &[Window<'_>]) -> Result<Arc<Bound>> {
        let most = self.context.limits.max_storage_buffer_binding_size;
        let mut all = Vec::new();
        for (&(buffer, offset, bytes), &least) in windows.iter().zip(&kernel.buffers) {
            if bytes as u64 > most {
                return Err(invalid(format!(
                    "a buffer has {bytes} bytes, but the device's limit `max_storage_buffer_binding_size` is {most}"
                )));
            }
            all.push((buffer, offset, bytes.max(least).next_multiple_of(4)));
        }
        let mut offset = 0;
        for &bytes in &kernel.uniforms {
            all.push((&self.uniform, offset, self.room(bytes)));
            offset += self.room(bytes);
        }
        let entry = |(binding, (buffer, offset, bytes))| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                buffer,
                offset: offset as u64,
                size: wgpu::BufferSize::new(bytes as u64),
            }),
        };
        let description = wgpu::BindGroupDescriptor {
            label: None,
            layout: &kernel.layout,
            entries: &Vec::from_iter((0..).zip(all).map(entry)),
        };
        let create = || self.context.device.create_bind_group(&description);
        Ok(Arc::new(Bound {
            pipeline: kernel.pipeline.clone(),
            group: self.context.attempt(FaultKind::Invalid, create)?,
            uniforms: kernel.uniforms.len(),
        }))
    }

    /// Has the queue write the scalars ahead of its next submission. It needs an error scope.
    pub fn write_scalars(&mut self) {
        let (scalars, _) = &self.scalars;
        if !self.written.starts_with(scalars) {
            self.context.queue.write_buffer(&self.uniform, 0, scalars);
            self.written.clone_from(scalars);
        }
    }

    /// After a failed submission, which the scalars may not have gone with.
    pub fn doubt_scalars(&mut self) {
        self.written.clear();
    }

    /// Ends a batch.
    pub fn clear(&mut self) {
        self.steps.clear();
        self.scalars.0.clear();
        self.scalars.1 = 0;
    }
}
