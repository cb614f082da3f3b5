//! What the guards know at one point of a function, and how they state a condition.

use std::collections::HashMap;

use super::builder::{Builder, Known, Number, TRUE};
use super::range::Comparison::{Equal, NotAbove};
use crate::mlir::ir::{Tensor, Value, quoted};
use crate::mlir::source::Origins;

/// Marks an assertion whose operation has been made harmless, so that its failure may be told later.
pub(super) const DEFERRABLE: &str = "taskweft.deferrable";

/// No tensor has more elements. So its size in bytes cannot wrap around.
const MOST_ELEMENTS: i64 = 1 << 48;

/// The body of an operation that runs on the device, once for each element.
pub(super) struct Kernel {
    /// The extent of each loop.
    pub loops: Vec<Number>,
    /// The values of `linalg.index`, with the extents of their loops.
    pub positions: HashMap<usize, Number>,
    /// Whether this is inside a branch or a loop of the body.
    pub is_conditional: bool,
    /// For the host to check unless a loop is empty: a number, its limit and a message.
    pub limits: Vec<(Number, Number, String)>,
}

pub(super) struct Guard<'a, 'o> {
    pub build: Builder<'a>,
    pub origins: &'o Origins,
    /// The name of the operation being guarded.
    pub subject: &'a str,
    /// Those of the tensors with dynamic shapes.
    pub extents: HashMap<usize, Vec<Number>>,
    /// The operands of each `tensor.from_elements`.
    pub elements: HashMap<usize, Vec<Value>>,
    pub kernel: Option<Kernel>,
    /// The messages of the checks that the status tells of.
    pub failures: Vec<String>,
    pub unguarded: Vec<String>,
}

impl Guard<'_, '_> {
    /// Names the operation being guarded, and where it came from.
    pub fn message(&self, problem: &str) -> String {
        let origin = self.origins.describe(self.build.location, self.subject);
        format!("{}: {problem}{origin}", self.subject)
    }

    pub fn give_up(&mut self, reason: &str) {
        let message = self.message(reason);
        if !self.unguarded.contains(&message) {
            self.unguarded.push(message);
        }
    }

    /// A tensor's extents, or none for another value.
    pub fn extents(&mut self, value: &Value) -> Vec<Number> {
        if let Some(extents) = self.extents.get(&value.id) {
            return extents.clone();
        }
        let shape = Tensor::parse(&value.ty).map(|tensor| tensor.shape);
        let extent = |(axis, extent): (usize, Option<usize>)| match extent {
            Some(extent) => Known(extent as i64),
            None => self.build.dimension(value, axis),
        };
        shape
            .into_iter()
            .flatten()
            .enumerate()
            .map(extent)
            .collect()
    }

    /// Stops the call before the operation, unless the condition holds.
    pub fn require(&mut self, condition: &Number, problem: &str) {
        if *condition != TRUE {
            self.assert(condition, &self.message(problem), false);
        }
    }

    /// Fails the call unless the condition holds, but may let it run to its end.
    pub fn expect(&mut self, condition: &Number, problem: &str) {
        if *condition != TRUE {
            self.assert(condition, &self.message(problem), true);
        }
    }

    fn assert(&mut self, condition: &Number, message: &str, is_deferrable: bool) {
        let condition = self.build.operand(condition, "i1");
        let mut assertion = self.build.operation("cf.assert", &[condition], "");
        if is_deferrable || self.kernel.is_some() {
            assertion = assertion.with(DEFERRABLE, "");
        }
        self.build.once(assertion.with("msg", quoted(message)));
    }

    pub fn require_equal(&mut self, a: &Number, b: &Number, problem: &str) {
        let equal = self.build.compare(a, Equal, b);
        self.require(&equal, problem);
    }

    /// Has the host check that `number` is at most `limit`, also from inside a kernel.
    pub fn require_at_most(&mut self, number: &Number, limit: &Number, problem: &str) {
        let message = self.message(problem);
        match &mut self.kernel {
            Some(kernel) => kernel.limits.push((number.clone(), limit.clone(), message)),
            None => {
                let fits = self.build.compare(number, NotAbove, limit);
                self.require(&fits, problem);
            }
        }
    }

    /// Requires that a tensor can have these extents.
    pub fn require_shape(&mut self, extents: &[Number]) {
        let mut room = Known(MOST_ELEMENTS);
        for extent in extents {
            let fits = self.build.compare(extent, NotAbove, &room);
            self.require(&fits, "an extent is negative or too large");
            let divisor = self.build.apply("arith.maxsi", extent, &Known(1));
            room = self.build.apply("arith.divui", &room, &divisor);
        }
    }

    pub fn enter_kernel(&mut self, loops: &[Number]) {
        self.kernel = Some(Kernel {
            loops: loops.into(),
            positions: HashMap::new(),
            is_conditional: false,
            limits: Vec::new(),
        });
    }

    /// Adds what the host must check before the kernel.
    pub fn leave_kernel(&mut self) {
        let Some(kernel) = self.kernel.take() else {
            return;
        };
        for (number, limit, message) in kernel.limits {
            let fits = self.build.compare(&number, NotAbove, &limit);
            if fits != TRUE {
                let is_idle = self.build.is_empty(&kernel.loops);
                let holds = self.build.or(&fits, &is_idle);
                self.assert(&holds, &message, false);
            }
        }
    }
}
