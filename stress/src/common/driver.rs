//! A place's driver, for calls of our own.

use std::env;
use std::ffi::OsString;

use libloading::Library;
use taskweft::device::Driver;

/// The library that an open place has loaded, which the loader finds again by the same name.
pub fn driver_library(driver: Driver) -> Result<Library, String> {
    let named = match driver {
        Driver::Cuda => env::var_os("TASKWEFT_CUDA_LIBRARY"),
        Driver::Hip => env::var_os("TASKWEFT_HIP_LIBRARY"),
        _ => None,
    };
    let usual: &[&str] = match (driver, env::consts::OS) {
        (Driver::Cuda, "windows") => &["nvcuda.dll"],
        (Driver::Cuda, _) => &["libcuda.so.1"],
        (Driver::Hip, "windows") => &["amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"],
        (Driver::Hip, _) => &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"],
        (Driver::OpenCl, "windows") => &["OpenCL.dll"],
        (Driver::OpenCl, "macos") => &["/System/Library/Frameworks/OpenCL.framework/OpenCL"],
        (Driver::OpenCl, _) => &["libOpenCL.so.1"],
        _ => return Err(format!("a {driver} place has no driver to call")),
    };
    let named = named.filter(|path| !path.is_empty());
    let mut names = named.into_iter().chain(usual.iter().map(OsString::from));
    // SAFETY: it is the driver, whose initialisers have run.
    let found = names.find_map(|name| unsafe { Library::new(name) }.ok());
    found.ok_or_else(|| format!("the driver is none of {usual:?}"))
}
