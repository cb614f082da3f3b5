//! What the examples with kernels share.

use taskweft::{Context, Kernel, Place, Result};

/// The place that the `nth` argument names, or else `cpu:0`.
pub fn place(ctx: &Context, nth: usize) -> Result<Place> {
    ctx.place(std::env::args().nth(nth).as_deref().unwrap_or("cpu:0"))
}

/// The function `name` of an OpenCL C text, as a kernel for OpenCL, CUDA and HIP places.
pub fn kernel(name: &'static str, text: &'static str) -> Kernel {
    let adapted = [include_str!("opencl_names.h"), text].concat();
    Kernel::new(name)
        .opencl(text)
        .cuda(adapted.clone())
        .hip(adapted)
}
