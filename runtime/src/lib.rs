//! A concurrent task-graph runtime.
//!
//! Any number of threads submit tasks to one [`Context`] and name the [`Data`] that each task reads
//! and writes. The runtime infers the order, moves the data, and runs the tasks on CPU workers and on
//! the streams of a [`Place`]. The results are those of running the tasks one by one, in the order of
//! their submission.
//!
//! ```
//! use taskweft::{Context, Data};
//!
//! let ctx = Context::new()?;
//! let x: Data<[f32]> = ctx.data(vec![1.0; 1024]);
//! let y = ctx.data(vec![2.0f32; 1024]);
//!
//! ctx.task((x.read(), y.write())).name("axpy").run(|(x, y)| {
//!     for (y, x) in y.iter_mut().zip(x) {
//!         *y += 2.0 * x;
//!     }
//! });
//! let sum = ctx.task(y.read()).run(|y| y.iter().sum::<f32>());
//! assert_eq!(sum.wait()?, 4096.0);
//! # Ok::<(), taskweft::Error>(())
//! ```
//!
//! # Features
//!
//! | Feature | Adds | Needs |
//! |---|---|---|
//! | `drivers` (default) | CUDA, HIP and OpenCL places, and the kernel [compilers](compile) | |
//! | `wgsl` (default) | [Kernels in WGSL](Kernel::wgsl), for every place | to run them on `cpu` places, a C compiler |
//! | `wgpu` | `wgpu` places, on Vulkan, Metal and DX12 | |
//! | `tokio` | `TaskBuilder::run_async` and its like: tasks whose bodies are futures | |
//! | `ndarray` | `Context::data_from_array` and its like: data from arrays, and views | |
//! | `iree` | [MLIR kernels](Kernel::mlir) on `cpu` places | a C compiler, libclang, CMake 3.26 |
//! | `mpi` | `distributed`: one program on many processes | an MPI library, libclang |
//!
//! The items of `tokio`, `ndarray` and `mpi` exist only with their feature. The others always exist, and give an error that
//! names a feature which they lack. With `default-features = false` the build is shorter, and host tasks and Rust kernels on
//! `cpu` places still work.

#![cfg_attr(docsrs, feature(doc_cfg))]

mod api;
mod base;
mod core;
mod layers;
#[cfg(all(test, any(loom, shuttle)))]
mod models;

pub use bytemuck::{Pod, Zeroable};

pub use crate::api::access::Reduction;
pub use crate::api::context::{Context, ContextBuilder};
pub use crate::api::data::{Data, Frozen, Matrix, Volume};
pub use crate::api::device::{DeviceTaskBuilder, Parameter, Place};
pub use crate::api::group::{Group, GroupBuilder};
pub use crate::api::join::join;
pub use crate::api::scope::Scope;
pub use crate::api::task::{Prepared, TaskBuilder};
pub use crate::api::workers::worker_index;
pub use crate::base::error::{BoxError, Error, ErrorKind, Result, ok};
pub use crate::base::scalar::Scalar;
pub use crate::base::throttle::available_memory;
pub use crate::core::access::{Access, DeviceAccess};
pub use crate::core::compile::Source;
pub use crate::core::kernel::{Call, Kernel};
pub use crate::core::task::Task;
#[cfg(feature = "mpi")]
pub use crate::layers::distributed;
pub use crate::layers::graph::{Bindings, Graph, GraphBuilder, RepeatAccess};
pub use crate::layers::parallel::{LoopAccess, LoopRange, Spread};

pub mod access {
    //! How a task uses its data.
    //!
    //! | Access | The body gets | Runs beside |
    //! |---|---|---|
    //! | [`Data::read`](crate::Data::read) | `&T` | other readers |
    //! | [`Data::write`](crate::Data::write) | `&mut T` | nothing |
    //! | [`Data::overwrite`](crate::Data::overwrite) | `&mut T`, with unspecified contents | nothing |
    //! | [`Data::commute`](crate::Data::commute) | `&mut T` | nothing, but in any order with other commuters |
    //! | `Data::reduce` | `&mut T`, an accumulator | others with the same [`Reduction`] |
    //! | [`Frozen::read`](crate::Frozen::read) | `&T` | anything |
    //! | [`Read::halo`] | `&T`. A block of a loop over places gets only its share | other readers |
    //! | [`Untyped`] | `()`. It is for kernels | what the access that it was made from does |
    //! | a [`Task<R>`](crate::Task) | its result, `R` | |
    //! | a tuple, array or `Vec` of these | a tuple, array or [`List`] | |

    pub use crate::api::access::{
        FrozenRead, Halo, IntoIter, List, Read, Reduce, Reduction, Untyped, Write,
    };
    pub use crate::core::access::{Access, DeviceAccess};
    #[cfg(feature = "ndarray")]
    pub use crate::layers::ndarray::AsArray;
}

#[cfg_attr(docsrs, doc(cfg(feature = "drivers")))]
pub mod compile {
    //! How kernels are compiled: finding compilers, isolating them, and the disk cache.
    //!
    //! A context compiles its [`Kernel`](crate::Kernel)s by itself. Use a [`Compiler`] to change how, or to
    //! compile ahead of time with no device.

    pub use crate::core::compile::{CompileError, Compiled, Compiler, CompilerInfo, Language};
}

pub mod device {
    //! Places: devices that run kernels on in-order streams.
    //!
    //! ```
    //! use taskweft::{Context, Kernel};
    //!
    //! let ctx = Context::new()?;
    //! let place = ctx.place("cpu:0")?;
    //! let scale = Kernel::new("scale").rust(|call| {
    //!     let factor: f32 = call.scalar(0)?;
    //!     call.write::<f32>(0)?.iter_mut().for_each(|x| *x *= factor);
    //!     Ok(())
    //! });
    //!
    //! let x = ctx.data(vec![1.0f32, 2.0]);
    //! ctx.task(x.write()).on(&place).arg(3.0f32).launch(&scale);
    //! assert_eq!(x.to_vec()?, [3.0, 6.0]);
    //! # Ok::<(), taskweft::Error>(())
    //! ```

    pub use crate::api::device::{
        DeviceTaskBuilder, DriverCall, Extent, Fault, Place, PlaceBuilder, RawLaunch, Simulation,
        Survey, survey,
    };
    pub use crate::base::log::{Operation, OperationKind, Trace};
    pub use crate::core::costs::{Bandwidth, CostModel, KernelTime};
    pub use crate::core::place::{Driver, PlaceInfo};
}

#[cfg_attr(docsrs, doc(cfg(feature = "drivers")))]
pub mod mlir {
    //! What [MLIR functions](crate::Kernel::mlir) have beside other kernels.

    pub use crate::api::device::Tensor;
    pub use crate::core::compile::{ParameterArchive, Signature, Value};
}

pub mod observe {
    //! Shows what ran: counters, the inferred graph, a timeline, the critical path, and what is pending.
    //!
    //! [Counters](crate::Context::counters) are always on. The rest needs a context that
    //! [records](crate::ContextBuilder::record), which these variables switch on with no change to the
    //! program:
    //!
    //! | Variable | Effect |
    //! |---|---|
    //! | `TASKWEFT_TRACE=FILE` | [`ContextBuilder::trace_file`](crate::ContextBuilder::trace_file) |
    //! | `TASKWEFT_DOT=FILE` | [`ContextBuilder::dot_file`](crate::ContextBuilder::dot_file) |
    //! | `TASKWEFT_RECORD=TASKS` | [`ContextBuilder::record`](crate::ContextBuilder::record) |
    //!
    //! ```
    //! let ctx = taskweft::Context::builder().record(1000).build()?;
    //! let x = ctx.value(1).named("x");
    //! ctx.task(x.write()).name("double").run(|x| *x *= 2);
    //! ctx.task(x.read()).name("check").run(|x| assert_eq!(*x, 2));
    //! ctx.wait_all()?;
    //!
    //! let path = ctx.recording()?.critical_path();
    //! let names: Vec<_> = path.steps().iter().filter_map(|step| step.task_name()).collect();
    //! assert_eq!(names, ["double", "check"]);
    //! # Ok::<(), taskweft::Error>(())
    //! ```
    //!
    //! A host body or a Rust kernel runs inside the `tracing` span in which its task was submitted.

    pub use crate::base::log::Counters;
    pub use crate::layers::observe::{CriticalPath, Recording, Step};
}
