//! What an observed task carries: its submitter's span, and its number in the journal.

use std::cell::Cell;
use std::sync::Arc;

use taskweft_scheduler::{contain, local};
use tracing::Span;
use tracing::dispatcher::{self, DefaultGuard};
use tracing::level_filters::LevelFilter;

use super::history::Time;
use super::journal::{Arrival, Journal, Stage};
use crate::base::error::ErrorKind;
use crate::core::shared::Shared;

/// The recorded task that this thread is working for.
#[derive(Clone, Copy)]
struct Current {
    /// Kept alive by the guard that set this.
    journal: *const Journal,
    context: u64,
    number: u64,
    /// When its code was entered. `None` while the runtime only polls its inputs.
    entered: Option<Time>,
}

local! {
    static CURRENT: Cell<Option<Current>> = Cell::new(None);
}

#[derive(Clone)]
pub(crate) struct TraceContext {
    span: Span,
    entry: Option<Entry>,
}

/// The task's own trace context. Dropping it ends the task in the journal.
pub(crate) struct TraceOwner(pub TraceContext);

#[derive(Clone)]
struct Entry {
    journal: Arc<Journal>,
    context: u64,
    number: u64,
    on_device: bool,
}

/// While it lives, the tasks that this thread polls are inputs of its task.
pub(crate) struct Awaiting<'a> {
    outer: Option<Current>,
    _entry: &'a Entry,
}

/// While it lives, this thread runs the task's own code.
pub(crate) struct Entered<'a> {
    trace: &'a TraceContext,
    timed: Option<(Time, Awaiting<'a>)>,
    _subscriber: Option<DefaultGuard>,
}

impl Entry {
    fn make_current(&self, entered: Option<Time>) -> Awaiting<'_> {
        let current = Current {
            journal: Arc::as_ptr(&self.journal),
            context: self.context,
            number: self.number,
            entered,
        };
        Awaiting {
            outer: CURRENT.with(|cell| cell.replace(Some(current))),
            _entry: self,
        }
    }
}

impl Drop for TraceOwner {
    fn drop(&mut self) {
        if let Some(entry) = &self.0.entry {
            entry.journal.end(entry.number);
        }
    }
}

impl Drop for Awaiting<'_> {
    fn drop(&mut self) {
        CURRENT.with(|cell| cell.set(self.outer));
    }
}

fn current_of(context: u64) -> Option<Current> {
    CURRENT
        .with(Cell::get)
        .filter(|current| current.context == context)
}

/// Notes that this thread's task takes the result of task `number`. False if it has no such task.
#[cold]
pub(crate) fn note_awaited(context: u64, number: u64) -> bool {
    let current = current_of(context);
    if let Some(current) = current {
        // SAFETY: the guard that set `CURRENT` borrows the journal, and is never forgotten.
        unsafe { &*current.journal }.awaits(current.number, number);
    }
    current.is_some()
}

impl TraceContext {
    /// Whether a task might get a trace context. It reads two words that nobody writes, and does not branch.
    #[inline]
    pub fn is_wanted(shared: &Shared) -> bool {
        shared.records | (LevelFilter::current() != LevelFilter::OFF)
    }

    /// `None` if there is neither a journal nor a span. It does not panic.
    ///
    /// # Safety
    /// The caller holds a handle to each linked datum.
    pub unsafe fn begin<'a>(
        shared: &Shared,
        arrival: impl FnOnce() -> Arrival<'a>,
    ) -> Option<Self> {
        let mut span = Span::none();
        contain(|| span = Span::current());
        let context = shared.id();
        let entry = shared.observer.journal.clone().map(|journal| {
            let parent = current_of(context).and_then(|task| Some((task.number, task.entered?)));
            let arrival = arrival();
            Entry {
                on_device: arrival.on_device,
                // SAFETY: the caller's promise.
                number: unsafe { journal.arrive(arrival, parent) },
                journal,
                context,
            }
        });
        (entry.is_some() || !span.is_disabled()).then_some(Self { span, entry })
    }

    /// Zero if the task is not in a journal.
    pub fn number(&self) -> u64 {
        self.entry.as_ref().map_or(0, |entry| entry.number)
    }

    pub fn reach(&self, stage: impl FnOnce() -> Stage) {
        if let Some(entry) = &self.entry {
            entry.journal.reach(entry.number, stage());
        }
    }

    /// The task's inputs are there, or are not.
    pub fn polled_inputs(&self, ready: bool) {
        match &self.entry {
            Some(_) if !ready => self.reach(|| Stage::Inputs),
            Some(entry) if entry.on_device => self.reach(|| Stage::Planning),
            _ => {}
        }
    }

    pub fn fail(&self, kind: ErrorKind) {
        if let Some(entry) = &self.entry {
            entry.journal.fail(entry.number, kind);
        }
    }

    pub fn awaiting(&self) -> Option<Awaiting<'_>> {
        self.entry.as_ref().map(|entry| entry.make_current(None))
    }

    /// Enters the span, under its own subscriber, and starts the clock. A subscriber's panic is contained.
    #[cold]
    pub fn visit(&self) -> Box<Entered<'_>> {
        let _subscriber = self.span.with_subscriber(|(id, subscriber)| {
            contain(|| subscriber.enter(id));
            dispatcher::set_default(subscriber)
        });
        let timed = self.entry.as_ref().map(|entry| {
            let start = entry.journal.enter(entry.number);
            (start, entry.make_current(Some(start)))
        });
        Box::new(Entered {
            trace: self,
            timed,
            _subscriber,
        })
    }
}

impl Drop for Entered<'_> {
    #[cold]
    fn drop(&mut self) {
        if let (Some((start, _)), Some(entry)) = (self.timed.take(), &self.trace.entry) {
            entry.journal.leave(entry.number, start);
        }
        let span = &self.trace.span;
        span.with_subscriber(|(id, subscriber)| contain(|| subscriber.exit(id)));
    }
}
