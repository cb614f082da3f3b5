//! Gives each public function an entry point that works on the caller's memory.
//!
//! IREE's own entry points allocate their results, and may overwrite any argument. Ours take a
//! `!hal.buffer` for each buffer of the call and one for the status if there is one, then the buffers'
//! dynamic extents, then the scalars. They store the results in their buffers, and leave all other
//! buffers as they were.
//!
//! The entry point for sizes takes the same for the arguments alone, and returns the dynamic extents of
//! the other buffers. It changes nothing, so IREE drops all work that those do not depend on.

use std::collections::{BTreeMap, HashMap};

use super::guard::Carriers;
use super::ir::{Block, Operation, Tensor, Type, Value, list, quoted};
use super::signature::{STATUS, Signature, Slot, Source};

/// Globals by their symbols, with their types.
pub(super) type State = BTreeMap<String, Type>;

/// The globals that a call of a function may change.
pub(super) fn state(module: &Block<'_>, function: &str) -> State {
    let named = module
        .operations
        .iter()
        .filter_map(|own| Some((own.symbol()?, own)));
    let mut unseen: HashMap<_, _> = named.collect();
    let (mut state, mut pending) = (State::new(), Vec::from_iter(unseen.remove(function)));
    while let Some(function) = pending.pop() {
        function.walk(&mut |operation| {
            pending.extend(operation.callee().and_then(|callee| unseen.remove(&callee)));
            if let ("util.global.store", Some(global), [value]) = (
                operation.name,
                operation.attribute("global"),
                &operation.operands[..],
            ) {
                state.insert(global.0.into(), value.ty.clone());
            }
        });
    }
    state
}

/// The entry points of a function. With `in_place`, its tied results may go straight into their arguments.
pub(super) fn write(
    signature: &Signature,
    carriers: &Carriers,
    state: &State,
    in_place: bool,
) -> String {
    let mut lines = call_entry(signature, carriers, in_place);
    if let Some(name) = &signature.sizes_entry {
        lines.extend(sizes_entry(name, signature, carriers, state));
    }
    lines.join("\n") + "\n"
}

/// The type of a buffer, with the names of its dynamic extents, which are `PREFIX_AXIS`.
fn sized(tensor: &Tensor, prefix: &str) -> String {
    let extents = tensor.dynamic_axes().map(|a| format!("{prefix}_{a}"));
    match list(extents) {
        extents if extents.is_empty() => tensor.to_string(),
        extents => format!("{tensor}{{{extents}}}"),
    }
}

/// The first line of an entry point that takes these buffers, the first of a signature's.
fn header(
    name: &str,
    slots: &[Slot],
    has_status: bool,
    signature: &Signature,
    results: &str,
) -> String {
    let buffers = (0..slots.len()).map(|b| format!("%b{b}: !hal.buffer"));
    let status = has_status.then(|| "%status: !hal.buffer".into());
    let extents = slots.iter().enumerate().flat_map(|(b, slot)| {
        (slot.tensor.dynamic_axes()).map(move |a| format!("%n{b}_{a}: index"))
    });
    let scalars =
        (signature.scalars.iter().enumerate()).map(|(s, type_)| format!("%s{s}: {type_}"));
    let parameters = list(buffers.chain(status).chain(extents).chain(scalars));
    format!("util.func public @{name}({parameters}) -> ({results}) attributes {{iree.abi.stub}} {{")
}

fn footer(values: &[String], types: &str) -> String {
    match values {
        [] => "util.return }".into(),
        _ => format!("util.return {} : {types} }}", list(values)),
    }
}

/// Names the arguments' tensors `%tB`. Gives the lines that must come last to keep their contents.
fn import(signature: &Signature, in_place: bool, lines: &mut Vec<String>) -> Vec<String> {
    let mut preserved = Vec::new();
    for (b, slot) in signature.argument_slots().iter().enumerate() {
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
    preserved
}

fn call_entry(signature: &Signature, carriers: &Carriers, in_place: bool) -> Vec<String> {
    let (slots, has_status) = (&signature.buffers, signature.has_status());
    let results = 0..signature.results.len();
    let mut exported: Vec<String> = results.clone().map(|r| format!("%e{r}")).collect();
    exported.extend(has_status.then(|| "%told".into()));
    let types = list(exported.iter().map(|_| "!hal.buffer"));
    let mut lines = vec![header(
        &signature.entry,
        slots,
        has_status,
        signature,
        &types,
    )];

    let mut preserved = import(signature, in_place, &mut lines);
    let status = call(signature, carriers, &mut lines);
    let outputs: Vec<Output> = results
        .filter_map(|result| Output::new(signature, result))
        .collect();
    let mut values: Vec<String> = outputs.iter().map(|o| o.take(&mut lines)).collect();
    if !in_place
        && signature
            .argument_slots()
            .iter()
            .any(|slot| slot.result.is_some())
    {
        values = stage(&outputs, &values, &mut lines);
    }
    for (output, value) in outputs.iter().zip(values) {
        output.store(&value, &mut lines);
    }
    lines.extend(has_status.then(|| {
        format!(
            "%stored = hal.tensor.alias {status} : {STATUS} to %status : !hal.buffer
             %told = hal.tensor.export %stored : {STATUS} -> !hal.buffer"
        )
    }));
    lines.append(&mut preserved);
    lines.push(footer(&exported, &types));
    lines
}

/// Loads a global to store it again later, and gives its name. IREE drops a store of what it can see was
/// loaded, whatever was stored in between. It keeps each dynamic extent in a global of its own.
fn keep(n: usize, global: &str, ty: &str, lines: &mut Vec<String>) -> String {
    lines.push(format!(
        "%loaded{n} = util.global.load {global} : {ty}
         %kept{n} = util.optimization_barrier %loaded{n} : {ty}"
    ));
    let Some(tensor) = Tensor::parse(ty).filter(|own| own.dynamic_axes().next().is_some()) else {
        return format!("%kept{n}");
    };
    for axis in tensor.dynamic_axes() {
        lines.push(format!(
            "%axis{n}_{axis} = arith.constant {axis} : index
             %loaded{n}_{axis} = tensor.dim %loaded{n}, %axis{n}_{axis} : {ty}
             %kept{n}_{axis} = util.optimization_barrier %loaded{n}_{axis} : index"
        ));
    }
    let tensor = sized(&tensor, &format!("%kept{n}"));
    lines.push(format!(
        "%shaped{n} = flow.tensor.tie_shape %kept{n} : {tensor}"
    ));
    format!("%shaped{n}")
}

fn sizes_entry(
    name: &str,
    signature: &Signature,
    carriers: &Carriers,
    state: &State,
) -> Vec<String> {
    let mut lines = Vec::new();
    let mut preserved = import(signature, false, &mut lines);
    for (n, (global, ty)) in state.iter().enumerate() {
        let kept = keep(n, global, ty, &mut lines);
        preserved.push(format!("util.global.store {kept}, {global} : {ty}"));
    }
    call(signature, carriers, &mut lines);
    let slots = signature.argument_slots();
    let outputs = (0..signature.results.len()).filter_map(|result| Output::new(signature, result));
    let mut extents = Vec::new();
    for output in outputs.filter(|output| output.b >= slots.len()) {
        extents.extend((output.tensor.dynamic_axes()).map(|axis| output.extent(axis, &mut lines)));
    }
    let types = list(extents.iter().map(|_| "index"));
    lines.insert(0, header(name, slots, false, signature, &types));
    lines.append(&mut preserved);
    lines.push(footer(&extents, &types));
    lines
}

/// Calls the function, and names its results `%r#N`. Gives the name of the status after it.
fn call(signature: &Signature, carriers: &Carriers, lines: &mut Vec<String>) -> String {
    lines.push("%nothing = util.null : !hal.buffer".into());
    lines.push(format!("%status0 = arith.constant dense<0> : {STATUS}"));
    for (n, global) in carriers.globals.iter().enumerate() {
        lines.push(format!(
            "%initial{n} = util.global.load @{global} : {STATUS}
             %status{} = arith.maxsi %status{n}, %initial{n} : {STATUS}",
            n + 1
        ));
    }
    let mut status = format!("%status{}", carriers.globals.len());
    let operand = |(source, _): &(Source, _)| match source {
        Source::Buffer(b) => format!("%t{b}"),
        Source::Scalar(s) => format!("%s{s}"),
        Source::Storage => "%nothing".into(),
    };
    let mut operands: Vec<String> = signature.arguments.iter().map(operand).collect();
    let mut inputs: Vec<&str> = signature.arguments.iter().map(|(_, a)| &*a.ty).collect();
    let mut results: Vec<&str> = signature.results.iter().map(|r| &*r.ty).collect();
    if carriers.functions.contains(&signature.name) {
        operands.push(std::mem::replace(
            &mut status,
            format!("%r#{}", results.len()),
        ));
        inputs.push(STATUS);
        results.push(STATUS);
    }
    let names = match results.len() {
        0 => String::new(),
        count => format!("%r:{count} = "),
    };
    let (callee, operands) = (quoted(&signature.name), list(operands));
    let (inputs, results) = (list(inputs), list(results));
    lines.push(format!(
        "{names}util.call @{callee}({operands}) : ({inputs}) -> ({results}) loc(unknown)"
    ));
    status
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
            returned: &signature.results[r].ty,
            tensor: &signature.buffers[b].tensor,
        })
    }

    /// Reads a dynamic extent of the result, and gives its name, which is `%dB_AXIS`.
    fn extent(&self, axis: usize, lines: &mut Vec<String>) -> String {
        let Self { r, b, tensor, .. } = *self;
        lines.push(format!(
            "%a{b}_{axis} = arith.constant {axis} : index
             %d{b}_{axis} = tensor.dim %r#{r}, %a{b}_{axis} : {tensor}"
        ));
        format!("%d{b}_{axis}")
    }

    /// Makes the result a tensor, and checks its extents. Gives its name.
    fn take(&self, lines: &mut Vec<String>) -> String {
        let Self { r, b, tensor, .. } = *self;
        let mut value = format!("%r#{r}");
        if self.returned == "index" {
            lines.push(format!("%i{r} = arith.index_cast {value} : index to i64"));
            value = format!("%i{r}");
        }
        if Tensor::parse(self.returned).is_none() {
            // IREE cannot compile `tensor.from_elements` of an `i1`.
            let element = &tensor.element;
            lines.push(format!(
                "%hollow{r} = tensor.empty() : {tensor}
                 %v{r} = linalg.fill ins({value} : {element}) outs(%hollow{r} : {tensor}) -> {tensor}"
            ));
            value = format!("%v{r}");
        }
        for axis in tensor.dynamic_axes() {
            let (id, extent) = (format!("{b}_{axis}"), self.extent(axis, lines));
            lines.push(format!(
                "%ok{id} = arith.cmpi eq, {extent}, %n{id} : index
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
        let kinds = list(tensor.shape.iter().map(|_| "\"parallel\""));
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

/// Whether the tied results can go straight into their arguments. IREE would also do that to an argument
/// that it is still reading, as in `b = a * b` for matrices. So an argument must be unused, or used only
/// by the operation that gives the only result, and only element by element.
pub(super) fn updates_in_place(signature: &Signature, function: &Operation<'_>) -> bool {
    let mut read = (signature.buffers.iter()).filter(|slot| slot.is_read && slot.result.is_some());
    let Some(position) = read.find_map(|slot| slot.argument) else {
        return true;
    };
    let ([body], [_]) = (&function.regions[0][..], &signature.results[..]) else {
        return false;
    };
    let argument = &body.arguments[position];
    let uses = |operation: &Operation<'_>| {
        operation.name != "tensor.dim" && operation.operands.contains(argument)
    };
    let mut users = body
        .operations
        .iter()
        .filter(|operation| operation.any(&uses));
    let (Some(user), None, Some(end)) = (users.next(), users.next(), body.operations.last()) else {
        return !function.any(&uses);
    };
    let inputs: &[Value] = user.operands.split_last().map_or(&[], |(_, inputs)| inputs);
    let is_destination = user.name.contains("linalg")
        && !inputs.contains(argument)
        && !user.children().any(|inner| inner.any(&uses));
    let is_returned = user.results[..] == end.operands[..1];
    user.name == "util.return" || is_returned && (user.is_elementwise() || is_destination)
}
