//! A lane: one thread's sequence of steps, which every rank takes alike.

use std::cell::Cell;
use std::fmt;
use std::hash::Hash;

use taskweft_scheduler::{Admission, inside_task};

use super::agreement::LaneCall;
use super::connection::Connection;
use super::meter::Usage;
use super::progress::Command;
use super::wire::Ticket;
use crate::api::context::Context;
use crate::api::group::Group;
use crate::api::task::Prepared;
use crate::base::error::{Error, Result, catch};
use crate::core::membership::Membership;
use crate::core::task::TaskPermit;
use crate::core::wait::{block, in_task_error};

/// What stays of a lane from one run to the next.
#[derive(Clone, Copy)]
pub(super) struct LaneSettings {
    /// Unique in this process.
    pub identity: u64,
    pub limit: usize,
}

/// Where one thread makes distributed data and submits tasks on it. See
/// [`Cluster::run`](super::Cluster::run).
///
/// Every rank must make the same calls on it, in the same order. Otherwise the cluster breaks, and calls
/// on every rank fail with an error that says where the programs differ.
pub struct Lane<'a> {
    pub(super) connection: &'a Connection,
    name: &'a str,
    pub(super) identity: u64,
    sequence: u64,
    /// Counts this rank's tasks and transfers, and collects their failures.
    group: Group,
    pub(super) digest: Cell<u64>,
    transfers: Cell<u64>,
}

impl<'a> Lane<'a> {
    /// Runs a program, and waits for what it submits. `seed` is the digest of the cluster's own steps.
    pub(super) fn run<R>(
        connection: &'a Connection,
        name: &'a str,
        settings: LaneSettings,
        seed: u64,
        program: impl FnOnce(&Lane<'_>) -> Result<R>,
    ) -> Result<R> {
        let group = connection.context.group_builder();
        let sequence = connection.agreement.open(format!("lane {name:?}"));
        let lane = Self {
            connection,
            name,
            identity: settings.identity,
            sequence,
            group: connection.or_break(group.max_pending_tasks(settings.limit).build())?,
            digest: Cell::new(LaneCall::Run.after(seed, sequence)),
            transfers: Cell::new(0),
        };
        let outcome = connection.or_break(catch(|| Ok(program(&lane))));
        let ended = lane.meet(LaneCall::End);
        let value = outcome??;
        ended.map(|()| value)
    }
}

impl Lane<'_> {
    /// The name that it was run under.
    pub fn name(&self) -> &str {
        self.name
    }

    /// This process's rank, from 0.
    pub fn rank(&self) -> usize {
        self.connection.agreement.rank
    }

    /// The number of processes.
    pub fn ranks(&self) -> usize {
        self.connection.agreement.ranks
    }

    /// What this rank has sent and holds, over all lanes.
    pub fn usage(&self) -> Usage {
        self.connection.meter.usage()
    }

    /// Waits until the lane's tasks have ended on every rank. If any failed since the last wait, it fails
    /// on every rank: with that rank's own first cause, or else with the lowest rank's.
    pub fn wait(&self) -> Result<()> {
        self.meet(LaneCall::Wait)
    }

    fn meet(&self, kind: LaneCall) -> Result<()> {
        let recorded = self.step(kind, (), || Ok(()));
        let ours = self.group.wait();
        recorded?;
        let (digest, failure) = (self.digest.get(), ours.as_ref().err());
        let failure = failure.map(Error::text_only);
        let _ = self
            .connection
            .commands
            .send(Command::Arrive(digest, failure));
        let others = self.connection.agreement.others(digest);
        let theirs = block(&self.context().shared().scheduler, others, None)?;
        self.connection.agreement.check().and(ours).and(theirs)
    }

    /// Waits for room (M1), records the step (M3), and carries it out or breaks the cluster (M4).
    pub(super) fn step<R>(
        &self,
        kind: LaneCall,
        details: impl Hash,
        carry_out: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        if inside_task() {
            return Err(in_task_error());
        }
        let agreement = &self.connection.agreement;
        let permit = async {
            self.group.state.has_capacity().await;
            agreement.within_lead(self.sequence).await
        };
        block(&self.context().shared().scheduler, permit, None)??;
        self.digest.set(kind.after(self.digest.get(), details));
        agreement.record(self.sequence, self.digest.get());
        self.connection.or_break(catch(carry_out))
    }

    pub(super) fn context(&self) -> &Context {
        &self.connection.context
    }

    pub(super) fn next_ticket(&self) -> Ticket {
        Ticket {
            digest: self.digest.get(),
            number: self.transfers.replace(self.transfers.get() + 1),
        }
    }

    /// A permit in the lane's group, whatever the limits are (M1).
    pub(super) fn permit(&self) -> Result<TaskPermit<'_>> {
        let shared = self.context().shared();
        let mut permit = TaskPermit::exempt(shared, Admission::Unlimited);
        if permit.admitted.is_none() {
            return Err(Error::closed());
        }
        permit.membership = Membership::join(shared.id(), Some(&self.group.state), None);
        Ok(permit)
    }

    pub(super) fn submit<'t>(&'t self, task: Prepared<'t, ()>) -> Result<()> {
        if task.shared.id() != self.context().shared().id() || task.group.is_some() {
            return Err(Error::invalid("a launch was finished as another task"));
        }
        drop((task.submit)(self.permit()?));
        Ok(())
    }

    pub(super) fn check_rank(&self, rank: usize) -> Result<()> {
        match self.ranks() {
            ranks if rank < ranks => Ok(()),
            ranks => Err(Error::invalid(format!(
                "there is no rank {rank} among {ranks}"
            ))),
        }
    }
}

impl fmt::Debug for Lane<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lane")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
