//! Sends and receives, as jobs in a datum's order. They hold no worker while the courier has them.

use std::panic::Location;
use std::pin::Pin;
use std::sync::mpsc::Sender;
use std::task::{Context, Poll, ready};

use taskweft_scheduler::{Job, Run};

use super::Lane;
use super::courier::{Order, Parcel, Route};
use crate::access::{Use, claims};
use crate::data::{Handle, Mark};
use crate::report::Outcome;
use crate::task::{Life, Submission, Untyped};
use crate::threads::{Pledge, Promise};
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Out,
    In,
}

/// It never fails: a failure travels on, as a mark on the copy.
struct Transfer {
    life: Life,
    direction: Direction,
    route: Route,
    orders: Sender<Order>,
    /// Until the courier has it.
    datum: Option<Handle>,
    ended: Option<Pin<Box<dyn Future<Output = Result<()>> + Send>>>,
}

impl Transfer {
    fn hand_over(&mut self, datum: Handle) {
        let promise = Promise::new();
        let done = Pledge::new(&promise, || Err(Error::invalid("MPI is finalised")));
        self.ended = Some(Box::pin(async move { promise.get().await.clone() }));
        // An order that finds no courier is dropped, and its pledge with it.
        let _ = self.orders.send(match self.direction {
            Direction::Out => Order::Send(self.route, Parcel { datum, done }),
            Direction::In => Order::Receive(self.route, Parcel { datum, done }),
        });
    }
}

impl Job for Transfer {
    type Output = Outcome<()>;

    fn poll(&mut self, run: &mut Run<'_>) -> Poll<Outcome<()>> {
        if self.direction == Direction::Out
            && self.datum.is_some()
            && let Err(error) = ready!(self.life.poll_home(run))
        {
            self.datum = None;
            let _ = self.orders.send(Order::SendFailure(self.route, error));
            return Poll::Ready(Ok(()));
        }
        if let Some(datum) = self.datum.take() {
            self.hand_over(datum);
        }
        let ended = self.ended.as_mut().expect("the courier has the datum");
        let outcome = ready!(ended.as_mut().poll(&mut Context::from_waker(&run.waker())));
        if self.direction == Direction::In {
            // SAFETY: the links of a job that is being polled are due.
            for claim in unsafe { claims(run.links()) } {
                let cause = outcome.as_ref().err().map(Error::first_cause);
                claim.datum.set_mark(cause.cloned().map(Mark::Failed));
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
        datum: &Handle,
    ) -> Result<()> {
        let (name, how) = match direction {
            Direction::Out => ("send", Use::READ),
            Direction::In => ("receive", Use::OVERWRITE),
        };
        let access = Untyped(datum.clone(), how);
        let mut submission = Submission::new(self.context().shared(), access, Location::caller());
        submission.inline = true;
        submission.life.extras_mut().name = Some(name.into());
        let job = |(), life: Life| Transfer {
            life,
            direction,
            route,
            orders: self.link.orders.clone(),
            datum: Some(datum.clone()),
            ended: None,
        };
        // SAFETY: the job borrows nothing.
        drop(unsafe { submission.submit(self.room()?, job) });
        Ok(())
    }
}
