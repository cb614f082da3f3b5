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

mod counters;
mod critical_path;
mod data_table;
mod dot;
mod dump;
mod history;
mod journal;
mod json;
mod observer;
mod output;
mod recording;
mod runs;
mod settings;
mod stream_times;
mod timeline;
mod trail;

pub(crate) use counters::Counter;
pub use counters::Counters;
pub use critical_path::{CriticalPath, Step};
pub(crate) use history::{Sent, StreamName};
pub(crate) use journal::{Arrival, Stage};
pub(crate) use observer::Observer;
pub use recording::Recording;
pub(crate) use settings::Settings;
pub(crate) use trail::{Awaiting, OwnTrail, Trail, note_awaited};
