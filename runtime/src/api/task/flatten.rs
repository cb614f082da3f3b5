//! Joins a task that returns a task.

use crate::api::context::Context;
use crate::core::task::{Task, spawn_future};

impl Context {
    /// The outcome of the task that a task returns, with no thread waiting for either. It joins a
    /// recursion whose tasks submit their own children.
    ///
    /// The inner task may take its place in the order later than a task that has the result as an input.
    /// So that task must name no data that the inner one needs after it, or each waits for the other.
    ///
    /// ```
    /// use taskweft::{Context, Task};
    ///
    /// fn fibonacci(ctx: &Context, n: u64) -> Task<u64> {
    ///     if n < 2 {
    ///         return ctx.task(()).run(move |()| n);
    ///     }
    ///     let inner = ctx.clone();
    ///     ctx.flatten(ctx.task(()).run(move |()| {
    ///         let halves = (fibonacci(&inner, n - 1), fibonacci(&inner, n - 2));
    ///         inner.task(halves).run(|(a, b)| a + b)
    ///     }))
    /// }
    /// assert_eq!(fibonacci(&Context::new()?, 10).wait()?, 55);
    /// # Ok::<(), taskweft::Error>(())
    /// ```
    #[track_caller]
    pub fn flatten<R: Send + 'static>(&self, mut outer: Task<Task<R>>) -> Task<R> {
        spawn_future(self.shared(), "flatten", async move {
            let mut inner = std::future::poll_fn(|cx| outer.poll_quietly(cx.waker())).await?;
            std::future::poll_fn(|cx| inner.poll_quietly(cx.waker())).await
        })
    }
}
