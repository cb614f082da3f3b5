//! The distributed context: how it is joined, runs lanes, and is closed.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;
use std::sync::mpsc::{self};
use std::thread::{self, JoinHandle};

use mpi::topology::SimpleCommunicator;
use taskweft_scheduler::{inside_task, mark_runtime_thread};

use super::agreement::{Agreement, LaneCall};
use super::connection::Connection;
use super::endpoint::{Endpoint, Lent};
use super::finalise::FinaliseHook;
use super::lane::{Lane, LaneSettings};
use super::meter::{Meter, Usage};
use super::progress::{Command, ProgressThread};
use crate::api::context::Context;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::promise::{Promise, PromiseGuard};
use crate::base::threads::spawn_error;
use crate::core::data::new_key;
use crate::core::task::spawn_shared_future;
use crate::core::wait::in_task_error;

const DEFAULT_PENDING: usize = 2048;
/// The launchers of MPICH, Open MPI and Slurm each set one of these.
const LAUNCH_VARIABLES: [&str; 3] = ["PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"];

/// The contexts of several processes, working as one. Every rank joins, runs the same lanes in the same
/// order, and closes.
///
/// Dropping it closes it, as [`Cluster::close`] does.
pub struct Cluster {
    connection: Connection,
    lanes: HashMap<String, LaneSettings>,
    sequence: u64,
    digest: u64,
    progress: Option<JoinHandle<()>>,
    /// Kept after the progress thread's last MPI call.
    ended: Arc<Promise<()>>,
}

impl Cluster {
    /// Whether `mpiexec` or the like started this process, as far as its environment tells.
    pub fn is_launched() -> bool {
        let is_set = |name: &&str| std::env::var_os(name).is_some();
        LAUNCH_VARIABLES.iter().any(is_set)
    }

    /// Initialises MPI and joins all its processes. Closing finalises MPI, so a process can do this once,
    /// and must make no MPI call of its own.
    pub fn init(context: &Context) -> Result<Self> {
        Self::join(context, None)
    }

    /// Joins the processes of a communicator, in an application that has initialised MPI at the thread
    /// level `Multiple`. The cluster talks on a duplicate. Close it before MPI is finalised: finalising
    /// first breaks it, on every rank.
    pub fn on_communicator(context: &Context, communicator: &SimpleCommunicator) -> Result<Self> {
        Self::join(context, Some(Lent::new(communicator)?))
    }

    fn join(context: &Context, lent: Option<Lent>) -> Result<Self> {
        if inside_task() {
            return Err(in_task_error());
        }
        let (commands, inbox) = mpsc::channel();
        let (report, joined) = mpsc::channel();
        let meter = Arc::new(Meter::default());
        let its_meter = meter.clone();
        let hook = lent.as_ref().map(|lent| FinaliseHook::new(lent, &commands));
        let serve = move || match Endpoint::open(lent) {
            Err(error) => drop(report.send(Err(error))),
            Ok(endpoint) => {
                mark_runtime_thread();
                let agreement = Arc::new(Agreement::new(endpoint.rank, endpoint.ranks));
                let _ = report.send(Ok(agreement.clone()));
                ProgressThread::new(endpoint, agreement, its_meter).serve(&inbox);
            }
        };
        let ended = Promise::new();
        // With a sender of its own, the thread can outlive the cluster.
        let held = (hook, commands.clone(), PromiseGuard::new(&ended, || ()));
        let progress = context.shared().threads.builder("weft-mpi").spawn(|| {
            serve();
            drop(held);
        });
        let progress = progress.map_err(spawn_error)?;
        let agreement = (joined.recv())
            .map_err(|_| Error::new(ErrorKind::Unavailable, "MPI did not start"))??;
        Ok(Self {
            sequence: agreement.open("the cluster".into()),
            connection: Connection {
                context: context.clone(),
                agreement,
                meter,
                commands,
            },
            lanes: HashMap::new(),
            digest: 0,
            progress: Some(progress),
            ended,
        })
    }

    /// This process's rank, from 0.
    pub fn rank(&self) -> usize {
        self.connection.agreement.rank
    }

    /// The number of processes.
    pub fn ranks(&self) -> usize {
        self.connection.agreement.ranks
    }

    /// What this rank has sent and holds.
    pub fn usage(&self) -> Usage {
        self.connection.meter.usage()
    }

    /// The number of a lane's unfinished tasks and transfers on this rank at which it waits. The default
    /// is 2048, and zero is an error. The context's own limit does not hold lanes up.
    pub fn set_max_pending_tasks(&mut self, lane: &str, tasks: usize) -> Result<()> {
        if tasks == 0 {
            return Err(Error::invalid(
                "a lane's max_pending_tasks must be at least 1",
            ));
        }
        self.settings(lane).limit = tasks;
        Ok(())
    }

    fn settings(&mut self, lane: &str) -> &mut LaneSettings {
        let fresh = || LaneSettings {
            identity: new_key(),
            limit: DEFAULT_PENDING,
        };
        self.lanes.entry(lane.to_owned()).or_insert_with(fresh)
    }

    /// Runs a program in the lane of this name, on this thread, and then [waits](Lane::wait). Data that it
    /// makes can be used again in a later run of the same lane.
    ///
    /// The error is the program's, or else the wait's. A panic in the program breaks the cluster.
    pub fn run<R>(
        &mut self,
        lane: &str,
        program: impl FnOnce(&Lane<'_>) -> Result<R>,
    ) -> Result<R> {
        self.begin(&[lane])?;
        let outcome = Lane::run(
            &self.connection,
            lane,
            self.lanes[lane],
            self.digest,
            program,
        );
        Command::call(&self.connection.commands, Command::Rest);
        outcome
    }

    /// Like [`Cluster::run`], for several lanes at once, each on a thread of its own. The program learns
    /// which from [`Lane::name`]. It gives their outcomes in order, unless none can start.
    pub fn run_lanes<R: Send>(
        &mut self,
        lanes: &[&str],
        program: impl Fn(&Lane<'_>) -> Result<R> + Sync,
    ) -> Result<Vec<Result<R>>> {
        self.begin(lanes)?;
        let (connection, seed, program) = (&self.connection, self.digest, &program);
        let outcomes = thread::scope(|scope| {
            let mut threads = Vec::new();
            for &name in lanes {
                let settings = self.lanes[name];
                let run = move || Lane::run(connection, name, settings, seed, program);
                let builder = connection.context.shared().threads.builder("weft-lane");
                threads.push(
                    connection.or_break(builder.spawn_scoped(scope, run).map_err(spawn_error)),
                );
            }
            let outcomes = threads
                .into_iter()
                .map(|thread| thread?.join().map_err(Error::panicked)?);
            outcomes.collect()
        });
        Command::call(&self.connection.commands, Command::Rest);
        Ok(outcomes)
    }

    fn begin(&mut self, lanes: &[&str]) -> Result<()> {
        if inside_task() {
            return Err(in_task_error());
        }
        self.connection.agreement.check()?;
        let names: BTreeSet<&str> = lanes.iter().copied().collect();
        if names.len() < lanes.len() {
            return Err(Error::invalid(format!(
                "a lane is named twice in {lanes:?}"
            )));
        }
        for lane in lanes {
            self.settings(lane);
        }
        self.record(LaneCall::Run, &names);
        let _ = self.connection.commands.send(Command::Attend);
        Ok(())
    }

    fn record(&mut self, step: LaneCall, lanes: &BTreeSet<&str>) {
        self.digest = step.after(self.digest, lanes);
        self.connection.agreement.record(self.sequence, self.digest);
    }

    /// Waits until every rank closes, and stops using MPI. It fails if the cluster is broken. The context
    /// stays open.
    ///
    /// Inside a task it cannot wait, and fails with [`ErrorKind::WaitInTask`]. The cluster still closes,
    /// and the context's [`wait_all`](Context::wait_all) and [`close`](Context::close) wait for that.
    pub fn close(mut self) -> Result<()> {
        self.leave()
    }

    fn leave(&mut self) -> Result<()> {
        let Some(progress) = self.progress.take() else {
            return Ok(());
        };
        self.record(LaneCall::Close, &BTreeSet::new());
        let _ = self.connection.commands.send(Command::Close);
        if inside_task() {
            let ended = self.ended.clone();
            let closed = async move { *ended.get().await };
            spawn_shared_future(self.connection.context.shared(), "close a cluster", closed);
            return Err(Error::new(
                ErrorKind::WaitInTask,
                "a task cannot wait for the other ranks; close the cluster outside any task",
            ));
        }
        progress.join().map_err(Error::panicked)?;
        self.connection.agreement.check()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Err(error) = self.leave() {
            tracing::warn!(%error, "a cluster was dropped and did not close cleanly");
        }
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("rank", &self.rank())
            .field("ranks", &self.ranks())
            .finish_non_exhaustive()
    }
}
