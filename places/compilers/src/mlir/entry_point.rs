//! Gives each public function an entry point that works on the caller's memory.
//!
//! IREE's own entry points allocate their results, and may overwrite any argument. Ours take a
//! `!hal.buffer` for each buffer of the call, then the buffers' dynamic extents, then the scalars.
//! They store the results in their buffers, and leave all other buffers as they were.

use super::guard::Guards;
use super::signature::{PUBLIC, Signature, Source, Tensor, function_name};
use super::text::{Operation, body, inside, values};

/// The name of the entry point for the public function at this position.
pub(super) fn entry_name(function: &str, position: usize) -> String {
    let function = function.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("call{position}_{function}")
}

/// Takes a module after IREE's `input` phase. Gives it back with entry points, and with the headers of
/// its public functions, one a line.
pub(crate) fn add_entry_points(module: &str) -> (String, String) {
    let lines: Vec<&str> = module.lines().collect();
    let mut guards = Guards::new(&lines);
    let mut output: Vec<String> = Vec::new();
    let mut headers: Vec<&str> = Vec::new();
    for (index, &line) in lines.iter().enumerate() {
        guards.add_before(index, &mut output);
        let Some(name) = function_name(line) else {
            output.push(line.into());
            continue;
        };
        // A function that cannot be called is still compiled, and `load` gives the reason.
        if let Ok(signature) = Signature::parse(line) {
            let name = entry_name(name, headers.len());
            output.extend(entry_point(&name, &signature, body(&lines, index)));
            output.push(line.replacen(PUBLIC, "  util.func private ", 1));
        } else {
            output.push(line.into());
        }
        headers.push(line);
    }
    (output.join("\n"), headers.join("\n"))
}

/// The type of a buffer, with the names of its dynamic extents, which are `PREFIX_AXIS`.
fn sized(tensor: &Tensor, prefix: &str) -> String {
    let extents = tensor.dynamic_axes().map(|a| format!("{prefix}_{a}"));
    match list(extents) {
        extents if extents.is_empty() => tensor.to_string(),
        extents => format!("{tensor}{{{extents}}}"),
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<String>>().join(", ")
}

fn entry_point(name: &str, signature: &Signature, body: &[&str]) -> Vec<String> {
    let slots = || signature.buffers.iter().enumerate();
    let buffers = slots().map(|(b, _)| format!("%b{b}: !hal.buffer"));
    let extents = slots().flat_map(|(b, slot)| {
        (slot.tensor.dynamic_axes()).map(move |a| format!("%n{b}_{a}: index"))
    });
    let scalars =
        (signature.scalars.iter().enumerate()).map(|(s, type_)| format!("%s{s}: {type_}"));
    let results = 0..signature.results.len();
    let exported = list(results.clone().map(|_| "!hal.buffer".into()));
    let parameters = list(buffers.chain(extents).chain(scalars));
    let mut lines = vec![format!(
        "util.func public @{name}({parameters}) -> ({exported}) attributes {{iree.abi.stub}} {{"
    )];

    let is_tied = slots().any(|(_, slot)| slot.argument.is_some() && slot.result.is_some());
    let in_place = is_tied && updates_in_place(signature, body);
    let mut preserved = Vec::new();
    for (b, slot) in slots().filter(|(_, slot)| slot.argument.is_some()) {
        let tensor = sized(&slot.tensor, &format!("%n{b}"));
        let is_given_up = in_place && slot.result.is_some();
        let mode = if is_given_up { "consume " } else { "" };
        lines.push(format!(
            "%t{b} = hal.tensor.import {mode}%b{b} : !hal.buffer -> {tensor}"
        ));
        if !is_given_up {
            // IREE reuses the memory of a tensor after its last use, so we use it last.
            let tensor = &slot.tensor;
            preserved.push(format!(
                "%k{b} = util.optimization_barrier %t{b} : {tensor}"
            ));
        }
    }
    lines.push(call(signature));
    let outputs: Vec<Output> = (results.clone())
        .filter_map(|result| Output::new(signature, result))
        .collect();
    let mut values: Vec<String> = outputs.iter().map(|o| o.take(&mut lines)).collect();
    if is_tied && !in_place {
        values = stage(&outputs, &values, &mut lines);
    }
    for (output, value) in outputs.iter().zip(values) {
        output.store(&value, &mut lines);
    }
    lines.append(&mut preserved);
    lines.push(match list(results.map(|r| format!("%e{r}"))) {
        values if values.is_empty() => "util.return }".into(),
        values => format!("util.return {values} : {exported} }}"),
    });
    lines
}

/// Calls the function, and names its results `%r#N`.
fn call(signature: &Signature) -> String {
    let operands = list(signature.arguments.iter().map(|(source, _)| match source {
        Source::Buffer(b) => format!("%t{b}"),
        Source::Scalar(s) => format!("%s{s}"),
        Source::Storage(r) => format!("%b{}", signature.slot_of(*r).unwrap_or_default()),
    }));
    let types = list(signature.arguments.iter().map(|(_, type_)| type_.clone()));
    let (symbol, results) = (&signature.symbol, signature.results.join(", "));
    let call = format!("util.call {symbol}({operands}) : ({types}) -> ({results})");
    match signature.results.len() {
        0 => call,
        count => format!("%r:{count} = {call}"),
    }
}

/// Result `r`, on its way to buffer `b`.
struct Output<'a> {
    r: usize,
    b: usize,
    /// The result's type, which may be a scalar's.
    returned: &'a str,
    /// The buffer's type.
    tensor: &'a Tensor,
}

impl<'a> Output<'a> {
    fn new(signature: &'a Signature, r: usize) -> Option<Self> {
        let b = signature.slot_of(r)?;
        Some(Self {
            r,
            b,
            returned: &signature.results[r],
            tensor: &signature.buffers[b].tensor,
        })
    }

    /// Makes the result a tensor, checks its extents and names them `%dB_AXIS`. Gives its name.
    fn take(&self, lines: &mut Vec<String>) -> String {
        let Self { r, b, tensor, .. } = *self;
        let mut value = format!("%r#{r}");
        if self.returned == "index" {
            lines.push(format!("%i{r} = arith.index_cast {value} : index to i64"));
            value = format!("%i{r}");
        }
        if Tensor::parse(self.returned).is_none() {
            lines.push(format!("%v{r} = tensor.from_elements {value} : {tensor}"));
            value = format!("%v{r}");
        }
        for axis in tensor.dynamic_axes() {
            let id = format!("{b}_{axis}");
            lines.push(format!(
                "%a{id} = arith.constant {axis} : index
                 %d{id} = tensor.dim {value}, %a{id} : {tensor}
                 %ok{id} = arith.cmpi eq, %d{id}, %n{id} : index
                 cf.assert %ok{id}, \"result {r} and buffer {b} differ in extent on axis {axis}\""
            ));
        }
        value
    }

    /// IREE removes any plain copy, so this one depends on a condition that it cannot see through.
    fn copy(&self, value: &str, lines: &mut Vec<String>) -> String {
        let Self { r, b, tensor, .. } = *self;
        let element = &tensor.element;
        let extents = list(tensor.dynamic_axes().map(|axis| format!("%d{b}_{axis}")));
        let loops = list((0..tensor.shape.len()).map(|axis| format!("d{axis}")));
        let kinds = list(tensor.shape.iter().map(|_| "\"parallel\"".into()));
        let map = |indices: &str| format!("affine_map<({loops}) -> ({indices})>");
        let (all, none) = (map(&loops), map(""));
        lines.push(format!(
            "%fresh{r} = tensor.empty({extents}) : {tensor}
             %blank{r} = tensor.empty() : tensor<{element}>
             %never{r} = util.optimization_barrier %blank{r} : tensor<{element}>
             %copy{r} = linalg.generic
                 {{indexing_maps = [{all}, {none}, {all}], iterator_types = [{kinds}]}}
                 ins({value}, %never{r} : {tensor}, tensor<{element}>) outs(%fresh{r} : {tensor}) {{
             ^bb0(%wanted: {element}, %other: {element}, %unused: {element}):
               %chosen = arith.select %always, %wanted, %other : {element}
               linalg.yield %chosen : {element}
             }} -> {tensor}"
        ));
        format!("%copy{r}")
    }

    fn store(&self, value: &str, lines: &mut Vec<String>) {
        let Self { r, b, tensor, .. } = *self;
        // With the result's own extents, IREE checks the buffer's size before it writes.
        let tensor = sized(tensor, &format!("%d{b}"));
        lines.push(format!(
            "%o{r} = hal.tensor.alias {value} : {tensor} to %b{b} : !hal.buffer
             %e{r} = hal.tensor.export %o{r} : {tensor} -> !hal.buffer"
        ));
    }
}

/// Completes all results, in memory of their own, before any replaces an argument. One may be a tied
/// argument itself, as in a swap. Gives their new names.
fn stage(outputs: &[Output], values: &[String], lines: &mut Vec<String>) -> Vec<String> {
    lines.push("%true = arith.constant true".into());
    lines.push("%always = util.optimization_barrier %true : i1".into());
    let copies = list(outputs.iter().zip(values).map(|(o, v)| o.copy(v, lines)));
    let types = list(outputs.iter().map(|output| output.tensor.to_string()));
    let count = outputs.len();
    lines.push(format!(
        "%staged:{count} = util.optimization_barrier {copies} : {types}"
    ));
    (0..count).map(|r| format!("%staged#{r}")).collect()
}

/// Whether a tied result can go straight into its argument. IREE would also do that to an argument that
/// it is still reading, as in `b = a * b` for matrices. So the argument must be used only by the
/// operation that gives the only result, and only element by element.
fn updates_in_place(signature: &Signature, body: &[&str]) -> bool {
    let tied = signature
        .slot_of(0)
        .filter(|_| signature.results.len() == 1);
    let Some(position) = tied.and_then(|slot| signature.buffers[slot].argument) else {
        return false;
    };
    let argument = format!("%arg{position}");
    let uses = |text: &str| values(text).filter(|value| *value == argument).count();
    let mut users = body.iter().filter(|line| uses(line) > 0);
    let (Some(user), None, Some(last)) = (users.next(), users.next(), body.last()) else {
        return body.iter().all(|line| uses(line) == 0);
    };
    let (operation, end) = (Operation::parse(user), Operation::parse(last));
    let is_destination = inside(user, " outs(").is_some_and(|outs| uses(outs) == uses(user));
    let is_returned = values(end.rest).next() == Some(operation.results);
    let has_branches = body.iter().any(|line| line.starts_with("  ^"));
    !has_branches
        && (operation.name == "util.return"
            || is_returned && (operation.is_elementwise() || is_destination))
}
