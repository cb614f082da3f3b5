//! The event log, and what it keeps.

mod counters;
mod data_name;
mod event;
mod event_log;
mod history;
mod journal;
mod trace;
mod trace_context;

pub use counters::Counters;
pub(crate) use data_name::{DataName, DefaultName};
pub use event::OperationKind;
pub(crate) use event::{
    AccessRecord, Event, OperationId, Sent, Stage, StreamName, SubmittedTask, TaskEvent, TaskId,
    Time,
};
pub(crate) use event_log::EventLog;
pub(crate) use history::{History, Interval, OperationRecord, TaskRecord};
pub(crate) use journal::{Pending, PendingTask};
pub use trace::{Operation, Trace};
pub(crate) use trace_context::{Awaiting, TraceContext, TraceOwner, note_awaited};
