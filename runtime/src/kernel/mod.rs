//! Kernels: one name, and an implementation for each kind of place.

mod call;
mod load;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

pub use call::Call;
pub(crate) use load::{Compiles, Loaded, Loading, Programs};
use taskweft_places::Kind;

use crate::BoxError;
use crate::device::Port;

pub(crate) type RustKernel = dyn Fn(&Call<'_>) -> Result<(), BoxError> + Send + Sync;

/// Text for a compiler, with its settings. A string converts to one.
///
/// ```
/// let source = taskweft::Source::new("__kernel void fill() {}").entry("fill").option("-DN=4");
/// let kernel = taskweft::Kernel::new("prepare").opencl(source);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Source {
    pub(crate) text: Cow<'static, str>,
    pub(crate) entry: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) options: Vec<String>,
    pub(crate) tuning_spec: Option<String>,
}

impl Source {
    /// The source's text.
    pub fn new(text: impl Into<Cow<'static, str>>) -> Self {
        Self {
            text: text.into(),
            entry: None,
            name: None,
            options: Vec::new(),
            tuning_spec: None,
        }
    }

    /// The function to call. The default is the kernel's name. In CUDA C and HIP it is `extern "C"`.
    pub fn entry(mut self, function: impl Into<String>) -> Self {
        self.entry = Some(function.into());
        self
    }

    /// What diagnostics call the source, such as its file name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Adds a flag for the compiler.
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// The text of an IREE tuning spec, for this compile alone.
    pub fn tuning_spec(mut self, spec: impl Into<String>) -> Self {
        self.tuning_spec = Some(spec.into());
        self
    }
}

impl From<&'static str> for Source {
    fn from(text: &'static str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Source {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}

#[derive(Clone)]
enum Implementation {
    Rust(Arc<RustKernel>),
    Mlir(Source),
    /// CUDA C, HIP or OpenCL C.
    Text(Kind, Source),
    Binary(Kind, Arc<[u8]>, String),
}

impl Implementation {
    /// Lower is preferred. `None` if it cannot run there, or not without the caller's word.
    fn rank(&self, kind: Kind, unchecked: bool) -> Option<u8> {
        match self {
            Self::Rust(_) => (kind == Kind::Cpu).then_some(0),
            Self::Binary(own, ..) => (unchecked && *own == kind).then_some(1),
            Self::Text(own, _) => (unchecked && *own == kind).then_some(2),
            Self::Mlir(_) => (kind != Kind::OpenCl).then_some(3),
        }
    }
}

/// Code for device tasks, with an implementation for each kind of place that it should run on. Make it
/// once and clone it: each place compiles and loads it once.
///
/// A place prefers Rust, then a binary, then its own language, then MLIR. Rust and MLIR calls are
/// checked, so [`launch`](crate::DeviceTaskBuilder::launch) takes them. The others need
/// [`launch_unchecked`](crate::DeviceTaskBuilder::launch_unchecked).
///
/// ```
/// let double = taskweft::Kernel::new("twice")
///     .rust(|call| {
///         call.write::<u32>(0)?.iter_mut().for_each(|x| *x *= 2);
///         Ok(())
///     })
///     .opencl("__kernel void twice(__global uint* x, ulong n) { size_t i = get_global_id(0); if (i < n) x[i] *= 2; }");
///
/// let ctx = taskweft::Context::new()?;
/// let x = ctx.data(vec![1u32, 2]);
/// // SAFETY: both implementations take one buffer and its length.
/// unsafe { ctx.task(x.write()).on(&ctx.place("cpu:0")?).arg(2u64).launch_unchecked(&double) };
/// assert_eq!(x.to_vec()?, [2, 4]);
/// # Ok::<(), taskweft::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Kernel(Arc<Definition>);

#[derive(Clone)]
struct Definition {
    name: Cow<'static, str>,
    implementations: Vec<Implementation>,
}

impl Kernel {
    /// A kernel with no implementation yet.
    pub fn new(name: impl Into<Cow<'static, str>>) -> Self {
        Self(Arc::new(Definition {
            name: name.into(),
            implementations: Vec::new(),
        }))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn label(&self) -> Cow<'static, str> {
        self.0.name.clone()
    }

    fn with(mut self, implementation: Implementation) -> Self {
        // This moves a definition that a place has loaded, so the place sees a new kernel.
        Arc::make_mut(&mut self.0)
            .implementations
            .insert(0, implementation);
        self
    }

    /// For `cpu` places: a function that does the whole launch on the stream's thread.
    pub fn rust(
        self,
        body: impl Fn(&Call<'_>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.with(Implementation::Rust(Arc::new(body)))
    }

    /// For `cuda`, `hip` and (with the `iree` feature) `cpu` places: an MLIR function, compiled by IREE.
    /// Its buffers are its tensor arguments and then its results.
    pub fn mlir(self, source: impl Into<Source>) -> Self {
        self.with(Implementation::Mlir(source.into()))
    }

    /// For `cuda` places: CUDA C, compiled by NVRTC.
    pub fn cuda(self, source: impl Into<Source>) -> Self {
        self.with(Implementation::Text(Kind::Cuda, source.into()))
    }

    /// For `hip` places: HIP, compiled by hiprtc.
    pub fn hip(self, source: impl Into<Source>) -> Self {
        self.with(Implementation::Text(Kind::Hip, source.into()))
    }

    /// For `opencl` places: OpenCL C, compiled by the driver.
    pub fn opencl(self, source: impl Into<Source>) -> Self {
        self.with(Implementation::Text(Kind::OpenCl, source.into()))
    }

    /// For `cuda` places: ready PTX or a cubin, and the function in it.
    pub fn cuda_binary(self, image: impl AsRef<[u8]>, entry: impl Into<String>) -> Self {
        self.with(Implementation::Binary(
            Kind::Cuda,
            image.as_ref().into(),
            entry.into(),
        ))
    }

    /// For `hip` places: a ready code object, and the function in it.
    pub fn hip_binary(self, image: impl AsRef<[u8]>, entry: impl Into<String>) -> Self {
        self.with(Implementation::Binary(
            Kind::Hip,
            image.as_ref().into(),
            entry.into(),
        ))
    }

    /// The index of the best implementation for a place. Of equals, the one added last.
    fn best(&self, port: &Port, unchecked: bool) -> Option<usize> {
        let ranks = self
            .0
            .implementations
            .iter()
            .map(|each| each.rank(port.info.device.kind, unchecked));
        ranks
            .enumerate()
            .filter_map(|(index, rank)| Some((rank?, index)))
            .min()
            .map(|(_, index)| index)
    }

    pub(crate) fn runs_on(&self, port: &Port, unchecked: bool) -> bool {
        self.best(port, unchecked).is_some()
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name()).finish()
    }
}
