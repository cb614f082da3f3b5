//! Describes a distributed task, and finds the rank that runs it.

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;

use super::access::Access;
use super::access::sealed::{DataUse, Mode};
use super::agreement::LaneCall;
use super::lane::Lane;
use crate::api::device::{DeviceTaskBuilder, Place};
use crate::api::task::Prepared;
use crate::api::task::TaskBuilder as LocalBuilder;
use crate::base::error::{BoxError, Error, Result};
use crate::base::label::Label;
use crate::core::access::Access as LocalAccess;
use crate::core::access::DeviceAccess;
use crate::core::task::TaskOptions;

type Refs<'r, A> = <<A as Access>::Local as LocalAccess>::Ref<'r>;

/// A distributed task being described. See [`Lane::task`].
///
/// Submitting it blocks while the lane is at its limit. That fails, and submits nothing, if the accesses
/// are not allowed or the cluster is broken. The task's own failure goes to [`Lane::wait`].
#[must_use = "a task is not submitted until it has a body"]
pub struct TaskBuilder<'a, A> {
    lane: &'a Lane<'a>,
    accesses: A,
    label: Label,
    priority: i32,
    rank: Option<usize>,
}

impl Lane<'_> {
    /// Starts to describe a task. It runs on the owner of what it writes. If it writes nothing, it runs
    /// on the owner of the first datum that it reads, or else that it reduces, or else on rank 0.
    #[track_caller]
    pub fn task<A: Access>(&self, accesses: A) -> TaskBuilder<'_, A> {
        TaskBuilder {
            lane: self,
            accesses,
            label: Label {
                name: None,
                location: Location::caller().into(),
            },
            priority: 0,
            rank: None,
        }
    }
}

impl<A: Access> TaskBuilder<'_, A> {
    /// Names the task in errors and traces. All ranks must give the same name.
    pub fn name(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.label.name = Some(name.into());
        self
    }

    /// Among tasks that are ready on its rank, a higher priority starts first. The default is zero.
    pub fn priority(mut self, priority: i32) -> Self {
        self.priority = priority;
        self
    }

    /// Runs the task on this rank, which must own whatever it writes.
    pub fn on_rank(mut self, rank: usize) -> Self {
        self.rank = Some(rank);
        self
    }

    /// Submits the task, to run on a worker of its rank. The other ranks drop the body.
    pub fn run<F>(self, body: F) -> Result<()>
    where
        F: for<'r> FnOnce(Refs<'r, A>) + Send + 'static,
    {
        self.submit(|task| task.prepare(body))
    }

    /// Like [`TaskBuilder::run`], for a body that can fail.
    pub fn try_run<E, F>(self, body: F) -> Result<()>
    where
        F: for<'r> FnOnce(Refs<'r, A>) -> Result<(), E> + Send + 'static,
        E: Into<BoxError>,
    {
        self.submit(|task| task.try_prepare(body))
    }

    /// Submits the task, to run on a place of its rank. Only that rank calls `finish`, which adds the
    /// arguments and ends with [`prepare`](DeviceTaskBuilder::prepare).
    pub fn launch<F>(self, place: &Place, finish: F) -> Result<()>
    where
        A::Local: DeviceAccess,
        F: for<'t> FnOnce(DeviceTaskBuilder<'t, A::Local>) -> Prepared<'t, ()>,
    {
        self.submit(|task| finish(task.on(place)))
    }

    fn submit(
        self,
        finish: impl for<'t> FnOnce(LocalBuilder<'t, 'static, A::Local>) -> Prepared<'t, ()>,
    ) -> Result<()> {
        let (lane, mut uses) = (self.lane, Vec::new());
        self.accesses.list_uses(&mut uses);
        let runner = (self.runner(&uses)).map_err(|error| error.of(&self.label))?;
        let modes: Vec<(u64, Mode)> = uses
            .iter()
            .map(|data_use| (data_use.0.id, data_use.1))
            .collect();
        let Label { name, location } = self.label;
        let details = (modes, runner, name.clone(), location.0.line());
        lane.step(LaneCall::Task, details, || {
            let Some(accesses) = self.accesses.localise(lane, runner)? else {
                return Ok(());
            };
            let mut task = lane.context().task(accesses);
            task.spec.state.set_options(&TaskOptions {
                name,
                location: Some(location),
                priority: self.priority,
                ..TaskOptions::default()
            });
            lane.submit(finish(task))
        })
    }

    fn runner(&self, uses: &[DataUse]) -> Result<usize> {
        let writes = |mode: Mode| matches!(mode, Mode::Write | Mode::Overwrite);
        let first = |wanted: &dyn Fn(Mode) -> bool| {
            let data_use = uses.iter().find(|data_use| wanted(data_use.1));
            data_use.map(|data_use| data_use.0.owner)
        };
        let runner = (self.rank.or_else(|| first(&writes)))
            .or_else(|| first(&|mode| mode == Mode::Read))
            .or_else(|| first(&|_| true))
            .unwrap_or(0);
        self.lane.check_rank(runner)?;
        for &DataUse(name, mode) in uses {
            self.lane.check_own(name)?;
            if writes(mode) && name.owner != runner {
                return Err(Error::invalid(format!(
                    "it runs on rank {runner}, and writes data that rank {} owns",
                    name.owner
                )));
            }
            let count = || uses.iter().filter(|other| other.0.id == name.id).count();
            if mode != Mode::Read && count() > 1 {
                return Err(Error::invalid(
                    "it names the same data twice, which only readers may",
                ));
            }
        }
        Ok(runner)
    }
}

impl<A> fmt::Debug for TaskBuilder<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TaskBuilder({})", self.label)
    }
}
