//! Sends and receives, as tasks in a datum's order. They hold no worker while the progress thread has
//! them. They never fail: a failure travels on, as poison on the copy.

use std::pin::Pin;
use std::sync::mpsc::Sender;
use std::task::{Context, Poll, ready};

use taskweft_scheduler::JobContext;

use super::lane::Lane;
use super::progress::{Command, Route, TransferEnd};
use crate::base::error::{Error, Result};
use crate::base::promise::{Promise, PromiseGuard};
use crate::base::report::{Outcome, UnobservedError};
use crate::core::access::{AccessMode, UntypedAccess, data_accesses};
use crate::core::data::{DatumRef, Poison};
use crate::core::task::{Body, BodyKind, TaskSpec, TaskState};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Out,
    In,
}

struct Transfer {
    route: Route,
    commands: Sender<Command>,
    /// Until the progress thread has it.
    datum: Option<DatumRef>,
    ended: Option<Pin<Box<dyn Future<Output = Result<()>> + Send>>>,
}

impl Transfer {
    /// Gives the datum to the progress thread, and waits until that has finished with it.
    fn poll(
        &mut self,
        command: fn(Route, TransferEnd) -> Command,
        job: &JobContext<'_>,
    ) -> Poll<Result<()>> {
        if let Some(datum) = self.datum.take() {
            let promise = Promise::new();
            let done = PromiseGuard::new(&promise, || Err(Error::invalid("MPI is finalised")));
            self.ended = Some(Box::pin(async move { promise.get().await.clone() }));
            // A command that finds no progress thread is dropped, and its guard with it.
            let _ = self
                .commands
                .send(command(self.route, TransferEnd { datum, done }));
        }
        let ended = self.ended.as_mut().expect("the datum was handed over");
        ended.as_mut().poll(&mut Context::from_waker(&job.waker()))
    }
}

struct Outgoing(Transfer);

impl Body for Outgoing {
    type Output = ();

    const KIND: BodyKind = BodyKind::Host;

    fn is_starting(&self) -> bool {
        self.0.datum.is_some()
    }

    fn skip(&mut self, why: &Error, _: &TaskState) {
        self.0.datum = None;
        let _ = self
            .0
            .commands
            .send(Command::SendFailure(self.0.route, why.clone()));
    }

    unsafe fn poll(&mut self, _: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<()>> {
        self.0.poll(Command::Send, job)
    }

    /// The receiver or the broken cluster tells of a failure, so it is not reported here too.
    fn finish(&mut self, outcome: Outcome<()>, _: &TaskState) -> Outcome<()> {
        drop(outcome.map_err(UnobservedError::take));
        Ok(())
    }
}

/// The progress thread allocates its datum, so it takes none of a host body's steps.
struct Incoming(Transfer);

impl Body for Incoming {
    type Output = ();

    const KIND: BodyKind = BodyKind::Control;

    unsafe fn poll(&mut self, _: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<()>> {
        let outcome = ready!(self.0.poll(Command::Receive, job));
        let cause = outcome.as_ref().err().map(Error::first_cause);
        // SAFETY: the accesses of a task that is being polled are granted.
        for access in unsafe { data_accesses(job.accesses()) } {
            access.datum.set_poison(cause.cloned().map(Poison::Failed));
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
        let (shared, permit) = (self.context().shared(), self.permit()?);
        let spec = |name, how| TaskSpec::internal(shared, UntypedAccess(datum.clone(), how), name);
        let transfer = Transfer {
            route,
            commands: self.connection.commands.clone(),
            datum: Some(datum.clone()),
            ended: None,
        };
        drop(match direction {
            Direction::Out => {
                spec("send", AccessMode::READ).submit(permit, |()| Outgoing(transfer))
            }
            Direction::In => {
                spec("receive", AccessMode::OVERWRITE).submit(permit, |()| Incoming(transfer))
            }
        });
        Ok(())
    }
}
