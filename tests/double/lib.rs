//! A strict stand-in for the CUDA and HIP driver libraries, for tests alone.
//!
//! It has two devices of each kind. Their streams are threads that dawdle at random, so a missing
//! wait gives a wrong result. A violation of a driver's rules ends the process with status 86 and a
//! line on stderr. It also stands in for NVRTC and hiprtc, so that `text` can run a kernel's own
//! text. `ptx` runs IREE's kernels for CUDA. `docs/drivers.md` lists the checks and the settings.
//!
//! It shares no code or constant with the back end, and needs nothing but `std`.

#![allow(unexpected_cfgs)] // `old_drivers`, which only a build by plain rustc sets.
#![cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    allow(dead_code)
)]

mod blas;
mod callback;
mod clock;
mod devices;
mod exports;
mod faults;
mod graphs;
mod host_kernel;
mod image;
mod kernels;
mod memory;
mod modules;
mod ptx;
mod races;
mod settings;
mod state;
mod streams;
#[cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    path = "text/left_out.rs"
)]
mod text;
mod timing;
mod versions;
mod worker;
