//! Writes operations. Arithmetic on indices is folded where its outcome is known, and never repeated.

use std::borrow::Cow;
use std::collections::HashMap;
use std::{mem, slice};

use super::range::{self, Comparison, Range};
use crate::mlir::ir::{Block, Dictionary, Operation, Tensor, Type, Value, list};

/// An `index`, or a condition.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Number {
    Known(i64),
    Unknown(Value),
}

pub(super) use Number::{Known, Unknown};

pub(super) const TRUE: Number = Known(-1);
pub(super) const FALSE: Number = Known(0);

/// An operation's name, operands and attributes.
type Key<'a> = (&'a str, Vec<Value>, Dictionary<'a>);

#[derive(Default)]
pub(super) struct Builder<'a> {
    /// Every value's id is less.
    pub values: usize,
    /// That of the operations to come.
    pub location: &'a str,
    /// The block being written.
    operations: Vec<Operation<'a>>,
    ranges: HashMap<usize, Range>,
    /// Integers that are another's value, perhaps in another type.
    copies: HashMap<usize, Number>,
    /// The results of what this block and those around it have computed.
    computed: HashMap<Key<'a>, Vec<Value>>,
    /// The keys of `computed` that this block added.
    added: Vec<Key<'a>>,
}

/// What [`Builder::close`] needs to go on with the outer block.
pub(super) struct Outer<'a>(Vec<Operation<'a>>, Vec<Key<'a>>, &'a str);

impl<'a> Builder<'a> {
    /// Starts a block inside the current one.
    pub fn open(&mut self) -> Outer<'a> {
        let (operations, added) = (mem::take(&mut self.operations), mem::take(&mut self.added));
        Outer(operations, added, self.location)
    }

    pub fn close(&mut self, Outer(operations, added, location): Outer<'a>) -> Vec<Operation<'a>> {
        for key in mem::replace(&mut self.added, added) {
            self.computed.remove(&key);
        }
        self.location = location;
        mem::replace(&mut self.operations, operations)
    }

    pub fn value(&mut self, ty: impl Into<Type>) -> Value {
        self.values += 1;
        Value {
            id: self.values - 1,
            ty: ty.into(),
        }
    }

    /// An operation that is in no block yet.
    pub fn operation(&mut self, name: &'a str, operands: &[Value], ty: &str) -> Operation<'a> {
        Operation {
            name,
            results: Vec::from_iter((!ty.is_empty()).then(|| self.value(ty))),
            operands: operands.into(),
            location: self.location,
            ..Operation::default()
        }
    }

    pub fn push(&mut self, operation: Operation<'a>) {
        if let [result] = &operation.results[..] {
            if let Some(range) = self.range_of(&operation) {
                self.ranges.insert(result.id, range);
            }
            if let ("arith.index_cast", [source]) = (operation.name, &operation.operands[..])
                && ["index", "i64"].contains(&&*result.ty)
                && (&*source.ty == "index" || self.copies.contains_key(&source.id))
            {
                let number = self.index(source);
                self.copies.insert(result.id, number);
            }
        }
        self.operations.push(operation);
    }

    /// Adds an operation unless its like is in scope, and gives its results.
    pub fn once(&mut self, operation: Operation<'a>) -> Vec<Value> {
        // An assertion with another message is the same assertion.
        let attributes = (operation.attributes.iter()).filter(|(name, _)| *name != "msg");
        let mut attributes: Dictionary<'a> = attributes.cloned().collect();
        attributes.extend((operation.results.iter()).map(|r| ("", Cow::from(r.ty.to_string()))));
        let key = (operation.name, operation.operands.clone(), attributes);
        if let Some(results) = self.computed.get(&key) {
            return results.clone();
        }
        let results = operation.results.clone();
        self.computed.insert(key.clone(), results.clone());
        self.added.push(key);
        self.push(operation);
        results
    }

    /// The result of an operation that has no effect and no attribute.
    pub fn compute(&mut self, name: &'a str, operands: &[Value], ty: &str) -> Value {
        let operation = self.operation(name, operands, ty);
        self.once(operation).remove(0)
    }

    pub fn constant(&mut self, value: i64, ty: &str) -> Value {
        let text = match ty {
            "i1" => (value != 0).to_string(),
            _ if ty.starts_with("tensor") => format!("dense<{value}> : {ty}"),
            _ => format!("{value} : {ty}"),
        };
        let constant = self.operation("arith.constant", &[], ty);
        self.once(constant.with("value", text)).remove(0)
    }

    /// A number as an operand. A known one takes the type `ty`.
    pub fn operand(&mut self, number: &Number, ty: &str) -> Value {
        match number {
            Known(value) => self.constant(*value, ty),
            Unknown(value) => value.clone(),
        }
    }

    /// An integer of any type as an `index`, with its sign.
    pub fn index(&mut self, value: &Value) -> Number {
        match (self.copies.get(&value.id), self.number(value.clone())) {
            (Some(copy), _) => copy.clone(),
            (_, Unknown(value)) if &*value.ty != "index" => {
                Unknown(self.compute("arith.index_cast", &[value], "index"))
            }
            (_, number) => number,
        }
    }

    /// The same, with no sign.
    pub fn unsigned(&mut self, value: &Value) -> Number {
        match &*value.ty {
            "index" | "i64" => self.index(value),
            _ => Unknown(self.compute("arith.index_castui", slice::from_ref(value), "index")),
        }
    }

    /// Records that `value` is equal to `number`.
    pub fn equate(&mut self, value: &Value, number: Number) {
        self.ranges.insert(value.id, self.range(&number));
        self.copies.insert(value.id, number);
    }

    /// Records that `value` is not negative, and less than `end`.
    pub fn bound(&mut self, value: &Value, end: &Number) {
        let last = (self.range(end).1 - 1).max(0);
        self.ranges.insert(value.id, (0, last));
    }

    /// Reads a tensor's extent.
    pub fn dimension(&mut self, tensor: &Value, axis: usize) -> Number {
        let axis = self.constant(axis as i64, "index");
        let extent = self.compute("tensor.dim", &[tensor.clone(), axis], "index");
        self.ranges.insert(extent.id, (0, i64::MAX.into()));
        Unknown(extent)
    }

    /// A binary operation of `arith`, on indices.
    pub fn apply(&mut self, name: &'a str, a: &Number, b: &Number) -> Number {
        match (name, a, b) {
            ("arith.addi" | "arith.subi", same, Known(0))
            | ("arith.addi", Known(0), same)
            | ("arith.muli" | "arith.divui", same, Known(1))
            | ("arith.muli", Known(1), same) => return same.clone(),
            _ => {}
        }
        let operation = self.operation(name, &[], "index");
        if let Some((low, high)) = range::of_result(&operation, &[self.range(a), self.range(b)])
            && low == high
        {
            return Known(low as i64);
        }
        let operands = [a, b].map(|number| self.operand(number, "index"));
        Unknown(self.compute(name, &operands, "index"))
    }

    pub fn product(&mut self, factors: &[Number]) -> Number {
        (factors.iter()).fold(Known(1), |all, one| self.apply("arith.muli", &all, one))
    }

    pub fn compare(&mut self, a: &Number, comparison: Comparison, b: &Number) -> Number {
        let decided = match a == b {
            true => comparison.decide((0, 0), (0, 0)),
            false => comparison.decide(self.range(a), self.range(b)),
        };
        if let Some(holds) = decided {
            return if holds { TRUE } else { FALSE };
        }
        let operands = [a, b].map(|number| self.operand(number, "index"));
        let operation = self.operation("arith.cmpi", &operands, "i1");
        let predicate = format!("{} : i64", comparison as u8);
        Unknown(self.once(operation.with("predicate", predicate)).remove(0))
    }

    pub fn and(&mut self, a: &Number, b: &Number) -> Number {
        self.connect("arith.andi", FALSE, a, b)
    }

    pub fn or(&mut self, a: &Number, b: &Number) -> Number {
        self.connect("arith.ori", TRUE, a, b)
    }

    fn connect(&mut self, name: &'a str, decisive: Number, a: &Number, b: &Number) -> Number {
        match (a, b) {
            _ if *a == decisive || *b == decisive => decisive,
            (Known(_), other) | (other, Known(_)) => other.clone(),
            (Unknown(a), Unknown(b)) => Unknown(self.compute(name, &[a.clone(), b.clone()], "i1")),
        }
    }

    /// One of two numbers of the type `ty`.
    pub fn select(&mut self, condition: &Number, yes: &Number, no: &Number, ty: &str) -> Number {
        match condition {
            Known(0) => no.clone(),
            Known(_) => yes.clone(),
            Unknown(condition) => {
                let operands = [
                    condition.clone(),
                    self.operand(yes, ty),
                    self.operand(no, ty),
                ];
                Unknown(self.compute("arith.select", &operands, ty))
            }
        }
    }

    /// Whether any of the extents is zero.
    pub fn is_empty<'n>(&mut self, extents: impl IntoIterator<Item = &'n Number>) -> Number {
        extents.into_iter().fold(FALSE, |any, extent| {
            let is_zero = self.compare(extent, Comparison::Equal, &Known(0));
            self.or(&any, &is_zero)
        })
    }

    /// A `tensor.empty`, whose type is dynamic where `tensor` is.
    pub fn empty(&mut self, tensor: &Tensor, extents: &[Number]) -> Value {
        let dynamic = tensor.dynamic_axes().map(|axis| &extents[axis]);
        let operands: Vec<Value> = dynamic.map(|e| self.operand(e, "index")).collect();
        self.compute("tensor.empty", &operands, &tensor.to_string())
    }

    /// A `linalg.generic` whose last operand is its one output. Each operand comes with the expressions
    /// that index it.
    pub fn generic(
        &mut self,
        operands: Vec<(Value, Vec<String>)>,
        loops: usize,
        iterator: &str,
        body: Block<'a>,
    ) -> Operation<'a> {
        let names = list((0..loops).map(|number| format!("d{number}")));
        let (operands, maps): (Vec<Value>, Vec<Vec<String>>) = operands.into_iter().unzip();
        let map = |axes| format!("affine_map<({names}) -> ({})>", list(axes));
        let iterators = vec![format!("#linalg.iterator_type<{iterator}>"); loops];
        let inputs = operands.len() - 1;
        let mut generic = self.operation("linalg.generic", &operands, &operands[inputs].ty);
        generic.regions.push(vec![body]);
        generic
            .with("indexing_maps", format!("[{}]", list(maps.iter().map(map))))
            .with("iterator_types", format!("[{}]", list(iterators)))
            .with("operandSegmentSizes", format!("array<i32: {inputs}, 1>"))
    }

    /// The position in a loop of the `linalg.generic` around it.
    pub fn position(&mut self, number: usize) -> Operation<'a> {
        let operation = self.operation("linalg.index", &[], "index");
        operation.with("dim", format!("{number} : i64"))
    }

    fn number(&self, value: Value) -> Number {
        match self.ranges.get(&value.id) {
            Some(&(low, high)) if low == high => Known(low as i64),
            _ => Unknown(value),
        }
    }

    fn range(&self, number: &Number) -> Range {
        match number {
            Known(value) => ((*value).into(), (*value).into()),
            Unknown(value) => {
                (self.value_range(value)).unwrap_or((i64::MIN.into(), i64::MAX.into()))
            }
        }
    }

    fn value_range(&self, value: &Value) -> Option<Range> {
        (self.ranges.get(&value.id).copied()).or_else(|| range::of_type(&value.ty))
    }

    fn range_of(&self, operation: &Operation<'_>) -> Option<Range> {
        let operands = operation.operands.iter().map(|o| self.value_range(o));
        range::of_result(operation, &operands.collect::<Option<Vec<Range>>>()?)
    }
}
