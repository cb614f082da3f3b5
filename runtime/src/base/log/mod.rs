//! The event log, and what it keeps.

mod counters;
mod data_table;
mod history;
mod journal;
mod observer;
mod trace;
mod trace_context;

pub(crate) use counters::Counter;
pub use counters::Counters;
pub(crate) use data_table::{AccessRecord, DataName};
pub(crate) use history::{
    History, Interval, OperationRecord, Sent, StreamName, TaskRecord, Time, clipped,
};
pub(crate) use journal::{Arrival, Journal, Pending, PendingTask, Stage};
pub(crate) use observer::Observer;
pub use trace::{Operation, OperationKind, Trace};
pub(crate) use trace::{Recorder, id_of};
pub(crate) use trace_context::{Awaiting, TraceContext, TraceOwner, note_awaited};
