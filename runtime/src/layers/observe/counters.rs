//! A context's totals.

use crate::api::context::Context;
use crate::base::log::Counters;

impl Context {
    /// The totals so far. They are exact once the work has been waited for.
    ///
    /// ```
    /// # let ctx = taskweft::Context::new()?;
    /// ctx.data(vec![0u8; 100]).prefetch(&ctx.place("cpu:0")?).wait()?;
    /// assert_eq!(ctx.counters().bytes_copied(), 100);
    /// # Ok::<(), taskweft::Error>(())
    /// ```
    pub fn counters(&self) -> Counters {
        let shared = self.shared();
        shared.log.counters(shared.scheduler.admitted())
    }
}
