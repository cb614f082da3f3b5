//! Which devices have `cl_khr_command_buffer`, and the command buffers that are alive.

use std::ptr;
use std::sync::{Arc, Mutex, Weak};

use super::api::{Api, Raw};
use super::extension::*;
use super::object::{Object, property, text};
use super::status::check;
use crate::error::Result;
use crate::locking::lock;

const NAME: &str = "cl_khr_command_buffer";

/// One device's extension.
pub(super) struct CommandBuffers {
    pub calls: Calls,
    /// With these a command buffer may be enqueued again before it has run.
    properties: &'static [u64],
}

const fn version(major: u32, minor: u32, patch: u32) -> u32 {
    major << 22 | minor << 12 | patch
}

impl CommandBuffers {
    /// `None` unless the device has a version that is known. The extension was provisional before 1.0.
    ///
    /// # Safety
    /// The device is one of the platform's.
    pub unsafe fn of(api: &Api, platform: Raw, device: Raw) -> Option<Self> {
        // SAFETY: the caller's promise, and each query below is given a place of the size that it names.
        let query = |name, capacity, place, size| unsafe {
            (api.clGetDeviceInfo)(device, name, capacity, place, size)
        };
        let names =
            text(|capacity, place, size| query(CL_DEVICE_EXTENSIONS, capacity, place, size));
        names.split(' ').find(|&name| name == NAME)?;

        let mut size = 0;
        query(
            CL_DEVICE_EXTENSIONS_WITH_VERSION,
            0,
            ptr::null_mut(),
            &mut size,
        );
        let mut words = vec![0u32; size / 4];
        query(
            CL_DEVICE_EXTENSIONS_WITH_VERSION,
            4 * words.len(),
            words.as_mut_ptr().cast(),
            ptr::null_mut(),
        );
        let is_it = |entry: &&[u32]| {
            bytemuck::cast_slice::<u32, u8>(&entry[1..])
                .split(|&byte| byte == 0)
                .next()
                == Some(NAME.as_bytes())
        };
        let found = words
            .chunks_exact(1 + CL_NAME_VERSION_MAX_NAME_SIZE / 4)
            .find(is_it)?[0];

        let properties: &[u64] = if (version(0, 9, 8)..version(2, 0, 0)).contains(&found) {
            &[0]
        } else if (version(0, 9, 5)..version(0, 9, 8)).contains(&found) {
            let name = CL_DEVICE_COMMAND_BUFFER_CAPABILITIES_KHR;
            // SAFETY: the caller's promise, and the property is a `cl_bitfield`.
            let able: u64 = unsafe { property(api.clGetDeviceInfo, device, name) }.ok()?;
            (able & CL_COMMAND_BUFFER_CAPABILITY_SIMULTANEOUS_USE_KHR != 0).then_some(&[
                CL_COMMAND_BUFFER_FLAGS_KHR,
                CL_COMMAND_BUFFER_SIMULTANEOUS_USE_KHR,
                0,
            ])?
        } else {
            return None;
        };
        // SAFETY: the caller's promise, and the loader gives the platform's function or null.
        let calls = unsafe {
            Calls::resolve(|name| {
                (api.clGetExtensionFunctionAddressForPlatform)(platform, name.as_ptr())
            })
        }?;
        Some(Self { calls, properties })
    }
}

/// The driver's command buffer, released on drop.
pub(super) struct Handle {
    pub raw: Raw,
    calls: Calls,
    /// Those that its commands name, which must outlive it.
    pub sub_buffers: Vec<Object>,
}

// SAFETY: the extension's calls may be made on any thread.
unsafe impl Send for Handle {}

impl Handle {
    /// # Safety
    /// The queue is alive, and is one of the extension's device.
    pub unsafe fn create(extension: &CommandBuffers, queue: Raw) -> Result<Self> {
        let (calls, properties, mut status) = (extension.calls, extension.properties.as_ptr(), 0);
        // SAFETY: the caller's promise, and the properties end in zero.
        let raw = unsafe { calls.clCreateCommandBufferKHR(1, &queue, properties, &mut status) };
        check("clCreateCommandBufferKHR", status).map(|()| Self {
            raw,
            calls,
            sub_buffers: Vec::new(),
        })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: `create` gave us this one reference.
        unsafe { self.calls.clReleaseCommandBufferKHR(self.raw) };
    }
}

/// A command buffer. It holds on to its buffers, so it goes when one of those is freed.
pub(super) struct CommandBuffer {
    /// `None` once it has gone.
    handle: Mutex<Option<Handle>>,
    /// Its buffers' addresses, in order.
    buffers: Vec<usize>,
}

impl CommandBuffer {
    pub fn raw(&self) -> Option<Raw> {
        lock(&self.handle).as_ref().map(|handle| handle.raw)
    }
}

/// Those of one context.
#[derive(Default)]
pub(super) struct Recorded(Mutex<Vec<Weak<CommandBuffer>>>);

impl Recorded {
    pub fn add(&self, handle: Handle, mut buffers: Vec<usize>) -> Arc<CommandBuffer> {
        buffers.sort_unstable();
        let handle = Mutex::new(Some(handle));
        let (new, mut all) = (Arc::new(CommandBuffer { handle, buffers }), lock(&self.0));
        all.retain(|own| own.strong_count() > 0);
        all.push(Arc::downgrade(&new));
        new
    }

    /// Releases those that name a buffer which is being freed. By D5 none of them is pending.
    pub fn forget(&self, buffer: Raw) {
        let all = Vec::from_iter(lock(&self.0).iter().filter_map(Weak::upgrade));
        for own in all
            .iter()
            .filter(|own| own.buffers.binary_search(&buffer.addr()).is_ok())
        {
            *lock(&own.handle) = None;
        }
    }
}
