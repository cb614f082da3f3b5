//! A program as plain data. Views, steps, graphs and groups are named by their index in their script.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

/// The elements of every whole.
pub const LEN: usize = 24;
pub const WHOLE_BYTES: usize = LEN * size_of::<u64>();
pub const PLACES: usize = 3;
pub const MOST_INPUTS: usize = 3;
pub const CLASS: &str = "scarce";
pub const MEMORY_BUDGET: usize = 100;

pub struct Program {
    pub settings: Settings,
    /// Each has data of its own. Its statements take effect in order, on whichever thread is free.
    pub scripts: Vec<Script>,
}

#[derive(Debug)]
pub struct Settings {
    pub drivers: Drivers,
    pub threads: usize,
    pub workers: usize,
    pub max_pending_tasks: usize,
    pub class_limit: usize,
    /// Failures that nobody takes go to a hook, and not to `wait_all`.
    pub hook: bool,
    pub faults: Faults,
    pub place_budget: usize,
    pub places: [PlaceSettings; PLACES],
    /// For the faults, the jitter and the threads' choices.
    pub noise: u64,
}

/// What the places are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Drivers {
    Simulated,
    /// CUDA and HIP on the driver double, where replays become the drivers' own graphs.
    Double,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Faults {
    None,
    /// Driver calls fail, which loses no contents.
    Transient,
    /// Devices are lost.
    Loss,
}

#[derive(Debug)]
pub struct PlaceSettings {
    pub streams: usize,
    pub max_in_flight: Option<usize>,
    pub jitter: Duration,
    pub separate_driver: bool,
}

#[derive(Default)]
pub struct Script {
    pub views: Vec<View>,
    pub steps: Vec<Step>,
    pub graphs: Vec<GraphPlan>,
    pub groups: Vec<GroupPlan>,
    pub statements: Vec<Statement>,
    /// The statements from this one on run after the context has closed.
    pub closes_at: usize,
}

/// A whole, a part of a split, or a view of any of these.
pub struct View {
    pub form: Form,
    /// Planes, rows and columns. Unused axes come first.
    pub extents: [usize; 3],
    /// Where its elements lie in the model, in row-major order.
    pub cells: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    Slice,
    Matrix,
    Volume,
    Frozen,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Read,
    Write,
    Overwrite,
    Commute,
    Sum,
    Max,
    /// An ordered reduction, whose operation shows the order.
    Ordered,
}

#[derive(Clone, Copy, Debug)]
pub struct Use {
    pub view: usize,
    pub mode: Mode,
    pub intact: bool,
}

/// One task, or one node of a graph.
#[derive(Clone, Debug)]
pub struct Step {
    /// Its own number or, in a bound graph, that of the step that was recorded.
    pub origin: usize,
    pub kind: Kind,
    /// In the order of a kernel's buffers: reads, writes and reductions, each by form.
    pub uses: Vec<Use>,
    /// Earlier steps, whose results it takes.
    pub inputs: Vec<usize>,
    /// Set for a loop over places whose source has the shape of its target, and is read by blocks.
    pub halo: Option<usize>,
    pub flaw: Option<Flaw>,
    pub slow: bool,
    pub priority: i32,
    pub in_class: bool,
    pub memory: usize,
    pub result_memory: usize,
    pub scratch: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Host,
    /// On this place, or on any.
    Launch(Option<usize>),
    Loop,
    /// A loop over all places, in blocks of this many indices or in one block each.
    Spread(Option<usize>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    Errs,
    Panics,
    /// It also reads what it writes.
    Repeats,
    /// Its scratch memory exceeds the place's budget.
    TooLarge,
}

/// A `test` is a step. A bound graph is a copy of the plan, with steps on the new data.
#[derive(Clone, Debug)]
pub enum GraphPlan {
    Steps(Range<usize>),
    Nest(Vec<usize>),
    Repeat {
        body: usize,
        passes: usize,
    },
    While {
        test: usize,
        body: usize,
        passes: usize,
    },
    Branch {
        test: usize,
        holds: bool,
        then: usize,
        otherwise: Option<usize>,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct GroupPlan {
    pub limit: usize,
    pub deadline: Option<Duration>,
    pub is_cancelled: bool,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Wait,
    Drop,
    Detach,
    /// It is a scope, which borrows this view's contents.
    Scope(usize),
}

#[derive(Clone, Copy, Debug)]
pub enum Statement {
    Create {
        view: usize,
        written: bool,
    },
    /// Into the next views. A slice is cut as one row.
    Split {
        parent: usize,
        rows: usize,
        cols: usize,
    },
    /// Makes the next view, from a start and an end on each of three axes.
    View {
        parent: usize,
        ends: [[usize; 2]; 3],
    },
    Forget(usize),
    Record(usize),
    /// Drops a graph, whose replays may still run.
    Discard(usize),
    Bind {
        graph: usize,
        bound: usize,
        /// Each recorded whole, and the new one.
        wholes: [Option<[usize; 2]>; 2],
        /// So many of the next views are made by the runtime, and have no handle.
        views: usize,
    },
    Submit(Submission),
    Copy(usize, Fate),
    Take(usize),
    ClearFailure(usize),
    Prefetch {
        view: usize,
        place: usize,
    },
    Pin {
        view: usize,
        place: usize,
    },
    Unpin {
        view: usize,
        place: usize,
    },
    Hold(usize),
    Release(usize),
    Open(usize),
    Cancel(usize),
    End(usize),
    /// Waits for the handles that were kept.
    Settle,
    WaitAll,
}

#[derive(Clone, Copy, Debug)]
pub struct Submission {
    pub work: Work,
    pub group: Option<usize>,
    pub way: Way,
    /// A task submits it.
    pub nested: bool,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug)]
pub enum Work {
    Step(usize),
    Replay(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    /// `run`, `launch`, `parallel_for` or `replay`, with no `Prepared`.
    Direct,
    Blocking,
    Try,
    Async,
}

/// What becomes of a handle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Wait,
    Keep,
    Drop,
    Input { flattened: bool },
}

impl Form {
    /// Those of a whole.
    pub fn extents(self) -> [usize; 3] {
        match self {
            Self::Slice | Self::Frozen => [1, 1, LEN],
            Self::Matrix => [1, 4, 6],
            Self::Volume => [4, 2, 3],
        }
    }

    /// The first axis that is in use.
    pub fn outermost(self) -> usize {
        match self {
            Self::Slice | Self::Frozen => 2,
            Self::Matrix => 1,
            Self::Volume => 0,
        }
    }
}

impl Mode {
    pub fn reduces(self) -> bool {
        matches!(self, Self::Sum | Self::Max | Self::Ordered)
    }

    /// Whether neighbours of this mode may start, and so fail, in any order.
    pub fn reorders(self) -> bool {
        self == Self::Commute || self.reduces()
    }
}

impl Kind {
    pub fn on_host(self) -> bool {
        matches!(self, Self::Host | Self::Loop)
    }

    pub fn is_loop(self) -> bool {
        matches!(self, Self::Loop | Self::Spread(_))
    }
}

impl View {
    pub fn overlaps(&self, other: &Self) -> bool {
        // An empty view is still one datum.
        std::ptr::eq(self, other) || self.cells.iter().any(|cell| other.cells.contains(cell))
    }

    /// The elements in one index of its outermost axis.
    pub fn row_len(&self) -> usize {
        self.extents[self.form.outermost() + 1..].iter().product()
    }

    pub fn part(&self, ends: [[usize; 2]; 3]) -> Self {
        let [_, rows, cols] = self.extents;
        let is_inside = |at: usize| {
            let point = [at / (rows * cols), at / cols % rows, at % cols];
            (point.iter().zip(ends)).all(|(own, [start, end])| (start..end).contains(own))
        };
        let inside = (0..self.cells.len()).filter(|&at| is_inside(at));
        Self {
            form: self.form,
            extents: ends.map(|[start, end]| end - start),
            cells: inside.map(|at| self.cells[at]).collect(),
        }
    }
}

impl Script {
    /// Those that it may run, in their recorded order.
    pub fn step_numbers(&self, work: Work) -> Vec<usize> {
        let graph = match work {
            Work::Step(step) => return vec![step],
            Work::Replay(graph) => graph,
        };
        let (test, parts) = match self.graphs[graph].clone() {
            GraphPlan::Steps(steps) => return steps.collect(),
            GraphPlan::Nest(graphs) => (None, graphs),
            GraphPlan::Repeat { body, .. } => (None, vec![body]),
            GraphPlan::While { test, body, .. } => (Some(test), vec![body]),
            GraphPlan::Branch {
                test,
                then,
                otherwise,
                ..
            } => (Some(test), [then].into_iter().chain(otherwise).collect()),
        };
        let nested = (parts.into_iter()).flat_map(|own| self.step_numbers(Work::Replay(own)));
        test.into_iter().chain(nested).collect()
    }

    pub fn steps_of(&self, work: Work) -> impl Iterator<Item = &Step> {
        (self.step_numbers(work).into_iter()).map(|id| &self.steps[id])
    }

    /// The number that a step's body is called with. A launch's is a parameter, which a binding changes.
    pub fn called_as(&self, id: usize) -> usize {
        match &self.steps[id] {
            step if step.kind.on_host() => step.origin,
            _ => id,
        }
    }

    /// How often a step's body is called: for a loop, once for each element that it writes.
    pub fn indices(&self, step: &Step) -> usize {
        if step.kind.is_loop() {
            self.views[step.uses[1].view].cells.len()
        } else {
            1
        }
    }

    /// Which elements of its source one index of a loop reads.
    pub fn window(&self, step: &Step, index: usize) -> Range<usize> {
        let source = &self.views[step.uses[0].view];
        let Some(halo) = step.halo else {
            return 0..source.cells.len();
        };
        let (row, own) = (source.row_len(), index / source.row_len());
        own.saturating_sub(halo) * row..source.cells.len().min((own + halo + 1) * row)
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:?}", self.settings)?;
        for (number, script) in self.scripts.iter().enumerate() {
            writeln!(f, "script {number}, closing at {}", script.closes_at)?;
            for (at, statement) in script.statements.iter().enumerate() {
                writeln!(f, "{at:4} {statement:?}")?;
                let steps = match *statement {
                    Statement::Record(graph) | Statement::Bind { bound: graph, .. } => {
                        writeln!(f, "       {:?}", script.graphs[graph])?;
                        script.step_numbers(Work::Replay(graph))
                    }
                    Statement::Submit(Submission {
                        work: Work::Step(step),
                        ..
                    }) => vec![step],
                    Statement::Open(group) => {
                        writeln!(f, "       {:?}", script.groups[group])?;
                        Vec::new()
                    }
                    _ => Vec::new(),
                };
                for step in steps {
                    writeln!(f, "       {step}: {:?}", script.steps[step])?;
                }
            }
            for (at, View { form, cells, .. }) in script.views.iter().enumerate() {
                writeln!(f, "view {at}: {form:?} {cells:?}")?;
            }
        }
        Ok(())
    }
}
