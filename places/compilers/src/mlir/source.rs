//! Reads a source before IREE lowers it, for what the lowering loses: names, signs, changed arguments
//! and the operations that the user wrote.

use std::collections::{HashMap, HashSet};

use super::ir::{Attribute, Module, Operation, Tensor, Type};

const MUTABLE: &str = "!torch.tensor<";
const IMMUTABLE: &str = "!torch.vtensor<";

/// The attributes that name an argument or a result.
const NAMES: [&str; 5] = [
    "iree.abi.name",
    "ml_program.identifier",
    "onnx.name",
    "jax.arg_info",
    "jax.result_info",
];

/// What a function says of an argument or a result.
#[derive(Clone, Debug, Default)]
pub(super) struct Declared {
    pub name: Option<String>,
    /// A tensor's element type, with its sign.
    pub element: Option<String>,
    /// The result that replaces this argument.
    pub result: Option<usize>,
}

#[derive(Clone, Debug)]
pub(super) struct Declaration {
    pub arguments: Vec<Declared>,
    pub results: Vec<Declared>,
    /// How many results, at the end, only stand for mutable arguments.
    pub added_results: usize,
}

impl Declaration {
    pub fn of(function: &Operation<'_>) -> Option<Self> {
        let (inputs, results) = function.attribute("function_type")?.function_type()?;
        let declare = |types: Vec<Type>, list: &str| {
            let attributes = function.attribute(list).and_then(Attribute::items);
            let attributes = attributes.unwrap_or_default();
            let one = |(position, ty): (usize, &Type)| {
                let get = |key: &str| attributes.get(position)?.get(key);
                let name = NAMES.into_iter().find_map(|key| get(key)?.string());
                Declared {
                    name: name.filter(|name| !name.is_empty()).map(String::from),
                    element: element(get("iree.abi.encoding").map_or(ty, |encoding| encoding.0)),
                    result: get("iree.abi.output").and_then(|r| Some(r.integer()? as usize)),
                }
            };
            types.iter().enumerate().map(one).collect()
        };
        Some(Self {
            arguments: declare(inputs, "arg_attrs"),
            results: declare(results, "res_attrs"),
            added_results: 0,
        })
    }
}

fn element(ty: &str) -> Option<String> {
    match ty.strip_prefix(MUTABLE).or(ty.strip_prefix(IMMUTABLE)) {
        Some(rest) => Some(rest.strip_suffix('>')?.split_once("],")?.1.trim().into()),
        None => Some(Tensor::parse(ty)?.element),
    }
}

/// The source's operations, by their locations. A lowering keeps those.
#[derive(Default)]
pub(super) struct Origins {
    names: HashMap<String, Vec<String>>,
    /// The gathers whose indices are unsigned, which a lowering forgets.
    pub unsigned: HashSet<String>,
}

impl Origins {
    fn names(&self, location: &str) -> &[String] {
        self.names.get(location).map_or(&[], |names| names)
    }

    /// Whether what is at a location was made from one of these operations.
    pub fn is_any(&self, location: &str, names: &[&str]) -> bool {
        (self.names(location).iter()).any(|name| names.contains(&&**name))
    }

    /// Such as ` (onnx.Gather, line 4)`, for an operation that is now called `lowered`.
    pub fn describe(&self, location: &str, lowered: &str) -> String {
        let name = match self.names(location) {
            [name] if name != lowered => Some(name.clone()),
            _ => None,
        };
        let line = position(location).map(|(_, line, _)| format!("line {line}"));
        match Vec::from_iter(name.into_iter().chain(line)).join(", ") {
            nothing if nothing.is_empty() => nothing,
            origin => format!(" ({origin})"),
        }
    }
}

/// The parts of `"file":line:column`.
fn position(location: &str) -> Option<(&str, usize, usize)> {
    let (file, place) = location
        .strip_suffix(|c: char| c.is_ascii_digit())
        .and(location.rsplit_once("\":"))?;
    let (line, column) = place.split(' ').next()?.split_once(':')?;
    Some((file, line.parse().ok()?, column.parse().ok()?))
}

/// What is kept of a source.
#[derive(Default)]
pub(crate) struct Source {
    pub(super) functions: HashMap<String, Declaration>,
    pub(super) origins: Origins,
    /// One line for each operation whose lowering hides a wrong index from the guards.
    pub(super) unguarded: Vec<String>,
    pub is_torch: bool,
    /// Whether the module has been changed, and must be compiled in place of the source.
    pub is_rewritten: bool,
}

impl Source {
    /// `module` is the generic form of `text`, which is in the file named `file`.
    pub fn read(module: &mut Module<'_>, text: &[u8], file: &str) -> Result<Self, String> {
        let (mut source, mut constants) = (Self::default(), HashSet::new());
        module.root.walk(&mut |operation| {
            let values = operation.operands.iter().chain(&operation.results);
            source.is_torch |= values
                .into_iter()
                .any(|value| value.ty.starts_with("!torch."));
            let name = operation
                .attribute("name")
                .filter(|_| operation.name == "torch.operator");
            let name = name
                .and_then(Attribute::string)
                .unwrap_or(operation.name.into());
            if operation.location != "unknown" {
                let names = source.origins.names.entry(operation.location.into());
                names.or_default().push(name.to_string());
                let indices = operation.operands.get(1).filter(|_| name == "stablehlo.gather");
                if indices.and_then(|own| element(&own.ty)).is_some_and(|ty| ty.starts_with("ui")) {
                    source.origins.unsigned.insert(operation.location.into());
                }
            }
            if name == "torch.constant.int" {
                constants.extend(operation.results.iter().map(|result| result.id));
            } else if hides_wrong_index(&name, operation, &constants) {
                let origin = source.origins.describe(operation.location, &name);
                source.unguarded.push(format!(
                    "{name}: it stays in bounds, but some wrong indices do not fail the task{origin}"
                ));
            }
        });
        let blocks = module.root.regions.iter_mut().flatten();
        for function in blocks.flat_map(|block| &mut block.operations) {
            let (Some(name), Some(mut declaration)) =
                (function.public_symbol(), Declaration::of(function))
            else {
                continue;
            };
            let name = name.into_owned();
            let locations = function
                .body()
                .map_or(&[][..], |body| &body.argument_locations);
            for (argument, location) in declaration.arguments.iter_mut().zip(locations) {
                argument.name = argument
                    .name
                    .take()
                    .or_else(|| name_at(location, text, file));
            }
            let arguments = function.body().map_or(&[][..], |body| &body.arguments);
            source.is_torch |= arguments.iter().any(|a| a.ty.starts_with("!torch."));
            if arguments
                .iter()
                .any(|argument| argument.ty.starts_with(MUTABLE))
            {
                return_mutable_arguments(function, &mut declaration).ok_or_else(|| {
                    format!(
                        "@{name} may use a mutable tensor only in torch.copy.to_vtensor and \
                         torch.overwrite.tensor.contents, outside any branch or loop"
                    )
                })?;
                source.is_rewritten = true;
            }
            source.functions.insert(name, declaration);
        }
        Ok(source)
    }
}

/// Whether IREE's lowering of an operation turns some wrong indices into others that are in bounds.
fn hides_wrong_index(name: &str, operation: &Operation<'_>, constants: &HashSet<usize>) -> bool {
    match (name, &operation.operands[..]) {
        // The indices of several axes are merged into one, so a column past the end is in the next row.
        ("onnx.GatherND" | "onnx.ScatterND", [_, indices, ..]) => {
            !["[1]", ",1]"].iter().any(|last| indices.ty.contains(last))
        }
        // An index before the start is wrapped again, or clamped.
        ("torch.aten.select.int" | "torch.aten.narrow", [_, _, index, ..]) => {
            !constants.contains(&index.id)
        }
        ("torch.aten.narrow.Tensor", _) => true,
        _ => false,
    }
}

/// The name of the argument that is declared at a location, unless a printer made it up.
fn name_at(location: &str, text: &[u8], file: &str) -> Option<String> {
    let Some((own_file, line, column)) = position(location) else {
        return Attribute(location).string().map(String::from);
    };
    let line = text
        .split(|&byte| byte == b'\n')
        .nth(line.checked_sub(1).filter(|_| own_file.ends_with(file))?)?;
    let name = line.get(column.checked_sub(1)?..)?.strip_prefix(b"%")?;
    let name = name.split(|byte| b": \t\r/".contains(byte)).next()?;
    let name = str::from_utf8(name).ok()?;
    let is_numbered = name.trim_start_matches("arg").parse::<usize>().is_ok();
    (!is_numbered).then(|| name.into())
}

/// Makes the mutable tensors among a function's arguments values. One that is overwritten is replaced
/// by a new result. IREE takes mutable ones only in entry points of its own.
fn return_mutable_arguments(
    function: &mut Operation<'_>,
    declaration: &mut Declaration,
) -> Option<()> {
    let (_, mut results) = function.attribute("function_type")?.function_type()?;
    let [body] = &mut function.regions.first_mut()?[..] else {
        return None;
    };
    // What each mutable argument holds so far.
    let mut contents = HashMap::new();
    for argument in &mut body.arguments {
        if let Some(rest) = argument.ty.strip_prefix(MUTABLE) {
            argument.ty = Type::from(&*format!("{IMMUTABLE}{rest}"));
            contents.insert(argument.id, argument.clone());
        }
    }
    let mut copies = HashMap::new();
    body.operations.retain(|operation| {
        match (operation.name, &operation.operands[..]) {
            ("torch.copy.to_vtensor", [tensor]) if contents.contains_key(&tensor.id) => {
                copies.insert(operation.results[0].id, contents[&tensor.id].clone())
            }
            ("torch.overwrite.tensor.contents", [value, tensor])
                if contents.contains_key(&tensor.id) =>
            {
                contents.insert(tensor.id, copies.get(&value.id).unwrap_or(value).clone())
            }
            _ => return true,
        };
        false
    });
    let uses_one = |operation: &Operation<'_>| {
        operation
            .operands
            .iter()
            .any(|o| contents.contains_key(&o.id))
    };
    if body
        .operations
        .iter()
        .any(|operation| operation.any(&uses_one))
    {
        return None;
    }
    for (argument, declared) in body.arguments.iter().zip(&mut declaration.arguments) {
        if let Some(last) = contents
            .remove(&argument.id)
            .filter(|last| last != argument)
        {
            declaration.results.push(declared.clone());
            declaration.added_results += 1;
            declared.result = Some(results.len());
            results.push(last.ty.clone());
            body.operations.last_mut()?.operands.push(last);
        }
    }
    let inputs: Vec<Type> = body.arguments.iter().map(|a| a.ty.clone()).collect();
    function.set_function_type(&inputs, &results);
    function.replace_inner_uses(&copies);
    Some(())
}
