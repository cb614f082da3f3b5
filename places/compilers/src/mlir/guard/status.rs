//! Carries the failures that only the device can see to the end of the call.
//!
//! The assertions of a kernel move into a reduction of their own, which repeats just what they depend
//! on. It raises the status, a number that each function takes and gives back.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem;

use super::builder::{Builder, Known, Number, Unknown};
use super::loops::{Loops, axes, loop_number};
use super::state::{DEFERRABLE, Guard};
use crate::mlir::ir::{Block, Operation, Region, Tensor, Type, Value, list, tokens};
use crate::mlir::signature::{STATUS, failure_code};

/// Marks an operation whose last operand is to be the status, and whose result is the new status.
const RAISES: &str = "taskweft.raises";

fn is_assertion(operation: &Operation<'_>) -> bool {
    operation.name == "cf.assert"
}

impl<'a> Guard<'a, '_> {
    /// Moves the assertions out of a kernel's body. `loops` is given if the body's arguments are the
    /// elements of the operands.
    pub fn lift_assertions(&mut self, kernel: &mut Operation<'a>, loops: Option<&Loops>) {
        if !kernel.any(&is_assertion) {
            return;
        }
        let check =
            (loops.zip(kernel.body())).and_then(|(loops, body)| self.check(kernel, body, loops));
        match check {
            Some(check) => self.build.push(check),
            None => self
                .give_up("it stays in bounds, but a wrong index or divisor does not fail the task"),
        }
        kernel.walk_blocks(&mut |block| block.operations.retain(|o| !is_assertion(o)));
    }

    /// Does the same for the guards of the host that depend on a tensor's elements. IREE may then
    /// leave those on the device.
    pub fn defer_assertions(&mut self, block: &mut Block<'a>) {
        let (mut from_data, mut slice) = (HashSet::new(), Block::default());
        let outer = self.build.open();
        for operation in mem::take(&mut block.operations) {
            let depends = operation.operands.iter().any(|o| from_data.contains(&o.id));
            if operation.name == "tensor.extract" || depends && operation.is_scalar_arithmetic() {
                from_data.extend(operation.results.iter().map(|result| result.id));
                slice.operations.push(operation.clone());
            } else if depends && operation.attribute(DEFERRABLE).is_some() {
                self.build.location = operation.location;
                slice.operations.push(operation.clone());
                let check = self.check(&Operation::default(), &slice, &Loops::default());
                slice.operations.pop();
                self.build.push(check.unwrap_or(operation));
                continue;
            }
            self.build.push(operation);
        }
        block.operations = self.build.close(outer);
    }

    /// The reduction that makes the assertions of `body`, over only the loops that they depend on.
    fn check(
        &mut self,
        kernel: &Operation<'a>,
        body: &Block<'a>,
        loops: &Loops,
    ) -> Option<Operation<'a>> {
        let (mut operations, used) = needed_by_assertions(body);
        let mut inputs = Vec::new();
        let mut kept: BTreeSet<usize> = BTreeSet::new();
        for (position, argument) in body.arguments.iter().enumerate() {
            if used.contains(&argument.id) {
                let map = loops.maps.get(position)?;
                let is_output = position + kernel.results.len() >= kernel.operands.len();
                if is_output
                    && map.iter().filter_map(|a| loop_number(a)).count() < loops.extents.len()
                {
                    // It is the sum so far, which only the kernel knows.
                    return None;
                }
                kept.extend(
                    map.iter()
                        .flat_map(|axis| tokens(axis))
                        .filter_map(loop_number),
                );
                inputs.push((
                    argument.clone(),
                    kernel.operands[position].clone(),
                    map.clone(),
                ));
            }
        }
        for operation in &operations {
            operation.walk(&mut |inner| kept.extend(loop_of(inner)));
        }

        // A loop that no input spans takes its extent from an empty tensor.
        let spanned = inputs
            .iter()
            .flat_map(|(.., map)| map.iter().filter_map(|a| loop_number(a)));
        let bare = &kept - &spanned.collect();
        if !bare.is_empty() {
            let extents = bare
                .iter()
                .map(|&number| loops.extents.get(number).cloned());
            let extents: Vec<Number> = extents.collect::<Option<_>>()?;
            let empty = self.build.empty(&tensor_of(&extents), &extents);
            inputs.push((self.build.value("i32"), empty, axes(bare)));
        }
        let left_out =
            (loops.extents.iter().enumerate()).filter(|(number, _)| !kept.contains(number));
        let is_idle = self.build.is_empty(left_out.map(|(_, extent)| extent));

        let renumber = |number: usize| kept.range(..number).count();
        let rename = |axis: &String| {
            let name = |token: &str| {
                loop_number(token).map_or(token.into(), |n| format!("d{}", renumber(n)))
            };
            tokens(axis).map(name).collect::<Vec<String>>().join(" ")
        };
        let mut operands: Vec<(Value, Vec<String>)> = Vec::new();
        let mut arguments = Vec::new();
        for (argument, operand, map) in inputs {
            operands.push((operand, map.iter().map(rename).collect()));
            arguments.push(argument);
        }
        operands.push((self.build.value(STATUS), Vec::new()));
        operations.push(self.build.operation("linalg.yield", &[], ""));
        let body = Block::new(arguments, operations);
        let mut check = self.build.generic(operands, kept.len(), "reduction", body);
        check.renew_inner_values(&mut self.build.values);
        check.walk_blocks(&mut |block| {
            let outer = self.build.open();
            for operation in mem::take(&mut block.operations) {
                match loop_of(&operation) {
                    Some(number) => self
                        .build
                        .push(operation.with("dim", format!("{} : i64", renumber(number)))),
                    None if is_assertion(&operation) => self.raise(&operation, &is_idle),
                    None => self.build.push(operation),
                }
            }
            block.operations = self.build.close(outer);
        });
        let mut threader = Threader {
            build: &mut self.build,
            ty: "i32".into(),
            functions: &HashSet::new(),
        };
        threader.region(&mut check.regions[0], None);
        Some(check.with(RAISES, ""))
    }

    /// Writes what takes the place of an assertion.
    fn raise(&mut self, assertion: &Operation<'a>, is_idle: &Number) {
        let message = assertion
            .attribute("msg")
            .and_then(|message| message.string());
        let mut message = message.unwrap_or_default().into_owned();
        if assertion.attribute(DEFERRABLE).is_none() {
            message += &self.origins.describe(assertion.location, "");
        }
        let code = Known(failure_code(self.failures.len()).into());
        self.failures.push(message);
        let holds = self
            .build
            .or(&Unknown(assertion.operands[0].clone()), is_idle);
        let code = self.build.select(&holds, &Known(0), &code, "i32");
        let operands = [self.build.operand(&code, "i32"), self.build.value("i32")];
        let raised = self.build.operation("arith.maxsi", &operands, "i32");
        self.build.push(raised.with(RAISES, ""));
    }
}

fn tensor_of(extents: &[Number]) -> Tensor {
    let extent = |extent: &Number| match extent {
        Known(extent) => usize::try_from(*extent).ok(),
        Unknown(_) => None,
    };
    Tensor {
        shape: extents.iter().map(extent).collect(),
        element: "i32".into(),
        encoding: None,
    }
}

/// The loop whose position an operation gives.
pub(super) fn loop_of(operation: &Operation<'_>) -> Option<usize> {
    let number = operation
        .attribute("dim")
        .filter(|_| operation.name == "linalg.index");
    number?.integer()?.try_into().ok()
}

/// Copies of the assertions of a block and of all that they need, and the values that those use.
fn needed_by_assertions<'a>(block: &Block<'a>) -> (Vec<Operation<'a>>, HashSet<usize>) {
    let (mut operations, mut used) = (Vec::new(), HashSet::new());
    for operation in block.operations.iter().rev() {
        if operation.any(&is_assertion) || operation.results.iter().any(|r| used.contains(&r.id)) {
            operation.walk(&mut |inner| used.extend(inner.operands.iter().map(|o| o.id)));
            operations.push(operation.clone());
        }
    }
    operations.reverse();
    (operations, used)
}

/// Who tells of failures through the status.
#[derive(Default)]
pub(in crate::mlir) struct Carriers {
    /// The functions that take it as a last argument, and give it as a last result.
    pub functions: HashSet<String>,
    /// The globals in which initialisers leave it.
    pub globals: Vec<String>,
}

/// Passes the status through all functions that raise it, and through their callers.
pub(super) fn thread<'a>(module: &mut Block<'a>, build: &mut Builder<'a>) -> Carriers {
    let mut callers: HashMap<String, Vec<String>> = HashMap::new();
    let mut pending = Vec::new();
    for (function, name) in module
        .operations
        .iter()
        .filter_map(|f| Some((f, f.symbol()?)))
    {
        function.walk(&mut |operation| {
            if let Some(callee) = operation.callee() {
                callers
                    .entry(callee.into())
                    .or_default()
                    .push(name.to_string());
            }
            pending.extend(operation.attribute(RAISES).map(|_| name.to_string()));
        });
    }
    let mut carriers = Carriers::default();
    while let Some(name) = pending.pop() {
        pending.extend(callers.remove(&name).unwrap_or_default());
        carriers.functions.insert(name);
    }

    let mut threader = Threader {
        build,
        ty: STATUS.into(),
        functions: &carriers.functions,
    };
    for mut operation in mem::take(&mut module.operations) {
        if threader.is_needed(&operation) && operation.name == "util.initializer" {
            let name = format!("taskweft.status{}", carriers.globals.len());
            module
                .operations
                .push(threader.initializer(&mut operation, &name));
            carriers.globals.push(name);
        } else if threader.is_needed(&operation) && operation.name == "util.func" {
            threader.region(&mut operation.regions[0], None);
            let types = operation
                .attribute("function_type")
                .and_then(|ty| ty.function_type());
            let (mut inputs, mut results) = types.unwrap_or_default();
            inputs.push(STATUS.into());
            results.push(STATUS.into());
            operation.set_function_type(&inputs, &results);
        }
        module.operations.push(operation);
    }
    carriers
}

/// Passes one value from each operation that raises it to the next.
struct Threader<'t, 'a> {
    build: &'t mut Builder<'a>,
    ty: Type,
    functions: &'t HashSet<String>,
}

impl<'a> Threader<'_, 'a> {
    fn calls_carrier(&self, operation: &Operation<'_>) -> bool {
        (operation.callee()).is_some_and(|callee| self.functions.contains(&*callee))
    }

    fn is_needed(&self, operation: &Operation<'_>) -> bool {
        operation.any(&|inner| inner.attribute(RAISES).is_some() || self.calls_carrier(inner))
    }

    /// The entry block starts from `status`, or else takes it as an argument, as the others do. Each
    /// block's last operation passes it on.
    fn region(&mut self, region: &mut Region<'a>, mut status: Option<Value>) {
        for block in region {
            let mut status = status.take().unwrap_or_else(|| {
                let argument = self.build.value(self.ty.clone());
                block.arguments.push(argument.clone());
                argument
            });
            for operation in &mut block.operations {
                if self.is_needed(operation) {
                    status = self.operation(operation, status);
                }
            }
            if let Some(last) = block.operations.last_mut() {
                pass_on(last, status);
            }
        }
    }

    fn operation(&mut self, operation: &mut Operation<'a>, status: Value) -> Value {
        if operation.remove(RAISES) {
            operation.operands.pop();
            operation.operands.push(status);
            return operation.results[0].clone();
        }
        let is_branch =
            ["scf.if", "scf.index_switch", "scf.execute_region"].contains(&operation.name);
        for region in &mut operation.regions {
            if region.is_empty() {
                let end = self.build.operation("scf.yield", &[], "");
                region.push(Block::new(Vec::new(), vec![end]));
            }
            self.region(region, is_branch.then(|| status.clone()));
        }
        if !is_branch {
            operation.forget_operand_attributes();
            operation.operands.push(status);
        }
        let result = self.build.value(self.ty.clone());
        operation.results.push(result.clone());
        result
    }

    /// Makes an initialiser leave the status in a global, and gives that.
    fn initializer(&mut self, initializer: &mut Operation<'a>, name: &str) -> Operation<'a> {
        let zero = self.build.operation("arith.constant", &[], STATUS);
        let region = &mut initializer.regions[0];
        self.region(region, zero.results.first().cloned());
        region[0]
            .operations
            .insert(0, zero.with("value", format!("dense<0> : {STATUS}")));
        for Block { operations, .. } in region {
            if let Some(mut end) = operations.pop_if(|last| last.name == "util.return") {
                let store =
                    self.build
                        .operation("util.global.store", &mem::take(&mut end.operands), "");
                operations.extend([store.with("global", format!("@{name}")), end]);
            }
        }
        (self.build.operation("util.global", &[], ""))
            .with("sym_name", format!("\"{name}\""))
            .with("sym_visibility", "\"private\"")
            .with("type", STATUS)
    }
}

/// Adds the status to what the last operation of a block gives to each of its successors.
fn pass_on(last: &mut Operation<'_>, status: Value) {
    let sizes = |name| last.attribute(name).and_then(|sizes| sizes.integers());
    let (Some(mut groups), cases) = (sizes("operandSegmentSizes"), sizes("case_operand_segments"))
    else {
        return last.operands.push(status);
    };
    // The first group is the condition. A switch has all its cases in the last.
    if let Some(cases) = &cases {
        groups.splice(2.., cases.iter().copied());
    }
    let mut end = groups[0] as usize;
    for size in &mut groups[1..] {
        *size += 1;
        end += *size as usize;
        last.operands.insert(end - 1, status.clone());
    }
    let array = |sizes: &[i64]| match sizes {
        [] => "array<i32>".into(),
        _ => format!("array<i32: {}>", list(sizes)),
    };
    if cases.is_some() {
        let cases = groups.split_off(2);
        groups.push(cases.iter().sum());
        last.set("case_operand_segments", array(&cases));
    }
    last.set("operandSegmentSizes", array(&groups));
}
