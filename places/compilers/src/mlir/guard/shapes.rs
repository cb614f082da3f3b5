//! Checks the operations that make or change a shape.

use super::builder::{FALSE, Known, Number, TRUE};
use super::range::Comparison::{Equal, NotAbove};
use super::state::Guard;
use crate::mlir::ir::{Operation, Tensor, Value, list};

/// In a list of static numbers, stands for the next operand.
const DYNAMIC: i64 = i64::MIN;

impl<'a> Guard<'a, '_> {
    /// A list that is partly an attribute and partly operands.
    pub fn mixed(
        &mut self,
        of: &Operation<'_>,
        name: &str,
        operands: &[Value],
    ) -> Option<Vec<Number>> {
        let mut operands = operands.iter();
        let number = |number| match number {
            DYNAMIC => Some(self.build.index(operands.next()?)),
            _ => Some(Known(number)),
        };
        of.attribute(name)?
            .integers()?
            .into_iter()
            .map(number)
            .collect()
    }

    /// The extents of a tensor whose dynamic ones are given as operands.
    pub fn stated_extents(&mut self, of: &Value, operands: &[Value]) -> Option<Vec<Number>> {
        let mut operands = operands.iter();
        let extent = |extent: Option<usize>| match extent {
            Some(extent) => Some(Known(extent as i64)),
            None => Some(self.build.index(operands.next()?)),
        };
        Tensor::parse(&of.ty)?
            .shape
            .into_iter()
            .map(extent)
            .collect()
    }

    /// The extents of `tensor`, which must be those that the operands state.
    fn tied_extents(&mut self, tensor: &Value, operands: &[Value]) -> Option<Vec<Number>> {
        let extents = self.extents(tensor);
        for (stated, actual) in self.stated_extents(tensor, operands)?.iter().zip(&extents) {
            self.require_equal(stated, actual, "a stated extent is not the tensor's");
        }
        Some(extents)
    }

    /// Gives the extents of the result, or `None` for another kind of operation.
    pub fn check_shape(&mut self, operation: &Operation<'a>) -> Option<Vec<Number>> {
        let (operands, result) = (&operation.operands[..], operation.results.first()?);
        let extents = match (operation.name, operands) {
            ("tensor.cast" | "tensor.bitcast", [source]) => {
                Tensor::parse(&source.ty)?;
                return Some(self.extents(source));
            }
            ("flow.tensor.tie_shape", [source, stated @ ..]) => {
                return self.tied_extents(source, stated);
            }
            ("tensor.collapse_shape", [source]) => {
                let extents = self.extents(source);
                let groups = groups(operation, &extents)?;
                return Some(groups.iter().map(|g| self.build.product(g)).collect());
            }
            ("tensor.empty" | "tensor.generate" | "flow.tensor.empty", stated)
            | ("tensor.splat" | "flow.tensor.splat", [_, stated @ ..]) => {
                self.stated_extents(result, stated)?
            }
            ("tensor.expand_shape", [source, stated @ ..]) => {
                let extents = self.mixed(operation, "static_output_shape", stated)?;
                for (group, whole) in groups(operation, &extents)?
                    .iter()
                    .zip(self.extents(source))
                {
                    self.require_same_length(group, &[whole]);
                }
                extents
            }
            ("tensor.reshape", [source, shape]) => {
                let extents = self.read_shape(shape, &Tensor::parse(&result.ty)?);
                let before = Tensor::parse(&source.ty).map(|_| self.extents(source))?;
                self.require_same_length(&extents, &before);
                extents
            }
            ("flow.tensor.reshape", [source, ..]) => {
                let [_, before, after] = operation.segments()?;
                let before = self.tied_extents(source, before)?;
                let extents = self.stated_extents(result, after)?;
                self.require_same_length(&extents, &before);
                extents
            }
            ("tensor.concat", _) => self.concatenate(operation)?,
            ("tensor.pad", _) => self.pad(operation)?,
            _ => return None,
        };
        self.require_shape(&extents);
        Some(extents)
    }

    fn require_same_length(&mut self, a: &[Number], b: &[Number]) {
        let (a, b) = (self.build.product(a), self.build.product(b));
        self.require_equal(&a, &b, "the new shape has another number of elements");
    }

    /// The extents that a tensor holds. IREE reads only the dynamic ones.
    fn read_shape(&mut self, shape: &Value, of: &Tensor) -> Vec<Number> {
        let element = Tensor::parse(&shape.ty).map(|tensor| tensor.element);
        let extent = |(axis, extent): (usize, &Option<usize>)| {
            if let Some(extent) = extent {
                return Known(*extent as i64);
            }
            let listed = self.elements.get(&shape.id).and_then(|all| all.get(axis));
            let value = listed.cloned().unwrap_or_else(|| {
                let operands = [shape.clone(), self.build.constant(axis as i64, "index")];
                (self.build).compute(
                    "tensor.extract",
                    &operands,
                    element.as_deref().unwrap_or("index"),
                )
            });
            self.build.index(&value)
        };
        of.shape.iter().enumerate().map(extent).collect()
    }

    fn concatenate(&mut self, operation: &Operation<'a>) -> Option<Vec<Number>> {
        let along = operation.attribute("dim")?.integer()? as usize;
        let mut extents = self.extents(operation.operands.first()?);
        for (position, operand) in operation.operands.iter().enumerate().skip(1) {
            for (axis, (all, own)) in extents.iter_mut().zip(self.extents(operand)).enumerate() {
                if axis == along {
                    *all = self.build.apply("arith.addi", all, &own);
                } else {
                    let problem =
                        format!("axis {axis} of operand {position} does not match operand 0");
                    self.require_equal(all, &own, &problem);
                }
            }
        }
        Some(extents)
    }

    fn pad(&mut self, operation: &Operation<'a>) -> Option<Vec<Number>> {
        let [source, low, high] = operation.segments()?;
        let mut extents = self.extents(source.first()?);
        for (name, operands) in [("static_low", low), ("static_high", high)] {
            for (extent, padding) in extents
                .iter_mut()
                .zip(self.mixed(operation, name, operands)?)
            {
                let fits = self.build.compare(&padding, NotAbove, &Known(i64::MAX / 4));
                self.require(&fits, "a padding is negative or too large");
                *extent = self.build.apply("arith.addi", extent, &padding);
            }
        }
        Some(extents)
    }

    /// IREE drops the checks that an assumption makes needless, so the assumption is checked.
    pub fn check_assumptions(&mut self, operation: &mut Operation<'a>) -> Option<()> {
        let lists = operation.attribute("assumptions")?.items()?;
        for (operand, alternatives) in operation.operands.iter().zip(lists) {
            let (number, alternatives) = (self.build.unsigned(operand), alternatives.items()?);
            let mut any = if alternatives.is_empty() { TRUE } else { FALSE };
            for assumption in alternatives {
                let stated = |key, or| assumption.get(key).map_or(Some(or), |a| a.integer());
                let divisor = Known(stated("udiv", 1)?.max(1));
                let rest = self.build.apply("arith.remui", &number, &divisor);
                let conditions = [
                    self.build
                        .compare(&Known(stated("umin", 0)?), NotAbove, &number),
                    self.build
                        .compare(&number, NotAbove, &Known(stated("umax", -1)?)),
                    self.build.compare(&rest, Equal, &Known(0)),
                ];
                let all = conditions
                    .iter()
                    .fold(TRUE, |all, one| self.build.and(&all, one));
                any = self.build.or(&any, &all);
            }
            self.require(
                &any,
                "a number is not in the range that the function assumes",
            );
        }
        if self.kernel.is_some() {
            // A kernel goes on after a failed check, and then needs those others.
            let nothing = operation
                .operands
                .iter()
                .map(|_| "[#util.int.assumption<>]");
            operation.set("assumptions", format!("[{}]", list(nothing)));
        }
        Some(())
    }

    /// Records the extents of a result, which must agree with its type.
    pub fn define(&mut self, result: &Value, mut extents: Vec<Number>) {
        let shape = Tensor::parse(&result.ty).map(|tensor| tensor.shape);
        for (axis, (extent, stated)) in extents
            .iter_mut()
            .zip(shape.unwrap_or_default())
            .enumerate()
        {
            if let Some(stated) = stated.map(|stated| Known(stated as i64)) {
                let problem = format!("axis {axis} does not have the extent of the result's type");
                self.require_equal(extent, &stated, &problem);
                *extent = stated;
            }
        }
        if result.has_dynamic_shape() {
            self.extents.insert(result.id, extents);
        }
    }
}

/// The extents, in the groups of a reshape.
fn groups(reshape: &Operation<'_>, extents: &[Number]) -> Option<Vec<Vec<Number>>> {
    let groups = reshape.attribute("reassociation")?.items()?.into_iter();
    let extent = |axis: i64| extents.get(axis as usize).cloned();
    (groups.map(|group| group.integers()?.into_iter().map(extent).collect())).collect()
}
