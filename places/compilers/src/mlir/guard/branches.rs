//! Keeps IREE from mixing up the tensors that the two sides of a branch give.
//!
//! It turns a branch that only chooses into an `arith.select`, and that into a kernel which reads both
//! tensors with the extents of the first.

use std::slice;

use super::state::Guard;
use crate::mlir::ir::{Block, Operation, Tensor, Value};

const BARRIER: &str = "util.optimization_barrier";

impl<'a> Guard<'a, '_> {
    /// Has each side of an `scf.if` or a switch make its own result, unless their extents are the same.
    pub fn keep_sides_apart(&mut self, branch: &mut Operation<'a>) {
        for (position, result) in branch.results.iter().enumerate() {
            let given = |block: &Block<'_>| {
                let value = block.operations.last()?.operands.get(position)?;
                self.extents.get(&value.id)
            };
            let sides: Vec<_> = branch.regions.iter().flatten().map(given).collect();
            if result.has_dynamic_shape() && sides.iter().any(|side| *side != sides[0]) {
                for block in branch.regions.iter_mut().flatten() {
                    self.restate(block, position);
                }
            }
        }
    }

    /// Ties a tensor that a block yields to extents that only this block has. That costs no copy.
    fn restate(&mut self, block: &mut Block<'a>, position: usize) -> Option<()> {
        let last = block.operations.len().checked_sub(1)?;
        let given = block.operations[last].operands.get_mut(position)?;
        let tensor = Tensor::parse(&given.ty)?;
        let outer = self.build.open();
        let (extents, mut operands) = (self.extents(given), vec![given.clone()]);
        for axis in tensor.dynamic_axes() {
            let extent = self.build.operand(&extents[axis], "index");
            operands.push(self.build.compute(BARRIER, &[extent], "index"));
        }
        *given = (self.build).compute("flow.tensor.tie_shape", &operands, &given.ty);
        block.operations.splice(last..last, self.build.close(outer));
        Some(())
    }

    /// Starts a block that is branched to so that IREE neither skips it, nor merges it with its like.
    pub fn keep_block_apart(&mut self, block: &Block<'a>) {
        let is_dynamic = |own: &Operation<'_>| own.operands.iter().any(Value::has_dynamic_shape);
        if self.kernel.is_none() && block.operations.iter().any(|own| own.any(&is_dynamic)) {
            let any = self.build.constant(0, "index");
            let mark = self
                .build
                .operation(BARRIER, slice::from_ref(&any), &any.ty);
            let unique = self.build.values.to_string();
            self.build.push(mark.with("taskweft.block", unique));
        }
    }

    /// A `cf.cond_br` that goes to one block either way is a select already.
    pub fn check_choice(&mut self, branch: &Operation<'a>) -> Option<()> {
        if branch.successors.first() == branch.successors.last() {
            let [_, first, second] = branch.segments()?;
            for (first, second) in first.iter().zip(second) {
                for (a, b) in self.extents(first).iter().zip(self.extents(second)) {
                    self.require_equal(a, &b, "it chooses between tensors that differ in shape");
                }
            }
        }
        Some(())
    }
}
