//! Follows a history in program order, and panics at the first thing that the contract does not allow.
//!
//! For each step it works out whether it can succeed and how it can fail. The handle and the record of
//! the body's calls must agree with that. Where they settle a race, the model goes on from what happened.

mod cell;
mod count;
mod ending;
mod graphs;
mod statements;
mod steps;

use std::collections::{HashMap, HashSet};

use taskweft::ErrorKind;

use super::program::{Faults, Program, Script};
use super::run::{History, ScriptHistory};
use super::script::Seen;
use cell::Cell;
use count::Count;

/// Like `assert!`, and says where.
macro_rules! require {
    ($checker:expr, $condition:expr, $($message:tt)*) => {
        assert!(
            $condition,
            "script {}, statement {}: {}; seen: {:?}",
            $checker.number,
            $checker.at,
            format_args!($($message)*),
            $checker.seen()
        )
    };
}
use require;

/// How much was checked, so that programs in which everything fails cannot pass unnoticed.
#[derive(Debug, Default)]
pub struct Coverage {
    succeeded: usize,
    failed: usize,
    /// Steps whose outcome stayed open.
    undecided: usize,
    /// Digests and copies that were compared with known values.
    compared: usize,
    /// Reports of at least one failure whose count could have only one value.
    exact_reports: usize,
    /// Passes of loops and branches, and steps of bound graphs, that surely succeeded.
    good_passes: usize,
    good_bound_steps: usize,
    /// Loops and branches that surely ended early.
    stopped_loops: usize,
}

impl Coverage {
    /// The passes of loops and branches, and the steps of bound graphs, that surely succeeded.
    pub fn of_graphs(&self) -> [usize; 2] {
        [self.good_passes, self.good_bound_steps]
    }

    pub fn is_enough(&self) -> bool {
        let steps = self.succeeded + self.failed + self.undecided;
        self.compared > steps / 3
            && self.failed > steps / 20
            && self.undecided < steps / 5
            && self.exact_reports > 0
            && self.good_passes > 100
            && self.good_bound_steps > 50
            && self.stopped_loops > 20
    }
}

pub fn check(program: &Program, history: &History, coverage: &mut Coverage) {
    let (mut due, mut reported) = (Count::default(), history.reported);
    for (number, (script, own)) in program.scripts.iter().zip(&history.scripts).enumerate() {
        let mut checker = Checker {
            script,
            history: own,
            number,
            at: 0,
            faults: program.settings.faults,
            cells: Vec::new(),
            cancelled: HashSet::new(),
            due: HashMap::new(),
            reported: 0,
            culprits: HashSet::new(),
            blamed: Vec::new(),
            coverage,
        };
        for at in 0..script.statements.len() {
            if at == script.closes_at && history.lost_in_closing {
                checker.faults = Faults::Loss;
            }
            checker.at = at;
            checker.statement();
        }
        checker.check_blame();
        due += checker.due.remove(&None).unwrap_or_default();
        reported += checker.reported;
    }
    assert!(
        due.allows(reported),
        "the context reported {reported} failures, of {due:?}"
    );
    coverage.exact_reports += usize::from(reported > 0 && due.least == due.most);
}

/// How a task may end.
#[derive(Debug)]
struct Prospect {
    can_start: bool,
    /// What can stop it, apart from its own code.
    obstacles: Vec<ErrorKind>,
}

impl Prospect {
    fn allow(&mut self, kind: ErrorKind, possible: bool, certain: bool) {
        if possible || certain {
            self.obstacles.push(kind);
        }
        self.can_start &= !certain;
    }
}

/// Whether a submission's group may stop it, and whether it must.
#[derive(Clone, Copy)]
struct Cancellation {
    possible: bool,
    certain: bool,
    /// An earlier pass of a loop around it may have failed.
    by_loop: bool,
}

/// What the model makes of one step.
struct Verdict {
    /// `None` if a race decided, and nothing shows which way.
    succeeded: Option<bool>,
    kinds: Vec<ErrorKind>,
}

struct Checker<'a> {
    script: &'a Script,
    history: &'a ScriptHistory,
    number: usize,
    /// The statement.
    at: usize,
    faults: Faults,
    cells: Vec<Cell>,
    cancelled: HashSet<usize>,
    /// The failures that nobody took, by the group that is to report them, or `None` for the context.
    due: HashMap<Option<usize>, Count>,
    /// By this script's calls of `wait_all`.
    reported: usize,
    /// Steps that may have failed other than by being skipped.
    culprits: HashSet<usize>,
    /// Each step that an error named as its first cause, with that error's statement.
    blamed: Vec<(usize, usize)>,
    coverage: &'a mut Coverage,
}

impl<'a> Checker<'a> {
    fn seen(&self) -> &'a Seen {
        &self.history.seen[self.at]
    }

    fn cells_of(&self, view: usize) -> &'a [usize] {
        &self.script.views[view].cells
    }
}
