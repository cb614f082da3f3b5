//! MLIR's generic form, in which every operation has the same syntax: a tree, its parser and its printer.
//!
//! Attributes stay spans of the text and are read on demand, so a large constant is never copied.

mod attribute;
mod parse;
mod print;
mod scan;
#[cfg(test)]
mod tests;
mod types;

use std::borrow::Cow;

pub(super) use attribute::{Attribute, quoted};
pub(super) use print::list;
pub(super) use types::{Tensor, Type};

/// The result of an operation, or an argument of a block.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Value {
    /// Unique in its module.
    pub id: usize,
    pub ty: Type,
}

/// Names and values. A unit attribute has an empty value.
pub(super) type Dictionary<'a> = Vec<(&'a str, Cow<'a, str>)>;

#[derive(Clone, Debug, Default)]
pub(super) struct Operation<'a> {
    pub name: &'a str,
    pub results: Vec<Value>,
    pub operands: Vec<Value>,
    /// The labels of the blocks that it may branch to.
    pub successors: Vec<&'a str>,
    /// Its properties and its other attributes, which MLIR tells apart by their names.
    pub attributes: Dictionary<'a>,
    pub regions: Vec<Region<'a>>,
    /// What is inside `loc(…)`, or nothing.
    pub location: &'a str,
}

/// The first block is the entry.
pub(super) type Region<'a> = Vec<Block<'a>>;

#[derive(Clone, Debug, Default)]
pub(super) struct Block<'a> {
    /// Without its `^`. An entry block may have none.
    pub label: &'a str,
    pub arguments: Vec<Value>,
    pub operations: Vec<Operation<'a>>,
}

/// A whole file.
#[derive(Debug)]
pub(super) struct Module<'a> {
    /// The `builtin.module`.
    pub root: Operation<'a>,
    /// The definitions of aliases, which only locations still refer to.
    aliases: Vec<(&'a str, Cow<'a, str>)>,
    /// The section that holds the contents of `dense_resource` attributes.
    resources: &'a str,
    /// Every value's id is less.
    pub values: usize,
}

impl<'a> Operation<'a> {
    pub fn attribute(&self, name: &str) -> Option<Attribute<'_>> {
        let (_, value) = self.attributes.iter().find(|(key, _)| *key == name)?;
        Some(Attribute(value))
    }

    /// The name that it defines, without `@` or escapes.
    pub fn symbol(&self) -> Option<Cow<'_, str>> {
        self.attribute("sym_name")?.string()
    }

    /// The operation directly inside this one that defines a symbol.
    pub fn lookup(&self, symbol: &str) -> Option<&Operation<'a>> {
        (self.children()).find(|child| child.symbol().is_some_and(|own| own == symbol))
    }

    /// The entry block of the first region.
    pub fn body(&self) -> Option<&Block<'a>> {
        self.regions.first()?.first()
    }

    /// The operations directly inside this one.
    pub fn children(&self) -> impl Iterator<Item = &Operation<'a>> {
        (self.regions.iter().flatten()).flat_map(|block| &block.operations)
    }

    /// Visits this operation, and then all inside it.
    pub fn walk<'s>(&'s self, visit: &mut impl FnMut(&'s Operation<'a>)) {
        visit(self);
        self.children().for_each(|child| child.walk(visit));
    }

    /// The operands in the groups that `operandSegmentSizes` gives, if there are `N` groups.
    pub fn segments<const N: usize>(&self) -> Option<[&[Value]; N]> {
        let mut rest = &self.operands[..];
        let mut groups = Vec::new();
        for size in self.attribute("operandSegmentSizes")?.integers()? {
            let (group, after) = rest.split_at_checked(size.try_into().ok()?)?;
            groups.push(group);
            rest = after;
        }
        groups.try_into().ok()
    }
}
