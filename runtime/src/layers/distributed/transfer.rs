//! Sends and receives, as jobs in a datum's order. They hold no worker while the progress thread has them.

use std::panic::Location;
use std::pin::Pin;
use std::sync::mpsc::Sender;
use std::task::{Context, Poll, ready};

use taskweft_scheduler::{Job, Run};

use super::lane::Lane;
use super::progress::{Command, Route, TransferEnd};
use crate::base::error::{Error, Result};
use crate::base::promise::{Promise, PromiseGuard};
use crate::base::report::Outcome;
use crate::core::access::{AccessMode, UntypedAccess, data_accesses};
use crate::core::data::{DatumRef, Poison};
use crate::core::task::{TaskSpec, TaskState};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Out,
    In,
}

/// It never fails: a failure travels on, as poison on the copy.
struct Transfer {
    state: TaskState,
    direction: Direction,
    route: Route,
    commands: Sender<Command>,
    /// Until the progress thread has it.
    datum: Option<DatumRef>,
    ended: Option<Pin<Box<dyn Future<Output = Result<()>> + Send>>>,
}

impl Transfer {
    fn hand_over(&mut self, datum: DatumRef) {
        let promise = Promise::new();
        let done = PromiseGuard::new(&promise, || Err(Error::invalid("MPI is finalised")));
        self.ended = Some(Box::pin(async move { promise.get().await.clone() }));
        // A command that finds no progress thread is dropped, and its guard with it.
        let _ = self.commands.send(match self.direction {
            Direction::Out => Command::Send(self.route, TransferEnd { datum, done }),
            Direction::In => Command::Receive(self.route, TransferEnd { datum, done }),
        });
    }
}

impl Job for Transfer {
    type Output = Outcome<()>;

    fn poll(&mut self, run: &mut Run<'_>) -> Poll<Outcome<()>> {
        if self.direction == Direction::Out
            && self.datum.is_some()
            && let Err(error) = ready!(self.state.poll_host_valid(run))
        {
            self.datum = None;
            let _ = self.commands.send(Command::SendFailure(self.route, error));
            return Poll::Ready(Ok(()));
        }
        if let Some(datum) = self.datum.take() {
            self.hand_over(datum);
        }
        let ended = self.ended.as_mut().expect("the courier has the datum");
        let outcome = ready!(ended.as_mut().poll(&mut Context::from_waker(&run.waker())));
        if self.direction == Direction::In {
            // SAFETY: the links of a job that is being polled are due.
            for access in unsafe { data_accesses(run.links()) } {
                let cause = outcome.as_ref().err().map(Error::first_cause);
                access.datum.set_poison(cause.cloned().map(Poison::Failed));
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl Lane<'_> {
    /// Submits one end of a transfer. What comes in goes to a datum that nothing has used yet.
    pub(super) fn transfer(
        &self,
        direction: Direction,
        route: Route,
        datum: &DatumRef,
    ) -> Result<()> {
        let (name, how) = match direction {
            Direction::Out => ("send", AccessMode::READ),
            Direction::In => ("receive", AccessMode::OVERWRITE),
        };
        let access = UntypedAccess(datum.clone(), how);
        let mut spec = TaskSpec::new(self.context().shared(), access, Location::caller());
        spec.inline = true;
        spec.state.extras_mut().name = Some(name.into());
        let job = |(), state: TaskState| Transfer {
            state,
            direction,
            route,
            commands: self.connection.commands.clone(),
            datum: Some(datum.clone()),
            ended: None,
        };
        // SAFETY: the job borrows nothing.
        drop(unsafe { spec.submit(self.permit()?, job) });
        Ok(())
    }
}
