//! Builds a context. That is done here because it attaches the exporters, which the API does not know.

use crate::api::context::{Context, ContextBuilder, RecordSettings};
use crate::base::error::Result;

impl ContextBuilder {
    /// Starts the workers. It fails if a number is out of range, a thread cannot start, or a
    /// [trace's file](Self::trace_file) cannot be created.
    pub fn build(self) -> Result<Context> {
        self.start(RecordSettings::resolve)
    }
}

impl Context {
    /// A context with the default settings.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }
}
