//! The drivers that the places have loaded, for calls of our own. Nothing else here looks behind the public API.

use libloading::Library;
use taskweft::device::Driver;
pub use taskweft_places::opencl::api as opencl;
use taskweft_places::{Kind, gpu};
pub use taskweft_places::{constants, signatures};

/// The CUDA or HIP library, which the loader finds again by the same name.
pub fn gpu_library(driver: Driver) -> Result<Library, String> {
    let kind = match driver {
        Driver::Cuda => Kind::Cuda,
        Driver::Hip => Kind::Hip,
        _ => return Err(format!("a {driver} place has no driver to call")),
    };
    let name = gpu::library(kind).map_err(|fault| fault.message)?;
    // SAFETY: it is the driver, whose initialisers have run.
    unsafe { Library::new(name) }.map_err(|error| error.to_string())
}
