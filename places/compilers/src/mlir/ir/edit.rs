//! Changes operations.

use std::borrow::Cow;
use std::collections::HashMap;

use super::{Block, Operation, Type, Value, list};

impl<'a> Block<'a> {
    pub fn new(arguments: Vec<Value>, operations: Vec<Operation<'a>>) -> Self {
        Self {
            arguments,
            operations,
            ..Self::default()
        }
    }
}

impl<'a> Operation<'a> {
    pub fn set(&mut self, name: &'a str, value: impl Into<Cow<'a, str>>) {
        self.remove(name);
        self.attributes.push((name, value.into()));
    }

    pub fn with(mut self, name: &'a str, value: impl Into<Cow<'a, str>>) -> Self {
        self.set(name, value);
        self
    }

    /// Removes an attribute, and says whether there was one.
    pub fn remove(&mut self, name: &str) -> bool {
        let count = self.attributes.len();
        self.attributes.retain(|(key, _)| *key != name);
        self.attributes.len() < count
    }

    /// Removes the lists that a function or a call keeps for its arguments and its results.
    pub fn forget_operand_attributes(&mut self) {
        for name in ["arg_attrs", "res_attrs", "tied_operands"] {
            self.remove(name);
        }
    }

    pub fn set_function_type(&mut self, inputs: &[Type], results: &[Type]) {
        self.forget_operand_attributes();
        self.set(
            "function_type",
            format!("({}) -> ({})", list(inputs), list(results)),
        );
    }

    /// Visits all blocks inside this operation, each before those inside it.
    pub fn walk_blocks(&mut self, visit: &mut impl FnMut(&mut Block<'a>)) {
        for block in self.regions.iter_mut().flatten() {
            visit(block);
            (block.operations.iter_mut()).for_each(|operation| operation.walk_blocks(visit));
        }
    }

    /// Changes the operands inside this operation, by their ids.
    pub fn replace_inner_uses(&mut self, replacements: &HashMap<usize, Value>) {
        self.walk_blocks(&mut |block| {
            for operand in block.operations.iter_mut().flat_map(|o| &mut o.operands) {
                if let Some(replacement) = replacements.get(&operand.id) {
                    operand.clone_from(replacement);
                }
            }
        });
    }

    /// Gives new ids to the values that are defined inside a copy. `values` counts the module's.
    pub fn renew_inner_values(&mut self, values: &mut usize) {
        let mut renewed = HashMap::new();
        self.walk_blocks(&mut |block| {
            let results = block.operations.iter_mut().flat_map(|o| &mut o.results);
            for value in block.arguments.iter_mut().chain(results) {
                renewed.insert(std::mem::replace(&mut value.id, *values), value.clone());
                *values += 1;
            }
        });
        self.replace_inner_uses(&renewed);
    }
}
