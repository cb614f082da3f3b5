//! Draws graphs: of steps, of other graphs, and bound to other data.

use std::collections::HashMap;

use super::{Author, WHOLES, pick};
use crate::model::program::*;

/// Only graphs that run at most so many steps become part of another.
const LONGEST_NESTED: usize = 24;

/// The copies that a binding makes of graphs and views, each by its original.
#[derive(Default)]
struct Copies {
    /// Each whole that is replaced, and what replaces it.
    wholes: Vec<[usize; 2]>,
    graphs: HashMap<usize, usize>,
    views: HashMap<usize, usize>,
}

impl Author {
    fn add_graph(&mut self, plan: GraphPlan) -> usize {
        self.script.graphs.push(plan);
        self.script.graphs.len() - 1
    }

    fn build(&mut self, plan: GraphPlan) -> usize {
        let graph = self.add_graph(plan);
        self.say(Statement::Record(graph));
        self.graphs.push(graph);
        graph
    }

    fn record(&mut self, most: usize) -> usize {
        let first = self.script.steps.len();
        let more = 2 * usize::from(self.drivers == Drivers::Double);
        for _ in 0..more + self.rng.usize(1..=most) {
            self.step(true);
        }
        // Plain launches on one place become command lists.
        let steps = first..self.script.steps.len();
        let is_picked = self.script.graphs.len().is_multiple_of(2) && steps.end.is_multiple_of(2);
        if is_picked || (self.drivers == Drivers::Double && self.chance(80)) {
            let kind = Kind::Launch(Some(first % PLACES));
            for id in steps {
                let flaw = self.possible(self.script.steps[id].flaw, kind);
                let step = &mut self.script.steps[id];
                if !step.kind.is_loop() {
                    (step.kind, step.flaw, step.slow) = (kind, flaw, false);
                    if step.scratch <= self.place_budget {
                        step.scratch = 0;
                    }
                }
            }
        }
        self.build(GraphPlan::Steps(first..self.script.steps.len()))
    }

    /// Adds a graph that can be replayed.
    pub(super) fn graph(&mut self) -> usize {
        if self.chance(40) {
            let most = pick(&mut self.rng, &[2, 4, 12, 80]);
            return self.record(most);
        }
        let plan = match self.rng.u32(..4) {
            0 => GraphPlan::Nest((0..self.rng.usize(1..=3)).map(|_| self.part()).collect()),
            1 => GraphPlan::Repeat {
                body: self.part(),
                passes: self.rng.usize(1..=3),
            },
            2 => GraphPlan::While {
                body: self.part(),
                passes: self.rng.usize(..=2),
                test: self.condition(),
            },
            _ => GraphPlan::Branch {
                then: self.part(),
                otherwise: self.rng.bool().then(|| self.part()),
                holds: self.rng.bool(),
                test: self.condition(),
            },
        };
        self.build(plan)
    }

    /// A short graph, old or new.
    fn part(&mut self) -> usize {
        let graph = match self.rng.u32(..4) {
            0 if !self.graphs.is_empty() => pick(&mut self.rng, &self.graphs),
            1 => self.graph(),
            _ => return self.record(3),
        };
        match self.length(graph) {
            ..=LONGEST_NESTED => graph,
            _ => self.record(3),
        }
    }

    /// The most steps that a replay runs.
    fn length(&self, graph: usize) -> usize {
        match &self.script.graphs[graph] {
            GraphPlan::Steps(steps) => steps.len(),
            GraphPlan::Nest(graphs) => graphs.iter().map(|&own| self.length(own)).sum(),
            GraphPlan::Repeat { body, passes } => passes * self.length(*body),
            GraphPlan::While { body, passes, .. } => (passes + 1) * (1 + self.length(*body)),
            GraphPlan::Branch {
                then, otherwise, ..
            } => 1 + self.length(*then) + otherwise.map_or(0, |own| self.length(own)),
        }
    }

    /// A host task that only reads.
    fn condition(&mut self) -> usize {
        let (view, origin) = (self.view(), self.script.steps.len());
        let step = Step {
            origin,
            kind: Kind::Host,
            uses: vec![self.changing(view, &[Mode::Read])],
            inputs: Vec::new(),
            halo: None,
            flaw: self.chance(self.flaws).then_some(Flaw::Panics),
            slow: self.chance(10),
            priority: 0,
            in_class: false,
            memory: 0,
            result_memory: 0,
            scratch: 0,
        };
        self.script.steps.push(step);
        origin
    }

    pub(super) fn uses(&self, graph: usize, whole: usize) -> bool {
        let (script, work) = (&self.script, Work::Replay(graph));
        let mut uses = script.steps_of(work).flat_map(|step| &step.uses);
        uses.any(|used| script.views[used.view].overlaps(&script.views[whole]))
    }

    /// Has two wholes of one form change places in a graph, if it can be done.
    pub(super) fn bind(&mut self, graph: usize) -> Option<usize> {
        let steps = self.script.step_numbers(Work::Replay(graph));
        // A step and a bound copy of it have one parameter, which cannot tell both their numbers.
        let origin = |id: usize| self.script.steps[id].origin;
        let is_ambiguous =
            |&id: &usize| (steps.iter()).any(|&n| n != id && origin(n) == origin(id));
        if steps.len() > LONGEST_NESTED || steps.iter().any(is_ambiguous) {
            return None;
        }
        let at = self.rng.usize(..WHOLES);
        let [a, b] = [at, (at + 2) % WHOLES].map(|at| self.wholes[at][0]);
        let mut copies = Copies::default();
        let is_used = |&[whole, _]: &[usize; 2]| self.uses(graph, whole);
        copies.wholes = [[a, b], [b, a]].into_iter().filter(is_used).collect();
        let views = self.script.views.len();
        let bound = self.copy_graph(graph, &mut copies);
        self.say(Statement::Bind {
            graph,
            bound,
            wholes: [0, 1].map(|at| copies.wholes.get(at).copied()),
            views: self.script.views.len() - views,
        });
        self.graphs.push(bound);
        Some(bound)
    }

    fn copy_graph(&mut self, graph: usize, copies: &mut Copies) -> usize {
        if let Some(&copy) = copies.graphs.get(&graph) {
            return copy;
        }
        let mut plan = self.script.graphs[graph].clone();
        let (mut test, mut parts) = (None, Vec::new());
        match &mut plan {
            GraphPlan::Steps(steps) => {
                let first = self.script.steps.len();
                steps.clone().for_each(|id| _ = self.copy_step(id, copies));
                *steps = first..self.script.steps.len();
            }
            GraphPlan::Nest(graphs) => parts.extend(graphs),
            GraphPlan::Repeat { body, .. } => parts.push(body),
            GraphPlan::While {
                test: own, body, ..
            } => (test, parts) = (Some(own), vec![body]),
            GraphPlan::Branch {
                test: own,
                then,
                otherwise,
                ..
            } => (test, parts) = (Some(own), [then].into_iter().chain(otherwise).collect()),
        }
        (test.into_iter()).for_each(|id| *id = self.copy_step(*id, copies));
        (parts.into_iter()).for_each(|own| *own = self.copy_graph(*own, copies));
        let copy = self.add_graph(plan);
        copies.graphs.insert(graph, copy);
        copy
    }

    fn copy_step(&mut self, id: usize, copies: &mut Copies) -> usize {
        let mut step = self.script.steps[id].clone();
        (step.uses.iter_mut()).for_each(|used| used.view = self.copy_view(used.view, copies));
        self.script.steps.push(step);
        self.script.steps.len() - 1
    }

    fn copy_view(&mut self, view: usize, copies: &mut Copies) -> usize {
        let views = &mut self.script.views;
        let holds_it = |&&[whole, _]: &&[usize; 2]| views[whole].overlaps(&views[view]);
        match copies.wholes.iter().find(holds_it) {
            None => view,
            Some(&[whole, new]) if whole == view => new,
            Some(&[whole, new]) => *copies.views.entry(view).or_insert_with(|| {
                let moved = |cell: &usize| cell - views[whole].cells[0] + views[new].cells[0];
                let cells = views[view].cells.iter().map(moved).collect();
                let View { form, extents, .. } = views[view];
                views.push(View {
                    form,
                    extents,
                    cells,
                });
                views.len() - 1
            }),
        }
    }
}
