//! MLIR's generic form, in which every operation has the same syntax: a tree, its parser and its printer.
//!
//! Attributes stay spans of the text and are read on demand, so a large constant is never copied.

mod attribute;
mod edit;
mod parse;
mod print;
mod scan;
#[cfg(test)]
mod tests;
mod types;

use std::borrow::Cow;
use std::collections::HashMap;

pub(super) use attribute::{Attribute, quoted};
pub(super) use print::list;
pub(super) use scan::tokens;
pub(super) use types::{Tensor, Type};

/// The result of an operation, or an argument of a block.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Value {
    /// Unique in its module.
    pub id: usize,
    pub ty: Type,
}

impl Value {
    pub fn has_dynamic_shape(&self) -> bool {
        self.ty.contains('?') && Tensor::parse(&self.ty).is_some_and(|t| t.shape.contains(&None))
    }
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
    /// One place, such as `"file":3:4`, `"name"` or `unknown`, or nothing.
    pub location: &'a str,
}

/// The first block is the entry.
pub(super) type Region<'a> = Vec<Block<'a>>;

#[derive(Clone, Debug, Default)]
pub(super) struct Block<'a> {
    /// Without its `^`. An entry block may have none.
    pub label: &'a str,
    pub arguments: Vec<Value>,
    /// Those that the parser found. They are not printed.
    pub argument_locations: Vec<&'a str>,
    pub operations: Vec<Operation<'a>>,
}

/// A whole file.
#[derive(Debug)]
pub(crate) struct Module<'a> {
    /// The `builtin.module`.
    pub(super) root: Operation<'a>,
    /// The definitions of aliases, which only the types of large constants and rare attributes still use.
    aliases: Vec<(&'a str, Cow<'a, str>)>,
    /// The section that holds the contents of `dense_resource` attributes.
    resources: &'a str,
    /// Every value's id is less.
    pub(super) values: usize,
    /// More operations, in any syntax, to print at the end of its body.
    pub(super) appended: String,
}

impl<'a> Module<'a> {
    /// The contents of each `dense_resource`, as a string of hexadecimal digits in its quotes.
    pub fn resources(&self) -> HashMap<&'a str, &'a str> {
        let entries = |list: &'a str| {
            let items = scan::items(list).into_iter();
            items.filter_map(|entry| scan::split_once(entry, b':'))
        };
        let inner = |(_, value): (&str, &'a str)| {
            entries(scan::bracketed(value, '{').map_or("", |(list, _)| list))
        };
        let sections = self.resources.trim().trim_start_matches("{-#");
        let sections = entries(sections.trim_end_matches("#-}"));
        sections.flat_map(inner).flat_map(inner).collect()
    }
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

    /// The same, if other modules may use it.
    pub fn public_symbol(&self) -> Option<Cow<'_, str>> {
        let visibility = self.attribute("sym_visibility");
        (self.symbol()).filter(|_| visibility.is_none_or(|own| own.0 == "\"public\""))
    }

    /// The function of this module that it calls.
    pub fn callee(&self) -> Option<Cow<'_, str>> {
        self.attribute("callee")?.symbol()
    }

    /// Whether it works on each element by itself.
    pub fn is_elementwise(&self) -> bool {
        matches!(
            self.name.split_once('.'),
            Some(("arith" | "complex" | "math", _))
        )
    }

    /// Whether it only computes numbers from numbers.
    pub fn is_scalar_arithmetic(&self) -> bool {
        let is_affine = ["affine.apply", "affine.max", "affine.min"].contains(&self.name);
        (is_affine || self.is_elementwise())
            && !self.results.iter().any(|r| r.ty.starts_with("tensor"))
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

    /// Whether this operation or one inside it passes a test.
    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.children().any(|child| child.any(test))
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
