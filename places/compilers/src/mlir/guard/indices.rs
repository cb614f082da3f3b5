//! Keeps computed indices inside their tensors.
//!
//! A kernel cannot stop, so a wrong index is replaced by a harmless one, next to an assertion.

use super::builder::{FALSE, Known, Number, TRUE, Unknown};
use super::loops::{Loops, axes, rank};
use super::range::Comparison::{AtMost, Below, Equal, Less, NotAbove, Unequal};
use super::range::of_type;
use super::state::Guard;
use crate::mlir::ir::{Block, Operation, Tensor, Value};

/// The operations of a source whose result is defined as that of the nearest index in bounds.
const CLAMPING: [&str; 2] = ["stablehlo.gather", "stablehlo.dynamic_gather"];

/// Those that count a negative index from the end, and whose lowering forgets it.
const WRAPPING: [&str; 4] = [
    "torch.aten.index_put",
    "torch.aten.index_put.hacked_twin",
    "torch.aten._index_put_impl",
    "torch.aten._unsafe_index_put.hacked_twin",
];

/// Those whose lowering cuts indices to 32 bits, which may bring a wrong one into bounds.
const NARROWING: [&str; 1] = ["stablehlo.scatter"];

impl<'a> Guard<'a, '_> {
    /// Guards the indices that follow the tensor at `position` among the operands.
    pub fn check_element(&mut self, operation: &mut Operation<'a>, position: usize) -> Option<()> {
        let (tensor, indices) = operation.operands.get_mut(position..)?.split_first_mut()?;
        for (axis, (operand, extent)) in indices.iter_mut().zip(self.extents(tensor)).enumerate() {
            let problem = format!("an index is out of bounds on axis {axis}");
            let index = self.build.index(operand);
            let unconditional = self.kernel.as_ref().filter(|kernel| !kernel.is_conditional);
            if let (Some(kernel), Unknown(value)) = (unconditional, &index)
                && let Some(end) = kernel.positions.get(&value.id).cloned()
            {
                // The host checks the whole loop, and the kernel still reads in order.
                self.require_at_most(&end, &extent, &problem);
            } else if self.build.compare(&index, Below, &extent) != TRUE {
                self.require_at_most(&Known(1), &extent, &problem);
                let index = self.confine(&index, &extent, &FALSE, &problem);
                *operand = self.build.operand(&index, "index");
            }
        }
        Some(())
    }

    /// Gives an index below `extent`, which is not zero. An index that is `unused` may be anything.
    fn confine(
        &mut self,
        index: &Number,
        extent: &Number,
        unused: &Number,
        problem: &str,
    ) -> Number {
        // Several operations of the source may share a location.
        let is_read = self.subject.ends_with("extract") || self.subject.ends_with("gather");
        if is_read && self.origins.is_any(self.build.location, &CLAMPING) {
            let last = self.build.apply("arith.subi", extent, &Known(1));
            let index = self.build.apply("arith.maxsi", index, &Known(0));
            return self.build.apply("arith.minsi", &index, &last);
        }
        let is_inside = self.build.compare(index, Below, extent);
        let holds = self.build.or(&is_inside, unused);
        self.expect(&holds, problem);
        self.build.select(&is_inside, index, &Known(0), "index")
    }

    /// Guards `tensor.extract_slice` or `tensor.insert_slice`, and gives the result's extents.
    pub fn check_slice(&mut self, operation: &mut Operation<'a>) -> Option<Vec<Number>> {
        let (whole, part, [offsets, sizes, strides]) = match operation.segments() {
            Some([part, whole, a, b, c]) => (whole.first()?, part.first()?, [a, b, c]),
            None => {
                let [whole, a, b, c] = operation.segments()?;
                (whole.first()?, operation.results.first()?, [a, b, c])
            }
        };
        let (whole, part) = (whole.clone(), part.clone());
        let mut position = operation.operands.len() - strides.len() - sizes.len() - offsets.len();
        let is_static = operation.attribute("static_offsets")?.integers()?;
        let offsets = self.mixed(operation, "static_offsets", offsets)?;
        let sizes = self.mixed(operation, "static_sizes", sizes)?;
        let strides = self.mixed(operation, "static_strides", strides)?;
        let extents = self.extents(&whole);
        for (axis, extent) in extents.iter().enumerate() {
            let problem = format!("the slice is out of bounds on axis {axis}");
            let (offset, size) = (offsets.get(axis)?, sizes.get(axis)?);
            let [first, last] = self.offsets(size, strides.get(axis)?, extent, &problem);
            let from_first = self.build.compare(&first, AtMost, offset);
            let to_last = self.build.compare(offset, AtMost, &last);
            let is_inside = self.build.and(&from_first, &to_last);
            let is_empty = self.build.is_empty([size]);
            let holds = self.build.or(&is_inside, &is_empty);
            if Known(is_static[axis]) == *offset {
                self.require(&holds, &problem);
            } else {
                self.expect(&holds, &problem);
                let offset = self.build.select(&is_inside, offset, &first, "index");
                operation.operands[position] = self.build.operand(&offset, "index");
                position += 1;
            }
        }

        // The part's type may leave out axes whose size is the constant 1.
        let shape = Tensor::parse(&part.ty)?.shape;
        let stated = operation.attribute("static_sizes")?.integers()?;
        let mut dynamic = (sizes.iter().zip(stated)).filter(|(_, stated)| *stated < 0);
        let size = |extent: &Option<usize>| match extent {
            Some(extent) => Some(Known(*extent as i64)),
            None => Some(dynamic.next()?.0.clone()),
        };
        let sizes: Vec<Number> = shape.iter().map(size).collect::<Option<_>>()?;
        if operation.results.contains(&part) {
            return Some(sizes);
        }
        for (size, extent) in sizes.iter().zip(self.extents(&part)) {
            self.require_equal(size, &extent, "the slice and its source differ in shape");
        }
        Some(extents)
    }

    /// Requires that a slice fits on an axis, and gives the first and the last offset at which it does.
    fn offsets(
        &mut self,
        size: &Number,
        stride: &Number,
        extent: &Number,
        problem: &str,
    ) -> [Number; 2] {
        self.require_at_most(size, extent, problem);
        let build = &mut self.build;
        if *stride == Known(1) {
            return [Known(0), build.apply("arith.subi", extent, size)];
        }
        let [steps, end] = [size, extent].map(|count| {
            let count = build.apply("arith.maxsi", count, &Known(1));
            build.apply("arith.subi", &count, &Known(1))
        });
        // A division, as the product of a wild stride could wrap around.
        let opposite = build.apply("arith.subi", &Known(0), stride);
        let length = build.apply("arith.maxsi", stride, &opposite);
        let length = build.apply("arith.maxui", &length, &Known(1));
        let most_steps = build.apply("arith.divui", &end, &length);
        let fits = build.compare(&steps, NotAbove, &most_steps);
        self.require(&fits, problem);
        let build = &mut self.build;
        let reach = build.apply("arith.muli", &steps, stride);
        let back = build.apply("arith.minsi", &reach, &Known(0));
        let forth = build.apply("arith.maxsi", &reach, &Known(0));
        [(&Known(0), back), (&end, forth)].map(|(a, b)| build.apply("arith.subi", a, &b))
    }

    /// Guards `iree_linalg_ext.gather` or `scatter`. Gives the operation that mends its indices, which
    /// must come before it, and that one's loops.
    pub fn check_rows(&mut self, operation: &mut Operation<'a>) -> Option<(Operation<'a>, Loops)> {
        let [first, indices, mask @ .., last] = &operation.operands[..] else {
            return None;
        };
        let is_gather = operation.name.ends_with("gather");
        let (table, rows) = if is_gather {
            (first, last)
        } else {
            (last, first)
        };
        let (table, rows, loops) = (
            self.extents(table),
            self.extents(rows),
            self.extents(indices),
        );
        let indexed = operation.attribute("dimension_map")?.integers()?;
        let row = table.get(indexed.len()..)?;
        let (batch, part) = rows.split_at_checked(rows.len().checked_sub(row.len())?)?;
        for (part, row) in part.iter().zip(row) {
            self.require_at_most(part, row, "the rows are longer than those of the table");
        }
        for operand in [indices].into_iter().chain(mask) {
            for (count, own) in batch.iter().zip(self.extents(operand)) {
                self.require_equal(count, &own, "the rows and their indices differ in number");
            }
        }
        let limits = indexed
            .iter()
            .map(|&axis| table.get(axis as usize).cloned());
        let limits: Vec<Number> = limits.collect::<Option<_>>()?;

        let output = self.build.empty(&Tensor::parse(&indices.ty)?, &loops);
        let operands = [indices].into_iter().chain(mask).chain([&output]);
        let operands: Vec<_> = operands.map(|o| (o.clone(), axes(0..rank(o)))).collect();
        let element = |(operand, _): &(Value, _)| Some(Tensor::parse(&operand.ty)?.element);
        let arguments = operands
            .iter()
            .map(|o| Some(self.build.value(&*element(o)?)));
        let arguments: Vec<Value> = arguments.collect::<Option<_>>()?;
        self.enter_kernel(&loops);
        let outer = self.build.open();
        self.mend_index(&arguments, &limits, loops.len().saturating_sub(1));
        let operations = self.build.close(outer);
        self.leave_kernel();
        let maps = operands.iter().map(|(_, map)| map.clone()).collect();
        let body = Block::new(arguments, operations);
        let mending = self.build.generic(operands, loops.len(), "parallel", body);
        operation.operands[1] = mending.results[0].clone();
        let extents = loops;
        Some((mending, Loops { maps, extents }))
    }

    /// Writes the body that mends one index. With several limits, the loop `last` says which is its own.
    fn mend_index(&mut self, arguments: &[Value], limits: &[Number], last: usize) {
        let problem = "an index is out of bounds";
        let mut extent = Known(0);
        for (component, limit) in limits.iter().enumerate() {
            self.require_at_most(&Known(1), limit, problem);
            let mut is_own = TRUE;
            if component > 0 {
                let position = self.build.position(last);
                let position = Unknown(self.build.once(position).remove(0));
                is_own = self
                    .build
                    .compare(&position, Equal, &Known(component as i64));
            }
            extent = self.build.select(&is_own, limit, &extent, "index");
        }
        let mut index = self.build.index(&arguments[0]);
        if self.origins.is_any(self.build.location, &WRAPPING) {
            let is_negative = self.build.compare(&index, Less, &Known(0));
            let from_end = self.build.apply("arith.addi", &index, &extent);
            index = self.build.select(&is_negative, &from_end, &index, "index");
        }
        let is_masked = match arguments {
            [_, mask, _] => {
                let mask = self.build.index(mask);
                self.build.compare(&mask, Equal, &Known(0))
            }
            _ => FALSE,
        };
        let index = self.confine(&index, &extent, &is_masked, problem);
        let mut index = self.build.operand(&index, "index");
        if index.ty != arguments[0].ty {
            index = self
                .build
                .compute("arith.index_cast", &[index], &arguments[0].ty);
        }
        let end = self.build.operation("linalg.yield", &[index], "");
        self.build.push(end);
    }

    /// Checks that an `arith.trunci` loses nothing, if it is of an index.
    pub fn check_truncation(&mut self, operation: &Operation<'a>) -> Option<()> {
        if self.origins.is_any(self.build.location, &NARROWING) {
            let (_, greatest) = of_type(&operation.results.first()?.ty)?;
            let index = self.build.index(operation.operands.first()?);
            let fits = (self.build).compare(&index, NotAbove, &Known(greatest as i64));
            self.expect(&fits, "an index is out of bounds");
        }
        Some(())
    }

    /// A processor traps on a division by zero, and on one that overflows.
    pub fn check_division(&mut self, operation: &mut Operation<'a>) -> Option<()> {
        let [dividend, divisor] = &mut operation.operands[..] else {
            return None;
        };
        let (least, _) = of_type(&divisor.ty)?;
        let build = &mut self.build;
        let number = build.index(divisor);
        let mut holds = build.compare(&number, Unequal, &Known(0));
        let is_safe = build.compare(&number, Unequal, &Known(-1));
        if operation.name.ends_with("si") && is_safe != TRUE {
            let dividend = build.index(dividend);
            let is_small = build.compare(&dividend, Unequal, &Known(least as i64));
            let fits = build.or(&is_safe, &is_small);
            holds = build.and(&holds, &fits);
        }
        self.expect(&holds, "a division by zero, or one that overflows");
        let ty = divisor.ty.clone();
        let harmless = (self.build).select(&holds, &Unknown(divisor.clone()), &Known(1), &ty);
        *divisor = self.build.operand(&harmless, &ty);
        Some(())
    }
}
