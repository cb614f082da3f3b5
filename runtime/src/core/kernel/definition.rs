//! Kernels: one name, and an implementation for each kind of place.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use taskweft_places::Kind;

use super::call::{Call, RustKernel};
use super::resolved::Resolved;
use crate::base::error::{BoxError, Result};
use crate::core::compile::Source;

#[derive(Clone)]
pub(crate) enum Implementation {
    Rust(Arc<RustKernel>),
    Wgsl(Source),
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
            // If there is nothing else, its load says why it does not suit.
            Self::Wgsl(source) | Self::Mlir(source) if source.is_foreign_to(kind) => Some(5),
            Self::Wgsl(_) => Some(3),
            Self::Mlir(_) => matches!(kind, Kind::Cpu | Kind::Cuda | Kind::Hip).then_some(4),
        }
    }
}

/// Code for device tasks, with an implementation for each kind of place that it should run on. Make it
/// once and clone it: each place loads it once, and keeps that code. Equal kernels share one compile.
///
/// A place prefers Rust, then a binary, then its own language, then WGSL, then MLIR. Rust, WGSL and MLIR
/// calls are checked, so [`launch`](crate::DeviceTaskBuilder::launch) takes them. The others need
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
pub struct Kernel(pub(crate) Arc<Definition>);

pub(crate) struct Definition {
    name: Cow<'static, str>,
    pub implementations: Vec<Implementation>,
    /// What a launch needs, for each place that it has run on. A thread that does not find its place here
    /// asks that place, so no order rests on this.
    pub resolved: ArcSwap<Vec<Arc<Resolved>>>,
    mlir_alone: OnceLock<Kernel>,
}

impl Kernel {
    /// A kernel with no implementation yet.
    pub fn new(name: impl Into<Cow<'static, str>>) -> Self {
        Self(Arc::new(Definition {
            name: name.into(),
            implementations: Vec::new(),
            resolved: ArcSwap::default(),
            mlir_alone: OnceLock::new(),
        }))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn label(&self) -> Cow<'static, str> {
        self.0.name.clone()
    }

    /// What a place's tables know one of its implementations by, while they hold a `Weak` to it.
    pub(crate) fn key(&self, implementation: usize) -> (usize, usize) {
        (Arc::as_ptr(&self.0).addr(), implementation)
    }

    /// Places see the result as a new kernel.
    fn with(self, implementation: Implementation) -> Self {
        let earlier = self.0.implementations.iter().cloned();
        Self(Arc::new(Definition {
            name: self.label(),
            implementations: [implementation].into_iter().chain(earlier).collect(),
            resolved: ArcSwap::default(),
            mlir_alone: OnceLock::new(),
        }))
    }

    /// For `cpu` places: a function that does the whole launch on the stream's thread.
    pub fn rust(
        self,
        body: impl Fn(&Call<'_>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.with(Implementation::Rust(Arc::new(body)))
    }

    /// For every place, with the `wgsl` feature: a WGSL entry point. On `cpu` places it needs a C compiler.
    ///
    /// Binding `i` of group 0 is the task's `i`-th buffer. The next binding is a `var<uniform>` struct
    /// whose members are the scalars, in order. Out of bounds, a read gives zero and a write does nothing.
    /// The [option](Source::option) `-DNAME=VALUE` sets an override.
    ///
    /// ```no_run
    /// let scale = taskweft::Kernel::new("scale").wgsl(
    ///     "@group(0) @binding(0) var<storage, read_write> x: array<f32>;
    ///      struct Scalars { factor: f32 }
    ///      @group(0) @binding(1) var<uniform> scalars: Scalars;
    ///
    ///      @compute @workgroup_size(64)
    ///      fn scale(@builtin(global_invocation_id) id: vec3u) { x[id.x] *= scalars.factor; }",
    /// );
    /// let ctx = taskweft::Context::new()?;
    /// let x = ctx.data(vec![1.0f32, 2.0]);
    /// ctx.task(x.write()).on(&ctx.place("cpu:0")?).arg(3.0f32).launch(&scale);
    /// assert_eq!(x.to_vec()?, [3.0, 6.0]);
    /// # Ok::<(), taskweft::Error>(())
    /// ```
    #[cfg_attr(docsrs, doc(cfg(feature = "wgsl")))]
    pub fn wgsl(self, source: impl Into<Source>) -> Self {
        self.with(Implementation::Wgsl(source.into()))
    }

    /// For `cuda`, `hip` and (with the `iree` feature) `cpu` places: an MLIR function, compiled by IREE.
    /// The buffers of a launch are its tensor arguments and then its results, which a
    /// [`call`](crate::DeviceTaskBuilder::call) makes itself.
    #[cfg_attr(docsrs, doc(cfg(feature = "drivers")))]
    pub fn mlir(self, source: impl Into<Source>) -> Self {
        self.with(Implementation::Mlir(source.into()))
    }

    /// For `cuda` places: CUDA C, compiled by NVRTC.
    #[cfg_attr(docsrs, doc(cfg(feature = "drivers")))]
    pub fn cuda(self, source: impl Into<Source>) -> Self {
        self.with(Implementation::Text(Kind::Cuda, source.into()))
    }

    /// For `hip` places: HIP, compiled by hiprtc.
    #[cfg_attr(docsrs, doc(cfg(feature = "drivers")))]
    pub fn hip(self, source: impl Into<Source>) -> Self {
        self.with(Implementation::Text(Kind::Hip, source.into()))
    }

    /// For `opencl` places: OpenCL C, compiled by the driver.
    #[cfg_attr(docsrs, doc(cfg(feature = "drivers")))]
    pub fn opencl(self, source: impl Into<Source>) -> Self {
        self.with(Implementation::Text(Kind::OpenCl, source.into()))
    }

    /// For `cuda` places: ready PTX or a cubin, and the function in it.
    #[cfg_attr(docsrs, doc(cfg(feature = "drivers")))]
    pub fn cuda_binary(self, image: impl AsRef<[u8]>, entry: impl Into<String>) -> Self {
        self.with(Implementation::Binary(
            Kind::Cuda,
            image.as_ref().into(),
            entry.into(),
        ))
    }

    /// For `hip` places: a ready code object, and the function in it.
    #[cfg_attr(docsrs, doc(cfg(feature = "drivers")))]
    pub fn hip_binary(self, image: impl AsRef<[u8]>, entry: impl Into<String>) -> Self {
        self.with(Implementation::Binary(
            Kind::Hip,
            image.as_ref().into(),
            entry.into(),
        ))
    }

    /// The kernel without the implementations that a place would prefer to its MLIR, if it has that.
    pub(crate) fn mlir_alone(&self) -> Option<&Self> {
        let all = &self.0.implementations;
        let mlir = || (all.iter()).filter(|own| matches!(own, Implementation::Mlir(_)));
        let alone = || (mlir().rev().cloned()).fold(Self::new(self.label()), Self::with);
        match mlir().count() {
            0 => None,
            count if count == all.len() => Some(self),
            _ => Some(self.0.mlir_alone.get_or_init(alone)),
        }
    }

    /// The index of the best implementation for a place. Of equals, the one added last.
    pub(crate) fn best(&self, kind: Kind, unchecked: bool) -> Option<usize> {
        let ranks = self
            .0
            .implementations
            .iter()
            .map(|each| each.rank(kind, unchecked));
        ranks
            .enumerate()
            .filter_map(|(index, rank)| Some((rank?, index)))
            .min()
            .map(|(_, index)| index)
    }

    pub(crate) fn runs_on(&self, kind: Kind, unchecked: bool) -> bool {
        self.best(kind, unchecked).is_some()
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name()).finish()
    }
}
