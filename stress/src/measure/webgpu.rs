//! The raw side on wgpu: a device of its own, one bind group for each buffer, and many launches a submission.

use taskweft::Place;
use wgpu::BufferUsages as Usage;

use super::side::{STRIDE, Side, WGSL};
use crate::common::{Failure, Outcome};

/// The launches of a submission. More gain nothing.
const BATCH: usize = 256;

/// A buffer, with the bind group for it.
struct Bound(wgpu::Buffer, wgpu::BindGroup);

pub(super) struct RawWgpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
    pipeline: wgpu::ComputePipeline,
    uniform: wgpu::Buffer,
    scalars: [u32; 2],
    counter: Bound,
    payload: Bound,
    host: Vec<u32>,
    /// Launches on the counter that are not yet submitted.
    gathered: usize,
    download: Option<wgpu::Buffer>,
}

fn buffer(device: &wgpu::Device, words: usize, usage: Usage) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: 4 * words as u64,
        usage: usage | Usage::COPY_DST,
        mapped_at_creation: false,
    })
}

impl RawWgpu {
    pub fn open(place: &Place, words: usize) -> Outcome<Self> {
        let settings = wgpu::InstanceDescriptor {
            flags: wgpu::InstanceFlags::empty(),
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        };
        let instance = wgpu::Instance::new(settings.with_env());
        let is_it = |adapter: &wgpu::Adapter| {
            let (own, info) = (adapter.get_info(), place.info());
            own.name == info.description()
                && (info.driver_version()).starts_with(&format!("{:?}", own.backend))
        };
        let all = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
        let adapter = all.into_iter().find(is_it);
        let adapter = adapter.ok_or_else(|| Failure::wrong("wgpu does not list the adapter"))?;
        let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))
            .map_err(Failure::wrong)?;
        let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(WGSL.into()),
        });
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &module,
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let uniform = buffer(&device, 4, Usage::UNIFORM);
        let [counter, payload] = [2, words].map(|words| {
            let own = buffer(&device, words, Usage::STORAGE | Usage::COPY_SRC);
            let entries =
                [(0, &own), (1, &uniform)].map(|(binding, buffer)| wgpu::BindGroupEntry {
                    binding,
                    resource: buffer.as_entire_binding(),
                });
            let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &pipeline.get_bind_group_layout(0),
                entries: &entries,
            });
            Bound(own, group)
        });
        Ok(Self {
            device,
            queue,
            pipeline,
            uniform,
            scalars: [0; 2],
            counter,
            payload,
            host: (0..words as u32).collect(),
            gathered: 0,
            download: None,
        })
    }

    fn dispatch(&self, Bound(_, group): &Bound, launches: usize) {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, group, &[]);
        (0..launches).for_each(|_| pass.dispatch_workgroups(1, 1, 1));
        drop(pass);
        self.queue.submit([encoder.finish()]);
    }

    fn flush(&mut self) {
        if self.gathered > 0 {
            self.dispatch(&self.counter, self.gathered);
            self.gathered = 0;
        }
    }

    fn set_scalars(&mut self, scalars: [u32; 2]) {
        if self.scalars != scalars {
            self.flush();
            self.scalars = scalars;
            (self.queue).write_buffer(&self.uniform, 0, bytemuck::bytes_of(&scalars));
        }
    }

    /// A copy, which is mapped once the queue is idle.
    fn fetch(&self, Bound(from, _): &Bound) -> wgpu::Buffer {
        let staging = buffer(&self.device, from.size() as usize / 4, Usage::MAP_READ);
        let mut encoder = self.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(from, 0, &staging, 0, from.size());
        self.queue.submit([encoder.finish()]);
        staging.map_async(wgpu::MapMode::Read, .., drop);
        staging
    }
}

fn land(staging: &wgpu::Buffer, words: &mut [u32]) -> Outcome {
    let view = staging.get_mapped_range(..).map_err(Failure::wrong)?;
    bytemuck::cast_slice_mut(words).copy_from_slice(&view);
    Ok(())
}

impl Side for RawWgpu {
    fn launch(&mut self, rounds: u32) -> Outcome {
        self.set_scalars([1, rounds]);
        self.gathered += 1;
        if self.gathered == BATCH {
            self.flush();
        }
        Ok(())
    }

    fn record(&mut self, _: usize) -> Outcome<Result<(), String>> {
        Ok(Err("wgpu cannot submit a command buffer twice".into()))
    }

    fn replay(&mut self) -> Outcome {
        Err(Failure::wrong("nothing was recorded"))
    }

    fn upload(&mut self) -> Outcome {
        self.flush();
        (self.queue).write_buffer(&self.payload.0, 0, bytemuck::cast_slice(&self.host));
        self.queue.submit([]);
        Ok(())
    }

    fn mark(&mut self) -> Outcome {
        self.set_scalars([self.host.len().div_ceil(STRIDE) as u32, 0]);
        self.dispatch(&self.payload, 1);
        Ok(())
    }

    fn download(&mut self) -> Outcome {
        self.download = Some(self.fetch(&self.payload));
        Ok(())
    }

    fn finish(&mut self) -> Outcome {
        self.flush();
        (self.device.poll(wgpu::PollType::wait_indefinitely())).map_err(Failure::wrong)?;
        (self.download.take()).map_or(Ok(()), |staging| land(&staging, &mut self.host))
    }

    fn counter(&mut self) -> Outcome<u32> {
        let (staging, mut words) = (self.fetch(&self.counter), [0; 2]);
        self.finish()?;
        land(&staging, &mut words).map(|()| words[0])
    }

    fn payload(&mut self) -> Outcome<Vec<u32>> {
        Ok(self.host.clone())
    }
}
