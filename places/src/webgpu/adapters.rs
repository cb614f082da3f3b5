//! Finds wgpu's adapters. N counts discrete GPUs first, then integrated ones, and software last.

use std::sync::LazyLock;

use wgpu::{Adapter, AdapterInfo, DeviceType, Features, Limits};

use super::kernel::OPTIONAL;
use crate::device::{DeviceInfo, DriverInfo, Kind};
use crate::error::{Fault, FaultKind, Result};
use crate::host_memory::total_memory;

static ADAPTERS: LazyLock<Vec<Adapter>> = LazyLock::new(|| {
    if wgpu::Instance::enabled_backend_features().is_empty() {
        return Vec::new();
    }
    let settings = wgpu::InstanceDescriptor {
        backends: wgpu::Backends::PRIMARY,
        // By default a debug build would load the validation layers, which print.
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    };
    let instance = wgpu::Instance::new(settings.with_env());
    let mut all = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    all.sort_by_cached_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    all
});

fn adapters() -> Result<&'static [Adapter]> {
    if ADAPTERS.is_empty() {
        let message = "wgpu finds no adapter on Vulkan, Metal or DX12";
        return Err(Fault::new(FaultKind::Missing, message));
    }
    Ok(&ADAPTERS)
}

pub(crate) fn list() -> Result<Vec<DeviceInfo>> {
    let all = adapters()?.iter().enumerate();
    Ok(Vec::from_iter(all.map(|(index, adapter)| {
        describe(index, &adapter.get_info(), &adapter.limits())
    })))
}

pub(super) fn describe(index: usize, adapter: &AdapterInfo, limits: &Limits) -> DeviceInfo {
    let version = format!("{} {}", adapter.driver, adapter.driver_info);
    DeviceInfo {
        kind: Kind::Wgpu,
        index,
        description: adapter.name.clone(),
        // wgpu does not tell. A device with less refuses an allocation, which the engine answers by evicting.
        memory: total_memory(),
        target: "wgpu".into(),
        driver: DriverInfo {
            version: format!("{:?} {}", adapter.backend, version.trim()),
            major: None,
            compiler: None,
        },
        domain: index,
        stages_copies: false,
        concurrency: Some(1),
        offset_alignment: Some(limits.min_storage_buffer_offset_alignment as usize),
    }
}

/// A device with the adapter's highest limits, and all that it has of the features that we use.
pub(super) fn request_device(index: usize) -> Result<(wgpu::Device, wgpu::Queue)> {
    let all = adapters()?;
    let adapter = all.get(index).ok_or_else(|| {
        let message = format!(
            "there is no wgpu:{index}: wgpu lists {} adapter(s)",
            all.len()
        );
        Fault::new(FaultKind::Missing, message)
    })?;
    let wanted = (OPTIONAL.iter()).fold(Features::TIMESTAMP_QUERY, |all, own| all | own.0);
    let request = adapter.request_device(&wgpu::DeviceDescriptor {
        required_features: adapter.features() & wanted,
        required_limits: adapter.limits(),
        ..Default::default()
    });
    pollster::block_on(request)
        .map_err(|why| Fault::new(FaultKind::Failed, format!("wgpu refuses the device: {why}")))
}
