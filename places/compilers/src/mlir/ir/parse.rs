//! Reads the generic form as MLIR prints it, where no two values of a module share a name.

use std::borrow::Cow;
use std::collections::HashMap;

use super::scan::{bracketed, items, length_until, split_once, string_length};
use super::{Attribute, Block, Dictionary, Module, Operation, Region, Type, Value};

/// How deep regions may nest. This bounds every recursion over the tree.
pub(super) const DEPTH_LIMIT: usize = 100;

/// What should have come next.
type Expected<T> = Result<T, &'static str>;

impl<'a> Module<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        let mut parser = Parser {
            rest: text,
            ids: HashMap::new(),
            defined: Vec::new(),
            aliases: HashMap::new(),
        };
        parser.module().map_err(|expected| {
            let line = text[..text.len() - parser.rest.len()].matches('\n').count() + 1;
            let found = parser.rest.lines().next().unwrap_or("the end");
            format!("expected {expected} on line {line}, at `{found:.60}`")
        })
    }
}

struct Parser<'a> {
    rest: &'a str,
    /// By name, and position among the results of that name.
    ids: HashMap<(&'a str, usize), usize>,
    /// By id. A use may come before its definition.
    defined: Vec<bool>,
    aliases: HashMap<&'a str, Cow<'a, str>>,
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_$.-".contains(c)
}

/// The first place in a location: the callee of a call site, the first of a fusion, or what a name is for.
fn simplify<'a>(mut location: &'a str, aliases: &HashMap<&str, &'a str>) -> &'a str {
    let first = |location: &'a str| {
        let (parts, _) = match (
            location.strip_prefix("callsite"),
            location.strip_prefix("fused"),
        ) {
            (Some(rest), _) => bracketed(rest, '(')?,
            (_, Some(rest)) => bracketed(bracketed(rest, '<').map_or(rest, |(_, list)| list), '[')?,
            _ => bracketed(&location[length_until(location, b"(")?..], '(')?,
        };
        Some(&parts[..length_until(parts, b" ,")?])
    };
    while let Some(part) = first(location) {
        location = part;
    }
    aliases.get(location).copied().unwrap_or(location)
}

impl<'a> Parser<'a> {
    fn module(&mut self) -> Expected<Module<'a>> {
        let (mut root, mut aliases, mut resources) = (None, Vec::new(), "");
        let mut locations = HashMap::new();
        while !self.peek().is_empty() {
            if self.rest.starts_with("{-#") {
                resources = self.take(self.rest.len());
            } else if self.rest.starts_with(['#', '!']) {
                let name = self.until(b" =")?;
                self.expect("=")?;
                let text = self.until(b"\n")?;
                let value = match text
                    .strip_prefix("loc")
                    .and_then(|rest| bracketed(rest, '('))
                {
                    Some((location, _)) => {
                        locations.insert(name, simplify(location, &locations));
                        text.into()
                    }
                    None => {
                        let value = self.expand(text.into());
                        self.aliases.insert(name, value.clone());
                        value
                    }
                };
                aliases.push((name, value));
            } else if root.replace(self.operation(0)?).is_some() {
                return Err("one module");
            }
        }
        if self.defined.contains(&false) {
            return Err("a definition of each value");
        }
        let mut root = root.ok_or("a module")?;
        root.location = simplify(root.location, &locations);
        root.walk_blocks(&mut |block| {
            let of_operations = block.operations.iter_mut().map(|o| &mut o.location);
            for location in block.argument_locations.iter_mut().chain(of_operations) {
                *location = simplify(location, &locations);
            }
        });
        Ok(Module {
            root,
            aliases,
            resources,
            values: self.defined.len(),
            appended: String::new(),
        })
    }

    fn operation(&mut self, depth: usize) -> Expected<Operation<'a>> {
        let mut results = Vec::new();
        while self.eat("%") {
            let name = self.name()?;
            let count = if self.eat(":") { self.number()? } else { 1 };
            if count > self.rest.len() {
                return Err("a type for each result");
            }
            for position in 0..count {
                results.push(self.define(name, position)?);
            }
            if !self.eat(",") {
                self.expect("=")?;
            }
        }
        let length = self
            .peek()
            .starts_with('"')
            .then(|| string_length(self.rest));
        let name = self.take(length.flatten().ok_or("an operation in the generic form")?);
        let mut operation = Operation {
            name: &name[1..name.len() - 1],
            ..Operation::default()
        };
        self.expect("(")?;
        let operands = self.list(")", |parser| {
            parser.expect("%")?;
            let name = parser.name()?;
            let position = if parser.eat("#") { parser.number()? } else { 0 };
            Ok(parser.id(name, position))
        })?;
        if self.eat("[") {
            operation.successors = self.list("]", |p| p.expect("^").and_then(|()| p.name()))?;
        }
        if self.eat("<") {
            self.dictionary(&mut operation.attributes)?;
            self.expect(">")?;
        }
        if self.eat("(") {
            operation.regions = self.list(")", |parser| parser.region(depth + 1))?;
        }
        if self.peek().starts_with('{') {
            self.dictionary(&mut operation.attributes)?;
        }
        self.expect(":")?;
        let (inputs, outputs) = self.function_type()?;
        if (inputs.len(), outputs.len()) != (operands.len(), results.len()) {
            return Err("a type for each operand and result");
        }
        let typed = |ids: Vec<usize>, types: Vec<Type>| {
            let pairs = ids.into_iter().zip(types);
            pairs.map(|(id, ty)| Value { id, ty }).collect()
        };
        operation.operands = typed(operands, inputs);
        operation.results = typed(results, outputs);
        operation.location = self.location()?;
        Ok(operation)
    }

    fn region(&mut self, depth: usize) -> Expected<Region<'a>> {
        if depth > DEPTH_LIMIT {
            return Err("regions that nest at most 100 deep");
        }
        self.expect("{")?;
        let mut blocks = Vec::new();
        while !self.eat("}") {
            let mut block = Block::default();
            if self.eat("^") {
                block.label = self.name()?;
                if self.eat("(") {
                    let arguments = self.list(")", Self::argument)?;
                    (block.arguments, block.argument_locations) = arguments.into_iter().unzip();
                }
                self.expect(":")?;
            }
            while !self.peek().starts_with(['^', '}']) {
                block.operations.push(self.operation(depth)?);
            }
            blocks.push(block);
        }
        Ok(blocks)
    }

    fn argument(&mut self) -> Expected<(Value, &'a str)> {
        self.expect("%")?;
        let name = self.name()?;
        let id = self.define(name, 0)?;
        self.expect(":")?;
        let text = self.until(b",")?;
        let (ty, location) = text.split_once(" loc(").unwrap_or((text, ""));
        let ty = Type::from(&*self.expand(ty.into()));
        Ok((
            Value { id, ty },
            location.strip_suffix(')').unwrap_or_default(),
        ))
    }

    fn function_type(&mut self) -> Expected<(Vec<Type>, Vec<Type>)> {
        let start = self.peek();
        self.bracketed('(')?;
        self.expect("->")?;
        self.until(b" \r\n")?;
        let text = self.expand(start[..start.len() - self.rest.len()].into());
        Attribute(&text).function_type().ok_or("a function type")
    }

    fn dictionary(&mut self, entries: &mut Dictionary<'a>) -> Expected<()> {
        for entry in items(self.bracketed('{')?) {
            let (name, value) = split_once(entry, b'=').unwrap_or((entry, ""));
            entries.push((name, self.expand(value.into())));
        }
        Ok(())
    }

    fn location(&mut self) -> Expected<&'a str> {
        match self.eat("loc") {
            true => self.bracketed('('),
            false => Ok(""),
        }
    }

    /// Replaces each alias by what it stands for. A large constant keeps its aliases, and its place.
    fn expand(&self, text: Cow<'a, str>) -> Cow<'a, str> {
        if self.aliases.is_empty() || text.starts_with("dense<\"") {
            return text;
        }
        let (mut expanded, mut copied, mut at) = (String::new(), 0, 0);
        while let Some(offset) = text[at..].find(['"', '#', '!']) {
            let start = at + offset;
            let rest = &text[start..];
            at = match rest.starts_with('"') {
                true => start + string_length(rest).unwrap_or(rest.len()),
                false => text.len() - rest[1..].trim_start_matches(is_in_name).len(),
            };
            if let Some(value) = self.aliases.get(&text[start..at]) {
                expanded.extend([&text[copied..start], value]);
                copied = at;
            }
        }
        match copied {
            0 => text,
            _ => (expanded + &text[copied..]).into(),
        }
    }

    fn id(&mut self, name: &'a str, position: usize) -> usize {
        *self.ids.entry((name, position)).or_insert_with(|| {
            self.defined.push(false);
            self.defined.len() - 1
        })
    }

    fn define(&mut self, name: &'a str, position: usize) -> Expected<usize> {
        let id = self.id(name, position);
        match std::mem::replace(&mut self.defined[id], true) {
            true => Err("a name that no other value has"),
            false => Ok(id),
        }
    }

    /// Items with commas between them, and then `closing`.
    fn list<T>(
        &mut self,
        closing: &'static str,
        item: impl Fn(&mut Self) -> Expected<T>,
    ) -> Expected<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(closing) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Passes blanks and comments, and gives all that follows.
    fn peek(&mut self) -> &'a str {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with("//") {
            self.rest = (self.rest.split_once('\n')).map_or("", |(_, next)| next.trim_start());
        }
        self.rest
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        taken
    }

    fn eat(&mut self, token: &str) -> bool {
        let after = self.peek().strip_prefix(token);
        after.inspect(|after| self.rest = after).is_some()
    }

    fn expect(&mut self, token: &'static str) -> Expected<()> {
        self.eat(token).then_some(()).ok_or(token)
    }

    fn name(&mut self) -> Expected<&'a str> {
        let length = self.rest.len() - self.rest.trim_start_matches(is_in_name).len();
        (length > 0).then(|| self.take(length)).ok_or("a name")
    }

    fn number(&mut self) -> Expected<usize> {
        self.name()?.parse().map_err(|_| "a number")
    }

    fn until(&mut self, stops: &[u8]) -> Expected<&'a str> {
        let length = length_until(self.peek(), stops).ok_or("brackets that close")?;
        Ok(self.take(length).trim_end())
    }

    fn bracketed(&mut self, opening: char) -> Expected<&'a str> {
        let inside;
        (inside, self.rest) = bracketed(self.peek(), opening).ok_or("a list in brackets")?;
        Ok(inside)
    }
}
