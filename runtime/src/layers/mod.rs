//! What is built on the API: graphs, loops, futures, ndarray, MPI and the exporters.

pub(crate) mod build;
#[cfg(feature = "mpi")]
pub mod distributed;
#[cfg(feature = "tokio")]
pub(crate) mod future;
pub(crate) mod graph;
#[cfg(feature = "ndarray")]
pub(crate) mod ndarray;
pub(crate) mod observe;
pub(crate) mod parallel;
