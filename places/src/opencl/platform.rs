//! The platforms and devices present, and the one context that a platform's devices share.

use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::api::*;
use super::command_buffer::{CommandBuffers, Recorded};
use super::object::{Object, property, text};
use super::status::check;
use crate::device::{DeviceInfo, DriverInfo, Kind};
use crate::error::{Fault, FaultKind, Result, invalid};
use crate::locking::lock;

/// A platform or a device. These are not counted, and live as long as the loader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Id(pub Raw);

// SAFETY: the driver's calls on platforms and devices are thread-safe.
unsafe impl Send for Id {}
// SAFETY: as for `Send`.
unsafe impl Sync for Id {}

pub(super) struct Platform {
    api: &'static Api,
    id: Id,
    pub devices: Vec<(Id, DeviceInfo)>,
    context: Mutex<Weak<Context>>,
}

/// The context of one platform. Events and buffers work on all its devices.
pub(super) struct Context {
    pub api: &'static Api,
    object: Object,
    /// The fault after which the context cannot be trusted.
    loss: OnceLock<Fault>,
    /// Counts the buffers released. After one, a `cl_mem` seen before may name another buffer.
    pub buffers_released: AtomicU64,
    /// The devices that have them.
    pub command_buffers: Vec<(Id, CommandBuffers)>,
    pub recorded: Recorded,
}

/// The platforms that have devices. Found once: some drivers' first call is not thread-safe.
pub(super) fn platforms() -> Result<&'static [Platform]> {
    static PLATFORMS: OnceLock<Result<Vec<Platform>>> = OnceLock::new();
    (PLATFORMS.get_or_init(|| discover(Api::get()?)).as_deref()).map_err(Fault::clone)
}

pub(super) fn discover(api: &'static Api) -> Result<Vec<Platform>> {
    let missing = |cause: &str| {
        let message = format!("the OpenCL loader found no driver with a usable device: {cause}");
        Fault::new(FaultKind::Missing, message)
    };
    // SAFETY: `ids` passes a place of the capacity that it names.
    let query = |capacity, place, count| unsafe { (api.clGetPlatformIDs)(capacity, place, count) };
    let found = ids("clGetPlatformIDs", query).map_err(|fault| missing(&fault.message))?;
    let (mut platforms, mut reasons) = (Vec::new(), Vec::new());
    let mut next_index = 0;
    for id in found {
        match Platform::inspect(api, id, next_index) {
            Ok(platform) => {
                next_index += platform.devices.len();
                platforms.push(platform);
            }
            Err(fault) => {
                let name = string(api.clGetPlatformInfo, id, CL_PLATFORM_NAME);
                reasons.push(format!("{name}: {fault}"));
            }
        }
    }
    match (platforms.is_empty(), reasons.is_empty()) {
        (false, _) => Ok(platforms),
        (true, true) => Err(missing("it lists no platform")),
        (true, false) => Err(missing(&reasons.join("; "))),
    }
}

impl Platform {
    fn inspect(api: &'static Api, id: Id, first_index: usize) -> Result<Self> {
        let version = string(api.clGetPlatformInfo, id, CL_PLATFORM_VERSION);
        if version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1") {
            let message = format!("{version} is older than 1.2");
            return Err(Fault::new(FaultKind::Missing, message));
        }
        let platform_name = string(api.clGetPlatformInfo, id, CL_PLATFORM_NAME);
        // Oclgrind has no lock for its compiler, which its kernels use too, nor for its counts.
        let api = match platform_name.as_str() {
            "Oclgrind" => Api::serialised()?,
            _ => api,
        };
        // SAFETY: `ids` passes a place of the capacity that it names.
        let query = |capacity, place, count| unsafe {
            (api.clGetDeviceIDs)(id.0, CL_DEVICE_TYPE_ALL, capacity, place, count)
        };
        let (mut devices, mut first_cpu) = (Vec::new(), None);
        for device in ids("clGetDeviceIDs", query)? {
            // SAFETY: the driver listed the device, and these are the properties' types.
            let (available, memory, align_bits): (u32, u64, u32) = unsafe {
                (
                    property(api.clGetDeviceInfo, device.0, CL_DEVICE_AVAILABLE)?,
                    property(api.clGetDeviceInfo, device.0, CL_DEVICE_GLOBAL_MEM_SIZE)?,
                    property(api.clGetDeviceInfo, device.0, CL_DEVICE_MEM_BASE_ADDR_ALIGN)?,
                )
            };
            if available == 0 {
                continue;
            }
            let index = first_index + devices.len();
            // Only CPUs share their memory. To copy between other devices, a driver may first put all
            // of the source on the target, outside its budget, and by way of the host.
            let domain = match is_cpu(api, device) {
                true => *first_cpu.get_or_insert(index),
                false => index,
            };
            let name = string(api.clGetDeviceInfo, device, CL_DEVICE_NAME);
            let info = DeviceInfo {
                kind: Kind::OpenCl,
                index,
                description: format!("{name} ({platform_name})"),
                memory: usize::try_from(memory).unwrap_or(usize::MAX),
                target: "opencl".to_owned(),
                driver: driver_info(api, device),
                domain,
                stages_copies: false,
                concurrency: None,
                offset_alignment: Some((align_bits as usize / 8).max(1)),
            };
            devices.push((device, info));
        }
        if devices.is_empty() {
            return Err(Fault::new(FaultKind::Missing, "no device is available"));
        }
        Ok(Self {
            api,
            id,
            devices,
            context: Mutex::default(),
        })
    }

    /// The context of the devices that are open, or a new one if there is none or it is lost.
    pub fn context(&self) -> Result<Arc<Context>> {
        let mut shared = lock(&self.context);
        if let Some(context) = shared.upgrade().filter(|context| context.check().is_ok()) {
            return Ok(context);
        }
        let api = self.api;
        let properties = [CL_CONTEXT_PLATFORM, self.id.0 as isize, 0];
        let devices: Vec<Raw> = self.devices.iter().map(|(id, _)| id.0).collect();
        let (count, none) = (devices.len() as u32, ptr::null_mut());
        // SAFETY: the properties end in zero, and the devices are this platform's.
        let object = unsafe {
            Object::create("clCreateContext", api.clReleaseContext, |status| {
                let (properties, devices) = (properties.as_ptr(), devices.as_ptr());
                (api.clCreateContext)(properties, count, devices, none, none, status)
            })
        }?;
        // SAFETY: the devices are this platform's.
        let extension =
            |&(id, _): &(Id, _)| Some((id, unsafe { CommandBuffers::of(api, self.id.0, id.0) }?));
        let context = Arc::new(Context {
            api,
            object,
            loss: OnceLock::new(),
            buffers_released: AtomicU64::new(0),
            command_buffers: self.devices.iter().filter_map(extension).collect(),
            recorded: Recorded::default(),
        });
        *shared = Arc::downgrade(&context);
        Ok(context)
    }
}

impl Context {
    pub fn raw(&self) -> Raw {
        self.object.raw()
    }

    /// Fails if the context is lost.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.loss.get().cloned().map_or(Ok(()), Err)
    }

    /// Makes a loss permanent.
    pub fn note(&self, fault: Fault) -> Fault {
        if fault.kind == FaultKind::Lost {
            self.loss.get_or_init(|| fault.clone());
        }
        fault
    }

    /// Gives the context up. The standard promises nothing about one in which a command failed.
    #[cold]
    pub fn lose(&self, cause: &Fault) {
        let message = format!("the OpenCL context is lost: {cause}");
        self.note(Fault::new(FaultKind::Lost, message));
    }

    /// Fails unless `what`, whose context is `other`, belongs to this one.
    pub fn require_own(&self, what: &str, other: Raw) -> Result<()> {
        if other != self.raw() {
            let message = format!("{what} of another OpenCL context");
            return Err(invalid(message));
        }
        Ok(())
    }
}

fn is_cpu(api: &Api, device: Id) -> bool {
    // SAFETY: the driver listed the device, and the type is a `cl_bitfield`.
    let types: Result<u64> = unsafe { property(api.clGetDeviceInfo, device.0, CL_DEVICE_TYPE) };
    types.is_ok_and(|types| types & (CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU) == CL_DEVICE_TYPE_CPU)
}

/// Whether the driver keeps a core busy while it waits for the device, as those of NVIDIA's and
/// Intel's GPUs do.
pub(super) fn spins_while_waiting(api: &Api, device: Id) -> bool {
    const NVIDIA: u32 = 0x10DE;
    const INTEL: u32 = 0x8086;
    // SAFETY: the driver listed the device, and the vendor is a `cl_uint`.
    let vendor = unsafe { property(api.clGetDeviceInfo, device.0, CL_DEVICE_VENDOR_ID) };
    matches!(vendor, Ok(NVIDIA | INTEL)) && !is_cpu(api, device)
}

/// The list from a query that takes a capacity, a place and a place for the count.
fn ids(call: &str, query: impl Fn(u32, *mut Raw, *mut u32) -> i32) -> Result<Vec<Id>> {
    let mut count = 0;
    check(call, query(0, ptr::null_mut(), &mut count))?;
    let mut found = vec![ptr::null_mut(); count as usize];
    if count > 0 {
        check(call, query(count, found.as_mut_ptr(), ptr::null_mut()))?;
    }
    Ok(found.into_iter().map(Id).collect())
}

fn string(call: InfoCall, id: Id, name: u32) -> String {
    // SAFETY: callers pair an id with the call for its type, and `text` passes a place that fits.
    text(|capacity, place, size| unsafe { call(id.0, name, capacity, place, size) })
}

fn driver_info(api: &Api, device: Id) -> DriverInfo {
    let ask = |name| string(api.clGetDeviceInfo, device, name);
    // SAFETY: the driver listed the device, and the property is a `cl_bool`.
    let compiles = unsafe { property(api.clGetDeviceInfo, device.0, CL_DEVICE_COMPILER_AVAILABLE) };
    DriverInfo {
        version: format!("{} ({})", ask(CL_DRIVER_VERSION), ask(CL_DEVICE_VERSION)),
        major: None,
        compiler: (!matches!(compiles, Ok(0u32))).then(|| ask(CL_DEVICE_OPENCL_C_VERSION)),
    }
}
