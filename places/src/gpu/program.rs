//! Loaded kernels, and their launches.

use std::ffi::CString;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use smallvec::SmallVec;

use super::abi::*;
use super::context::{Binding, Context, RawHandle, bound_call};
use super::driver::{Vendor, call, text_in};
use super::grid::Grid;
use super::image::Image;
use super::{invalid, lock};
use crate::command::Program;
use crate::error::{Fault, FaultKind, Result};
use crate::exit;
use crate::launch::Launch;
use crate::scalar::Scalar;

/// A list that needs no allocation for most kernels.
type Arguments<T> = SmallVec<[T; 32]>;

#[derive(Debug)]
struct Module {
    context: Arc<Context>,
    raw: RawHandle,
    /// HIP may read the image for as long as the module is loaded.
    _image: Image,
}

impl Module {
    fn load(context: &Arc<Context>, binding: &Binding<'_>, image: Image) -> Result<Self> {
        let mut raw = ptr::null_mut();
        let mut log = vec![0u8; 16 << 10];
        let mut options = [JIT_ERROR_LOG, JIT_ERROR_LOG_BYTES];
        let mut values = [
            log.as_mut_ptr().cast(),
            ptr::without_provenance_mut(log.len()),
        ];
        let count = match context.driver.vendor {
            Vendor::Cuda => options.len() as c_uint,
            Vendor::Hip => 0,
        };
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        // SAFETY: the image is whole, and the options describe `log`.
        let loaded = unsafe {
            bound_call!(
                binding,
                module_load(&mut raw, image.as_ptr(), count, options, values)
            )
        };
        exit::watch();
        loaded.map_err(|fault| not_loaded("the module did not load", fault, &text_in(&log)))?;
        Ok(Self {
            context: Arc::clone(context),
            raw: RawHandle(raw),
            _image: image,
        })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        if !self.context.may_still_run()
            && let Ok(binding) = self.context.bind_even_if_lost()
        {
            // SAFETY: it is ours, and by D3 none of its launches is pending.
            let _ = unsafe { bound_call!(&binding, module_unload(self.raw.0)) };
        }
    }
}

/// Blames the code for a fault, unless the device is to blame.
fn not_loaded(what: &str, fault: Fault, log: &str) -> Fault {
    match fault.kind {
        FaultKind::Lost | FaultKind::OutOfMemory => fault,
        _ => Fault::new(
            FaultKind::Compile,
            format!("{what}: {fault}\n{log}").trim_end(),
        ),
    }
}

#[derive(Debug)]
pub(super) struct GpuProgram {
    module: Module,
    entry: String,
    function: RawHandle,
    max_threads: usize,
    /// The size of each parameter, where the driver tells (CUDA 12.4 and later).
    parameters: Option<Vec<usize>>,
    /// The dynamic shared memory that a launch may ask for without opting in to more.
    shared_limit: AtomicUsize,
    raising_limit: Mutex<()>,
}

impl GpuProgram {
    pub fn load(context: &Arc<Context>, image: &[u8], entry: &str) -> Result<Self> {
        let name = CString::new(entry)
            .map_err(|_| invalid(format!("the kernel name {entry:?} holds a NUL")))?;
        let binding = context.bind()?;
        let module = Module::load(context, &binding, Image::new(image)?)?;
        let mut function = ptr::null_mut();
        // SAFETY: the pointers are to locals, and the module is loaded.
        unsafe {
            bound_call!(
                &binding,
                function_get(&mut function, module.raw.0, name.as_ptr())
            )
        }
        .map_err(|fault| {
            let what = format!("no kernel `{entry}` could be taken from the module");
            not_loaded(
                &what,
                fault,
                "A C++ kernel needs extern \"C\" to keep its name.",
            )
        })?;
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the pointer is to a local, and the function is loaded.
            unsafe {
                bound_call!(
                    &binding,
                    function_attribute(&mut value, attribute, function)
                )
            }
            .map(|()| value.max(0) as usize)
        };
        Ok(Self {
            entry: entry.to_owned(),
            function: RawHandle(function),
            max_threads: attribute(FUNCTION_MAX_THREADS)?,
            parameters: parameter_sizes(&binding, RawHandle(function)),
            shared_limit: AtomicUsize::new(match context.driver.vendor {
                Vendor::Cuda => attribute(FUNCTION_MAX_SHARED)?,
                Vendor::Hip => usize::MAX,
            }),
            raising_limit: Mutex::default(),
            module,
        })
    }

    /// Checks the arguments' sizes, where the driver has told the parameters'.
    fn check_signature(&self, launch: Launch<'_>) -> Result<()> {
        match &self.parameters {
            Some(expected) if !sizes(launch).eq(expected.iter().copied()) => {
                let given: Vec<usize> = sizes(launch).collect();
                Err(invalid(format!(
                    "its parameters have {expected:?} bytes, but it got {given:?}"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Opts in to more shared memory than CUDA grants by default, if need be.
    fn allow_shared(&self, binding: &Binding<'_>, bytes: usize) -> Result<c_uint> {
        let refused = || {
            invalid(format!(
                "{bytes} bytes of shared memory exceed the device's"
            ))
        };
        let asked = c_int::try_from(bytes).map_err(|_| refused())?;
        let too_low = || self.shared_limit.load(Ordering::Acquire) < bytes;
        if too_low() {
            let _raising = lock(&self.raising_limit);
            if too_low() {
                let function = self.function.0;
                binding.relax();
                // SAFETY: the function is loaded.
                unsafe {
                    bound_call!(
                        binding,
                        function_set_attribute(function, FUNCTION_MAX_SHARED, asked)
                    )
                }
                .map_err(|fault| match fault.kind {
                    FaultKind::Invalid => refused(),
                    _ => fault,
                })?;
                self.shared_limit.store(bytes, Ordering::Release);
            }
        }
        Ok(asked as c_uint)
    }

    /// # Safety
    /// As for `Device::submit`, and the stream is of the bound device.
    pub unsafe fn launch(
        &self,
        binding: &Binding<'_>,
        stream: RawStream,
        launch: Launch<'_>,
    ) -> Result<()> {
        self.with_call(binding, launch, |call| {
            let Grid {
                blocks: [x, y, z],
                block: [width, height, depth],
            } = call.grid;
            let (function, shared) = (call.function, call.shared_bytes);
            let (pointers, extra) = (call.pointers, ptr::null_mut());
            // SAFETY: the caller vouches for the arguments, which the driver copies before it returns.
            unsafe {
                bound_call!(
                    binding,
                    launch(
                        function, x, y, z, width, height, depth, shared, stream, pointers, extra
                    )
                )
            }
        })
    }

    /// Checks a launch and, unless it is empty, lends it as a driver takes it.
    #[inline]
    pub fn with_call(
        &self,
        binding: &Binding<'_>,
        launch: Launch<'_>,
        take: impl FnOnce(KernelCall<'_>) -> Result<()>,
    ) -> Result<()> {
        let lend = || {
            let context = binding.context;
            context.expect_own("a kernel", &self.module.context)?;
            self.check_signature(launch)?;
            let Some(grid) = Grid::plan(launch.dimensions, context.limits, self.max_threads)?
            else {
                return Ok(());
            };
            let shared_bytes = self.allow_shared(binding, launch.dimensions.shared_bytes)?;
            let words = words(launch);
            let mut next = words.as_ptr();
            let mut pointers: Arguments<*mut c_void> = sizes(launch)
                .map(|size| {
                    let first = next;
                    next = next.wrapping_add(size.div_ceil(size_of::<u64>()));
                    first.cast_mut().cast()
                })
                .collect();
            take(KernelCall {
                function: self.function.0,
                grid,
                shared_bytes,
                words: &words,
                pointers: match pointers.is_empty() {
                    true => ptr::null_mut(),
                    false => pointers.as_mut_ptr(),
                },
            })
        };
        lend().map_err(|fault| match fault.kind {
            // The call may be reporting the fault of any earlier kernel.
            FaultKind::Lost => fault,
            kind => Fault::new(kind, format!("kernel `{}`: {fault}", self.entry)),
        })
    }
}

/// A launch that has passed its checks.
pub(super) struct KernelCall<'a> {
    pub function: RawFunction,
    pub grid: Grid,
    pub shared_bytes: c_uint,
    /// The arguments' bytes.
    pub words: &'a [u64],
    /// Where each argument starts among those, for a driver to read.
    pub pointers: *mut *mut c_void,
}

impl Program for GpuProgram {}

/// Each argument's size in bytes.
fn sizes(launch: Launch<'_>) -> impl Iterator<Item = usize> {
    (launch.buffers.iter().map(|_| size_of::<Address>()))
        .chain(Scalar::values(launch.scalars).map(|value| value.rust_type.size))
}

/// The arguments' bytes. Each starts a word.
fn words(launch: Launch<'_>) -> SmallVec<[u64; 64]> {
    (launch.buffers.iter())
        .map(|argument| argument.buffer.0.expose_provenance() as u64)
        .chain(Scalar::values(launch.scalars).flat_map(|value| value.words()))
        .collect()
}

fn parameter_sizes(binding: &Binding<'_>, function: RawHandle) -> Option<Vec<usize>> {
    let (driver, mut sizes) = (binding.context.driver, Vec::new());
    loop {
        let (index, mut offset, mut size) = (sizes.len(), 0, 0);
        // SAFETY: the pointers are to locals. An index past the end is an invalid value.
        match unsafe {
            call!(
                driver,
                function_parameter(function.0, index, &mut offset, &mut size)
            )
        } {
            Ok(()) => sizes.push(size),
            Err(failure) => return (failure.status == INVALID_VALUE).then_some(sizes),
        }
    }
}
