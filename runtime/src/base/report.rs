//! Collects the failures that nobody takes from a handle.

use std::sync::Arc;

use taskweft_scheduler::sync::Mutex;
use taskweft_scheduler::{contain, discard};

use crate::base::error::{Error, Result};

pub(crate) type Hook = Box<dyn Fn(&Error) + Send + Sync>;

/// A context's or a group's unreported failures, as the first cause and a count.
pub(crate) struct Reports {
    tally: Mutex<Tally>,
    forward: Forward,
}

pub(crate) enum Forward {
    Nowhere,
    /// Takes every failure in place of the tally.
    Hook(Hook),
    /// Takes the failures once nobody can wait for this group any more.
    Context(Arc<Reports>),
}

#[derive(Default)]
struct Tally {
    first: Option<Error>,
    count: usize,
    abandoned: bool,
}

impl Reports {
    pub fn new(forward: Forward) -> Arc<Self> {
        Arc::new(Self {
            tally: Mutex::default(),
            forward,
        })
    }

    pub fn add(&self, error: Error) {
        let mut tally = self.tally.lock();
        match &self.forward {
            Forward::Hook(hook) => {
                drop(tally);
                contain(|| hook(&error));
            }
            Forward::Context(context) if tally.abandoned => {
                drop(tally);
                context.add(error.clone());
            }
            _ => {
                tally
                    .first
                    .get_or_insert_with(|| error.first_cause().clone());
                tally.count += error.count();
                drop(tally);
            }
        }
        discard(error);
    }

    /// Reports what has come in, once.
    pub fn take(&self) -> Result<()> {
        let mut tally = self.tally.lock();
        let (first, count) = (tally.first.take(), std::mem::take(&mut tally.count));
        drop(tally);
        first.map_or(Ok(()), |first| Err(first.counted(count)))
    }

    /// Sends a group's failures, past and future, on to its context.
    pub fn abandon(&self) {
        self.tally.lock().abandoned = true;
        if let Err(error) = self.take() {
            self.add(error);
        }
    }
}

/// A task's failure on its way to the handle. If it is dropped instead, it is reported.
pub(crate) struct UnobservedError(Box<(Error, Option<Arc<Reports>>)>);

impl UnobservedError {
    pub fn new(error: Error, reports: Arc<Reports>) -> Self {
        Self(Box::new((error, Some(reports))))
    }

    pub fn error(&self) -> &Error {
        &self.0.0
    }

    pub fn take(mut self) -> Error {
        self.0.1 = None;
        self.0.0.clone()
    }
}

impl Drop for UnobservedError {
    fn drop(&mut self) {
        if let Some(reports) = self.0.1.take() {
            reports.add(self.0.0.clone());
        }
    }
}

/// What a task's job hands to its handle.
pub(crate) type Outcome<R> = Result<R, UnobservedError>;
