//! The features `tokio` and `ndarray`, through the public API.

mod arrays;
mod futures;
