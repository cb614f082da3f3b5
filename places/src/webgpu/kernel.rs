//! A compute pipeline, and what its module says of its bindings.

use std::borrow::Cow;
use std::sync::Arc;

use wgpu::naga::valid::{Capabilities, ValidationFlags, Validator};
use wgpu::naga::{AddressSpace, Module};
use wgpu::{BufferBindingType, Features};

use super::context::Context;
use super::gated::Gated;
use super::memory::USAGE;
use crate::command::Program;
use crate::error::{Fault, FaultKind, Result, invalid};
use crate::exit::{self, Call};
use crate::locking::lock;

/// What a kernel may use and a device may lack.
pub(super) const OPTIONAL: [(Features, Capabilities, &str); 5] = [
    (
        Features::SHADER_F16,
        Capabilities::SHADER_FLOAT16,
        "f16 (SHADER_F16)",
    ),
    (
        Features::SHADER_F64,
        Capabilities::FLOAT64,
        "f64 (SHADER_F64)",
    ),
    (
        Features::SHADER_INT64,
        Capabilities::SHADER_INT64,
        "64-bit integers (SHADER_INT64)",
    ),
    (
        Features::SHADER_INT64_ATOMIC_ALL_OPS,
        Capabilities::SHADER_INT64_ATOMIC_ALL_OPS,
        "64-bit atomics (SHADER_INT64_ATOMIC_ALL_OPS)",
    ),
    (
        Features::SHADER_INT64_ATOMIC_MIN_MAX,
        Capabilities::SHADER_INT64_ATOMIC_MIN_MAX,
        "64-bit atomics (SHADER_INT64_ATOMIC_MIN_MAX)",
    ),
];

pub(super) struct Kernel {
    pub id: u64,
    pub name: String,
    pub context: Arc<Context>,
    pub pipeline: Gated<wgpu::ComputePipeline>,
    pub layout: Gated<wgpu::BindGroupLayout>,
    pub group: [u32; 3],
    /// The least bytes of each buffer's binding.
    pub buffers: Vec<usize>,
    /// The bytes of each uniform.
    pub uniforms: Vec<usize>,
    /// Stands for empty data, which cannot be bound.
    pub nothing: Gated<wgpu::Buffer>,
}

impl Program for Kernel {}

impl Drop for Kernel {
    fn drop(&mut self) {
        let _call = Call::start();
        lock(&self.context.groups).forget(self.id);
    }
}

impl Kernel {
    /// See [`Code::Shader`](crate::Code::Shader).
    pub fn new(context: &Arc<Context>, module: &Module) -> Result<Self> {
        let (device, [entry]) = (&context.device, &module.entry_points[..]) else {
            return Err(invalid("the module must have one entry point"));
        };
        check_features(module, device.features())?;
        let mut bound: Vec<_> = (module.global_variables.iter())
            .filter_map(|(_, own)| Some((own.binding.as_ref()?.binding, own)))
            .collect();
        bound.sort_by_key(|(binding, _)| *binding);
        let (mut buffers, mut uniforms, mut entries) = (Vec::new(), Vec::new(), Vec::new());
        let mut element_bytes = 4;
        for (binding, own) in bound {
            let ty = &module.types[own.ty].inner;
            let bytes = ty.size(module.to_ctx()) as usize;
            let is_uniform = own.space == AddressSpace::Uniform;
            if is_uniform {
                &mut uniforms
            } else {
                &mut buffers
            }
            .push(bytes);
            if ty.is_dynamically_sized(&module.types) {
                element_bytes = element_bytes.max(bytes);
            }
            entries.push(wgpu::BindGroupLayoutEntry {
                binding,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty: wgpu::BindingType::Buffer {
                    ty: match is_uniform {
                        true => BufferBindingType::Uniform,
                        false => BufferBindingType::Storage { read_only: false },
                    },
                    has_dynamic_offset: is_uniform,
                    min_binding_size: wgpu::BufferSize::new(bytes as u64),
                },
                count: None,
            });
        }
        let (layout, pipeline) = context.attempt(FaultKind::Compile, || {
            let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
                label: None,
                entries: &entries,
            });
            let all = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                bind_group_layouts: &[Some(&layout)],
                ..Default::default()
            });
            let shader = device.create_shader_module(wgpu::ShaderModuleDescriptor {
                label: None,
                source: wgpu::ShaderSource::Naga(Cow::Owned(module.clone())),
            });
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&all),
                module: &shader,
                entry_point: None,
                compilation_options: Default::default(),
                cache: None,
            });
            (layout, pipeline)
        })?;
        exit::watch();
        Ok(Self {
            id: context.new_id(),
            name: entry.name.clone(),
            context: context.clone(),
            pipeline: Gated::new(pipeline),
            layout: Gated::new(layout),
            group: entry.workgroup_size,
            buffers,
            uniforms,
            nothing: Gated::new(context.buffer(element_bytes, USAGE, false)?),
        })
    }
}

/// A module needs a feature if it is valid with it and not without.
fn check_features(module: &Module, features: Features) -> Result<()> {
    let is_valid = |allowed| {
        let mut validator = Validator::new(ValidationFlags::all(), allowed);
        validator.validate(module).is_ok()
    };
    let mut allowed = Capabilities::all();
    for (_, capability, name) in OPTIONAL.iter().filter(|own| !features.contains(own.0)) {
        if !is_valid(allowed - *capability) && is_valid(allowed) {
            let message = format!("it needs {name}, which the device lacks");
            return Err(Fault::new(FaultKind::Compile, message));
        }
        allowed -= *capability;
    }
    Ok(())
}
