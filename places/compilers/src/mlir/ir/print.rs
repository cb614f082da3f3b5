//! Writes the generic form.

use std::fmt::{self, Display, Formatter};

use super::{Block, Module, Operation, Value};

/// Items with commas between them.
pub(in crate::mlir) fn list(items: impl IntoIterator<Item: Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(", ")
}

fn types(values: &[Value]) -> String {
    list(values.iter().map(|value| &value.ty))
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.id)
    }
}

impl Display for Module<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (name, value) in &self.aliases {
            writeln!(f, "{name} = {value}")?;
        }
        self.root.print(&self.appended, f)?;
        write!(f, "\n{}", self.resources)
    }
}

impl Display for Operation<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.print("", f)
    }
}

impl Operation<'_> {
    fn print(&self, appended: &str, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.results.is_empty() {
            write!(f, "{} = ", list(&self.results))?;
        }
        write!(f, "\"{}\"({})", self.name, list(&self.operands))?;
        if !self.successors.is_empty() {
            write!(f, "[^{}]", self.successors.join(", ^"))?;
        }
        for (index, region) in self.regions.iter().enumerate() {
            f.write_str(if index == 0 { " ({\n" } else { ", {\n" })?;
            region.iter().try_for_each(|block| block.fmt(f))?;
            f.write_str(appended)?;
            let is_last = index + 1 == self.regions.len();
            f.write_str(if is_last { "})" } else { "}" })?;
        }
        f.write_str(" {")?;
        for (index, (name, value)) in self.attributes.iter().enumerate() {
            let comma = if index == 0 { "" } else { ", " };
            let equals = if value.is_empty() { "" } else { " = " };
            write!(f, "{comma}{name}{equals}{value}")?;
        }
        let (operands, results) = (types(&self.operands), types(&self.results));
        write!(f, "}} : ({operands}) -> ({results})")?;
        match self.location {
            "" => Ok(()),
            location => write!(f, " loc({location})"),
        }
    }
}

impl Display for Block<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let label = if self.label.is_empty() {
            "entry"
        } else {
            self.label
        };
        let arguments = self.arguments.iter().map(|a| format!("{a}: {}", a.ty));
        writeln!(f, "^{label}({}):", list(arguments))?;
        (self.operations.iter()).try_for_each(|operation| writeln!(f, "{operation}"))
    }
}
