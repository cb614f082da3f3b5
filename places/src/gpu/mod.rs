//! `cuda:N` and `hip:N`: one back end over a table of driver calls that is loaded at run time.
//!
//! `docs/drivers.md` lists the drivers' rules and how each is kept.

pub mod abi;
mod context;
mod copy;
mod device;
mod driver;
mod encoder;
mod event;
mod graph;
mod grid;
mod image;
mod memory;
mod peer;
mod piece;
mod pinned;
mod probe;
mod program;
mod reads;
mod registration;
mod reserve;
mod staging;
mod stream;
mod timeline;
mod timing;

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use self::device::GpuDevice;
use self::driver::{Driver, Vendor};
use self::probe::Probe;
use crate::device::{Device, DeviceInfo, Kind};
use crate::error::{Fault, FaultKind, Result, invalid};
use crate::exit;
use crate::locking::lock;

/// Opens a `cuda` or `hip` device.
pub fn open(kind: Kind, index: usize) -> Result<Arc<dyn Device>> {
    let probes = probe(kind)?;
    let Some(&probe) = probes.get(index) else {
        let (prefix, count) = (kind.prefix(), probes.len());
        let library = probes[0].driver.library.display();
        let message = format!("there is no {prefix}:{index}: {library} lists {count} device(s)");
        return Err(Fault::new(FaultKind::Missing, message));
    };
    let device = GpuDevice::open(probe)?;
    exit::watch();
    Ok(Arc::new(device))
}

/// The `cuda` or `hip` devices. If there is none, a `Missing` fault says what was looked for.
pub fn list(kind: Kind) -> Result<Vec<DeviceInfo>> {
    probe(kind)?.iter().map(Probe::info).collect()
}

/// The name by which the `cuda` or `hip` driver is loaded, for a caller's own calls.
pub fn library(kind: Kind) -> Result<&'static OsStr> {
    Ok(&probe(kind)?[0].driver.library)
}

/// Whether asking for a `hip` device is more than a try: the kernel has AMD's driver, or the user has
/// named a library.
pub(crate) fn hip_is_expected() -> bool {
    Vendor::Hip.is_named()
        || ["/dev/kfd", "/dev/dxg"]
            .iter()
            .any(|node| Path::new(node).exists())
}

/// Whether HIP would load another C++ library than the system's.
pub(crate) fn hip_brings_cpp_library() -> bool {
    Vendor::Hip.brings_cpp_library()
}

fn probe(kind: Kind) -> Result<Vec<Probe>> {
    let vendor = match kind {
        Kind::Cuda => Vendor::Cuda,
        Kind::Hip => Vendor::Hip,
        _ => return Err(invalid(format!("{} is not a GPU driver", kind.prefix()))),
    };
    if size_of::<abi::Address>() != size_of::<u64>() {
        let message = format!("{} needs a 64-bit program", kind.prefix());
        return Err(Fault::new(FaultKind::Missing, message));
    }
    Probe::all(Driver::load(vendor)?)
}

/// Makes a refused call once more, unless the device is lost.
fn twice<T>(mut call: impl FnMut() -> Result<T>) -> Result<T> {
    call().or_else(|fault| match fault.kind {
        FaultKind::Lost => Err(fault),
        _ => call(),
    })
}
