//! Numbers all that a module keeps from call to call: its globals, its constants and its parameters.

use std::collections::HashMap;

use crate::mlir::ir::{Operation, Value};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Global {
    Named(String),
    /// So many bytes from an offset of the bytecode module.
    Constant(usize, usize),
    /// By its scope and its name.
    Parameter(String, String),
}

/// The numbers are the same whichever function is read, so that all can share the values.
#[derive(Default)]
pub(super) struct Globals {
    /// With whether anything but an initialiser reads it.
    pub all: Vec<(Global, bool)>,
    numbers: HashMap<Global, usize>,
    /// By the ids of their values.
    strings: HashMap<usize, String>,
}

/// The operands of an operation that reads parameters which name their scope, if any, and each of them.
pub(super) fn parameter_names<'o>(operation: &'o Operation<'_>) -> Option<[&'o [Value]; 2]> {
    let ("load" | "read" | "gather") = operation.name.strip_prefix("stream.cmd.parameter.")? else {
        return None;
    };
    let sizes = operation.attribute("operandSegmentSizes")?.integers()?;
    let size = |group: usize| usize::try_from(*sizes.get(group)?).ok();
    let (scope, rest) = operation.operands.split_at_checked(size(0)?)?;
    Some([scope, rest.get(..size(1)?)?])
}

impl Globals {
    pub fn of(module: &Operation<'_>) -> Self {
        let mut globals = Self::default();
        module.walk(&mut |operation| {
            if operation.name == "util.buffer.constant"
                && let Some(text) = operation.attribute("value").and_then(|own| own.string())
                && let [result] = &operation.results[..]
            {
                globals.strings.insert(result.id, text.into());
            }
        });
        for outer in module.children() {
            outer.walk(&mut |operation| {
                for global in globals.named_by(operation).unwrap_or_default() {
                    let next = globals.all.len();
                    let number = *globals.numbers.entry(global.clone()).or_insert(next);
                    globals
                        .all
                        .extend((number == next).then_some((global, false)));
                    globals.all[number].1 |= outer.name == "util.func";
                }
            });
        }
        globals
    }

    fn named_by(&self, operation: &Operation<'_>) -> Option<Vec<Global>> {
        let global = match operation.name {
            "util.global" => Global::Named(operation.symbol()?.into()),
            "util.global.load" | "util.global.store" => {
                Global::Named(operation.attribute("global")?.symbol()?.into())
            }
            "util.buffer.constant" => match operation.attribute("value")?.integers()?[..] {
                [offset, bytes] => {
                    Global::Constant(offset.try_into().ok()?, bytes.try_into().ok()?)
                }
                _ => return None,
            },
            _ => {
                let [scope, names] = parameter_names(operation)?;
                let text = |value: &Value| self.strings.get(&value.id).cloned();
                let scope = scope.first().map_or(Some(String::new()), text)?;
                let parameter = |name| Some(Global::Parameter(scope.clone(), text(name)?));
                return names.iter().map(parameter).collect();
            }
        };
        Some(vec![global])
    }

    /// The numbers of those that an operation defines or uses.
    pub fn numbers(&self, operation: &Operation<'_>) -> Option<Vec<usize>> {
        let globals = self.named_by(operation)?;
        (globals.iter().map(|own| self.numbers.get(own).copied())).collect()
    }
}
