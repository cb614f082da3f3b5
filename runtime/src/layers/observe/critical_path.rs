//! Finds the chain of dependent tasks that took longest.

use std::fmt;
use std::panic::Location;
use std::time::Duration;

use super::stream_times::estimate_times;
use crate::base::label::Label;
use crate::base::log::{History, Time};

/// The chain of dependent tasks that took longest: with any number of workers and streams, those tasks
/// would still take this long. Copies, compiles and time in queues are not counted. It prints as a table.
#[derive(Clone, Debug)]
pub struct CriticalPath {
    steps: Vec<Step>,
    work: Duration,
}

/// One task on a [`CriticalPath`].
#[derive(Clone, Debug)]
pub struct Step {
    label: Label,
    duration: Duration,
}

impl CriticalPath {
    /// The tasks, first to last.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The time of the steps together.
    pub fn duration(&self) -> Duration {
        self.steps.iter().map(Step::duration).sum()
    }

    /// The time of all recorded tasks together. Divided by the path's, it bounds the speed-up.
    pub fn total_work(&self) -> Duration {
        self.work
    }
}

impl Step {
    /// The task's name, if it was given one.
    pub fn task_name(&self) -> Option<&str> {
        self.label.name.as_deref()
    }

    /// The source line that submitted it.
    pub fn location(&self) -> &'static Location<'static> {
        self.label.location.0
    }

    /// How long it ran; or, if the path goes on with a task that it submitted, how long until then.
    pub fn duration(&self) -> Duration {
        self.duration
    }
}

impl fmt::Display for CriticalPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, work) = (self.duration(), self.work);
        write!(f, "critical path: {path:.1?} of {work:.1?} of work")?;
        (self.steps.iter())
            .try_for_each(|step| write!(f, "\n{:>10.1?}  {}", step.duration, step.label))
    }
}

/// A node that must get this far before another starts.
#[derive(Clone, Copy)]
struct Edge {
    from: usize,
    after: Time,
}

/// How long each task ran on at least one thread or stream, and the sum over all of those.
fn durations(history: &History) -> (Vec<Time>, Time) {
    let mut slices: Vec<_> = history.slices.iter().collect();
    slices.sort_by_key(|slice| slice.time.start);
    let (mut durations, mut work) = (vec![0; history.tasks.len()], 0);
    // A loop's slices overlap between threads, and on one thread slices may nest.
    let mut task_ends = vec![0; history.tasks.len()];
    let mut thread_ends = vec![0; history.threads.len()];
    for slice in slices {
        let uncovered = |covered: &mut Time| {
            let from = slice.time.start.max(*covered);
            *covered = slice.time.end.max(from);
            *covered - from
        };
        durations[slice.task] += uncovered(&mut task_ends[slice.task]);
        work += uncovered(&mut thread_ends[slice.thread]);
    }
    for timed in estimate_times(history) {
        if let Some(task) = timed.task {
            durations[task] += timed.time.length();
            work += timed.time.length();
        }
    }
    (durations, work)
}

/// The edges into each node. The tasks come first, and then nodes for the start and the end of each epoch.
fn edges(history: &History, durations: &[Time]) -> Vec<Vec<Edge>> {
    let order = history.order();
    let epoch_node = |epoch: usize, is_end: bool| Edge {
        from: history.tasks.len() + 2 * epoch + usize::from(is_end),
        after: 0,
    };
    let whole = |&from: &usize| Edge {
        from,
        after: durations[from],
    };
    let into_tasks = history.tasks.iter().enumerate().map(|(index, task)| {
        let data = (order.of_task[index].iter()).map(|&epoch| epoch_node(epoch, false));
        let parent = task.parent.map(|(from, elapsed)| Edge {
            from,
            after: elapsed.min(durations[from]),
        });
        (data.chain(task.awaited.iter().map(whole)).chain(parent)).collect()
    });
    let into_epochs = order.epochs.iter().flat_map(|epoch| {
        let previous = epoch.previous.iter().map(|&own| epoch_node(own, true));
        [previous.collect(), epoch.tasks.iter().map(whole).collect()]
    });
    into_tasks.chain(into_epochs).collect()
}

/// Each node's earliest start and the edge that decides it. A task that awaits its own child makes a
/// cycle, which is cut where the search meets it.
fn earliest_starts(edges: &[Vec<Edge>]) -> Vec<(Time, Option<Edge>)> {
    let mut starts: Vec<Option<(Time, Option<Edge>)>> = vec![None; edges.len()];
    let mut opened = vec![false; edges.len()];
    let mut stack: Vec<(usize, bool)> = (0..edges.len()).rev().map(|node| (node, false)).collect();
    while let Some((node, expanded)) = stack.pop() {
        if expanded {
            let bounds = (edges[node].iter())
                .filter_map(|&edge| Some((starts[edge.from]?.0 + edge.after, Some(edge))));
            starts[node] = Some(bounds.max_by_key(|bound| bound.0).unwrap_or((0, None)));
        } else if !std::mem::replace(&mut opened[node], true) {
            stack.push((node, true));
            stack.extend(edges[node].iter().map(|edge| (edge.from, false)));
        }
    }
    starts.into_iter().map(Option::unwrap_or_default).collect()
}

pub(super) fn find_critical_path(history: &History) -> CriticalPath {
    let (durations, work) = durations(history);
    let starts = earliest_starts(&edges(history, &durations));
    let ends = (durations.iter().enumerate()).map(|(from, &after)| Edge { from, after });
    let last = ends.max_by_key(|edge| starts[edge.from].0 + edge.after);
    let step = |edge: Edge| {
        Some(Step {
            label: history.tasks.get(edge.from)?.label.clone(),
            duration: Duration::from_nanos(edge.after),
        })
    };
    let backwards = std::iter::successors(last, |edge| starts[edge.from].1);
    let mut steps: Vec<Step> = backwards.filter_map(step).collect();
    steps.reverse();
    CriticalPath {
        steps,
        work: Duration::from_nanos(work),
    }
}
