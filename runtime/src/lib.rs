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
//! | Feature | Adds | Its build needs |
//! |---|---|---|
//! | `drivers` (default) | `cuda`, `hip` and `opencl` places, and the kernel compilers. Their libraries are loaded at run time | |
//! | `iree` | MLIR kernels on `cpu` places | A C compiler, libclang and CMake |
//! | `mpi` | The `distributed` module: one program on many processes | An MPI library and libclang |
//! | `ndarray` | Data from `ndarray`'s arrays, and its views of data | |
//! | `tokio` | Tasks whose bodies are futures | |
//!
//! With `default-features = false` the build is shorter, and host tasks and Rust kernels on `cpu` places
//! work as before. Asking for another place or for a compile gives an error that names `drivers`.

pub mod access;
pub mod compile;
mod context;
mod data;
pub mod device;
#[cfg(feature = "mpi")]
pub mod distributed;
mod error;
#[cfg(feature = "tokio")]
mod future;
mod graph;
mod group;
mod kernel;
#[cfg(all(test, any(loom, shuttle)))]
mod models;
#[cfg(feature = "ndarray")]
mod ndarray;
pub mod observe;
mod parallel;
mod report;
mod scalar;
mod scope;
mod shared;
mod task;
mod threads;
mod throttle;
mod wait;

pub use access::{Access, DeviceAccess, Reduction};
pub use bytemuck::{Pod, Zeroable};
pub use context::{Context, ContextBuilder};
pub use data::{Data, Frozen, Matrix};
pub use device::{DeviceTaskBuilder, Place};
pub use error::{BoxError, Error, ErrorKind, Result, ok};
pub use graph::{Graph, GraphBuilder, RepeatAccess};
pub use group::{Group, GroupBuilder};
pub use kernel::{Call, Kernel, Source};
pub use parallel::{LoopAccess, LoopRange, Spread};
pub use scalar::Scalar;
pub use scope::Scope;
pub use task::{Prepared, Task, TaskBuilder};
pub use throttle::available_memory;
