//! Records tasks, described as usual, into a graph.

use std::fmt;
use std::sync::Arc;

use taskweft_scheduler::{Link, Mode};

use super::edges::{Covers, Edges};
use super::step::{Links, Settings, Step, Typed, Work};
use super::{Graph, Handles, Recording, RepeatAccess};
use crate::access::refusal;
use crate::access::sealed::Sink;
use crate::device::RepeatLaunch;
use crate::error::Label;
use crate::shared::Shared;
use crate::task::{Life, Submission};
use crate::throttle::Demand;
use crate::{
    BoxError, Context, DeviceAccess, DeviceTaskBuilder, Error, Kernel, Result, TaskBuilder,
};

/// A [`Graph`] being recorded. [`TaskBuilder::record`] and [`DeviceTaskBuilder::record`] add to it.
#[must_use = "recorded tasks do nothing until the graph is built and replayed"]
pub struct GraphBuilder {
    shared: Arc<Shared>,
    steps: Vec<Step>,
    edges: Edges,
    covers: Covers,
    handles: Handles,
    mistake: Option<Error>,
}

impl Context {
    /// Starts to record a [`Graph`].
    pub fn graph_builder(&self) -> GraphBuilder {
        GraphBuilder::new(self.shared())
    }
}

impl GraphBuilder {
    pub(crate) fn new(shared: &Shared) -> Self {
        Self {
            shared: shared.share(),
            steps: Vec::new(),
            edges: Edges::default(),
            covers: Covers::default(),
            handles: Handles::default(),
            mistake: None,
        }
    }

    /// Ends the recording. It fails, naming the task, if one was described through a group or a scope,
    /// names the same data twice, or names data or a place of another context.
    pub fn build(mut self) -> Result<Graph> {
        self.mistake.map_or(Ok(()), Err)?;
        let mut is_chain = true;
        for (index, before) in self.edges.predecessors.iter().enumerate() {
            is_chain &= before.last().copied() == index.checked_sub(1);
            for &earlier in before {
                self.steps[earlier].successors.push(index);
            }
        }
        let covers = self.covers.0.values();
        let links = covers.map(|cover| {
            let datum = self.handles.of(cover.link);
            datum.link(cover.mode, cover.link.number(), 0)
        });
        let recording = Recording {
            links: Links(links.collect()),
            is_light: self.steps.iter().all(|step| !step.is_separate),
            is_chain,
            steps: self.steps.into(),
            handles: self.handles,
        };
        Ok(Graph {
            shared: self.shared,
            recording: Arc::new(recording),
        })
    }

    pub(crate) fn add_body<A: RepeatAccess>(
        &mut self,
        life: Life,
        accesses: A,
        body: impl for<'r> Fn(A::Ref<'r>) -> Result<()> + Send + Sync + 'static,
    ) {
        let links = self.links_of(&accesses, false);
        self.add(life, &links, Work::Host(Box::new(Typed(accesses, body))));
    }

    pub(crate) fn add_launch(
        &mut self,
        life: Life,
        accesses: &impl RepeatAccess,
        launch: RepeatLaunch,
    ) {
        let links = self.links_of(accesses, true);
        self.add(life, &links, Work::Device(Box::new(launch)));
    }

    fn links_of(&mut self, accesses: &impl RepeatAccess, on_device: bool) -> Vec<Link> {
        accesses.hold(&mut self.handles);
        let mut links = Vec::new();
        accesses.declare(&mut Sink {
            push: |link| links.push(link),
            on_device,
            in_order: false,
        });
        links
    }

    fn check(&self, life: &Life, links: &[Link]) -> Result<()> {
        let is_own = |shared: &Shared| shared.id() == self.shared.id();
        if let Some(error) = life.extras().and_then(|extras| extras.refusal.clone()) {
            Err(error)
        } else if life.extras().is_some_and(|extras| extras.group.is_some()) {
            Err(Error::invalid(
                "a task of a group or a scope cannot be recorded; replay the graph in a group instead",
            ))
        } else if !is_own(life.shared()) {
            Err(Error::invalid("its graph belongs to another context"))
        } else if !(links.iter()).all(|&link| is_own(&self.handles.of(link).shared)) {
            Err(Error::invalid("it names data of another context"))
        } else {
            // SAFETY: T3, by the handles.
            unsafe { refusal(links) }.map_or(Ok(()), Err)
        }
    }

    fn add(&mut self, mut life: Life, links: &[Link], work: Work) {
        let label = life.label();
        if let Err(error) = self.check(&life, links) {
            self.mistake.get_or_insert(error.of(&label));
            return;
        }
        self.covers.add(links);
        let index = self.edges.add(links);
        self.steps.resize_with(index, || joint(&label));
        let extras = life.extras_mut();
        let (priority, demand) = (extras.priority, std::mem::take(&mut extras.demand));
        let untracked = |&link: &Link| self.handles.of(link).link(Mode::Untracked, 0, link.tag());
        self.steps.push(Step {
            is_separate: matches!(work, Work::Device(_)) || priority != 0 || !demand.is_light(),
            work,
            links: Links(links.iter().map(untracked).collect()),
            successors: Vec::new(),
            settings: Box::new(Settings {
                label,
                priority,
                demand,
            }),
        });
    }
}

fn joint(next: &Label) -> Step {
    Step {
        work: Work::Joint,
        links: Links::default(),
        successors: Vec::new(),
        is_separate: false,
        settings: Box::new(Settings {
            label: next.clone(),
            priority: 0,
            demand: Demand::default(),
        }),
    }
}

impl<A: RepeatAccess> TaskBuilder<'_, '_, A> {
    /// Adds the task to a [`Graph`] instead of submitting it. Each replay calls the body once.
    pub fn record<F>(self, graph: &mut GraphBuilder, body: F)
    where
        F: for<'r> Fn(A::Ref<'r>) + Send + Sync + 'static,
    {
        self.try_record(graph, move |refs| {
            body(refs);
            crate::ok(())
        });
    }

    /// Like [`record`](Self::record), for a body that can fail.
    pub fn try_record<E, F>(self, graph: &mut GraphBuilder, body: F)
    where
        F: for<'r> Fn(A::Ref<'r>) -> Result<(), E> + Send + Sync + 'static,
        E: Into<BoxError>,
    {
        let Submission { accesses, life, .. } = self.submission;
        graph.add_body(life, accesses, move |refs| {
            body(refs).map_err(|error| Error::failed(error.into()))
        });
    }
}

impl<A: DeviceAccess + RepeatAccess> DeviceTaskBuilder<'_, A> {
    /// Adds the [launch](Self::launch), with its arguments, to a [`Graph`] instead of submitting it.
    pub fn record(self, graph: &mut GraphBuilder, kernel: &Kernel) {
        let (submission, launch) = self.into_repeatable(kernel, false);
        graph.add_launch(submission.life, &submission.accesses, launch);
    }

    /// Like [`record`](Self::record), with any implementation of the kernel.
    ///
    /// # Safety
    /// As for [`launch_unchecked`](Self::launch_unchecked), in every replay.
    pub unsafe fn record_unchecked(self, graph: &mut GraphBuilder, kernel: &Kernel) {
        let (submission, launch) = self.into_repeatable(kernel, true);
        graph.add_launch(submission.life, &submission.accesses, launch);
    }
}

impl fmt::Debug for GraphBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphBuilder").finish_non_exhaustive()
    }
}
