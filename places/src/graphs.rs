//! Keeps a driver's graphs of a command list: one for each set of arguments that is under way.

use std::any::Any;
use std::sync::Arc;

use crate::command::{BoundList, Program};
use crate::error::{FaultKind, Result};
use crate::launch::Launch;
use crate::list::{GraphLaunch, GraphLease, Graphs, Kept};
use crate::locking::lock;
use crate::scalar::Scalar;

/// A list keeps at most so many graphs, for calls that are under way with different arguments.
const MOST_GRAPHS: usize = 8;

/// A back end's graphs, for one operation.
pub(crate) trait GraphDriver {
    type Graph: Any + Send;

    /// What a graph is tied to, besides its arguments.
    fn affinity(&self) -> u64 {
        0
    }

    /// Whether a graph whose arguments are right can still be launched.
    fn is_intact(&self, _graph: &Self::Graph) -> bool {
        true
    }

    /// A graph for the call, from an `old` one if there is one, which is not running. `None` if some step
    /// cannot be in a graph.
    ///
    /// # Safety
    /// As for `Encoder::encode_graph`.
    unsafe fn build(
        &mut self,
        list: BoundList<'_>,
        old: Option<Self::Graph>,
    ) -> Result<Option<Self::Graph>>;

    /// Gives the outer fault if some of it may have started, and the inner one if none has.
    ///
    /// # Safety
    /// As for `build`, and the graph has the call's arguments.
    unsafe fn launch(&mut self, graph: &Self::Graph) -> Result<Result<()>>;
}

impl BoundList<'_> {
    /// Shows each step with those that it follows, until one is not taken. True if all are.
    pub(crate) fn each(
        self,
        mut take: impl FnMut(&dyn Program, Launch<'_>, &[usize]) -> Result<bool>,
    ) -> Result<bool> {
        let mut buffers = Vec::new();
        for (index, after) in self.list.edges().enumerate() {
            let launch = self.list.launch(index, self.call, &mut buffers);
            match (self.program)(index) {
                Some(program) if take(program, launch, after)? => {}
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Launches a graph that has these arguments, or else gives them to an idle or a new one.
    ///
    /// # Safety
    /// As for `Encoder::encode_graph`.
    pub(crate) unsafe fn launch_graph(self, driver: &mut impl GraphDriver) -> Result<GraphLaunch> {
        // No driver's graph is thread-safe.
        let mut graphs = lock(&self.list.graphs);
        if graphs.is_given_up {
            return Ok(GraphLaunch::Absent);
        }
        // SAFETY: the caller's promise.
        let outcome = unsafe { graphs.launch(self, driver) };
        if !matches!(outcome, Ok(GraphLaunch::Started(_) | GraphLaunch::Busy)) {
            graphs.is_given_up = true;
        }
        match outcome {
            Ok(GraphLaunch::Refused(fault)) if fault.kind == FaultKind::Lost => Err(fault),
            outcome => outcome,
        }
    }
}

impl Graphs {
    /// # Safety
    /// As for `Encoder::encode_graph`.
    unsafe fn launch<D: GraphDriver>(
        &mut self,
        list: BoundList<'_>,
        driver: &mut D,
    ) -> Result<GraphLaunch> {
        let buffers = list.call.buffers.iter();
        self.key.clear();
        self.key.push(driver.affinity());
        (self.key).extend(buffers.flat_map(|own| [own.buffer.0.addr() as u64, own.offset as u64]));
        (self.key).extend(list.call.scalars.iter().map(Scalar::bits));

        let suits = |kept: &Kept| {
            kept.key == self.key
                && (kept.graph.downcast_ref()).is_some_and(|own| driver.is_intact(own))
        };
        let kept = match self.kept.iter().rposition(suits) {
            Some(index) => self.kept.remove(index),
            None => {
                let is_idle = |kept: &mut Kept| Arc::get_mut(&mut kept.lease.0).is_some();
                let idle = self.kept.iter_mut().position(is_idle);
                if idle.is_none() && self.kept.len() == MOST_GRAPHS {
                    return Ok(GraphLaunch::Busy);
                }
                let old = idle.and_then(|index| self.kept.remove(index).graph.downcast().ok());
                // SAFETY: the caller's promise. With no lease the old one is not running.
                match unsafe { driver.build(list, old.map(|old| *old)) } {
                    Ok(Some(graph)) => Kept {
                        key: self.key.clone(),
                        graph: Box::new(graph),
                        lease: GraphLease::default(),
                    },
                    Ok(None) => return Ok(GraphLaunch::Absent),
                    Err(fault) => return Ok(GraphLaunch::Refused(fault)),
                }
            }
        };
        let graph = kept
            .graph
            .downcast_ref()
            .expect("it was just found or made");
        // SAFETY: the caller's promise, and the keys are equal.
        let (launched, lease) = (unsafe { driver.launch(graph) }, kept.lease.clone());
        self.kept.push(kept);
        Ok(launched?.map_or_else(GraphLaunch::Refused, |()| GraphLaunch::Started(lease)))
    }
}
