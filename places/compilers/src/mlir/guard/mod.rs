//! Adds the checks that keep a function inside its buffers, to a module after IREE's `input` phase.
//!
//! The host checks extents, and stops the call. The device mends indices, and raises a status. An
//! operation that is not known to be safe is reported.

mod branches;
mod builder;
mod indices;
mod loops;
mod range;
mod shapes;
mod state;
mod status;

use std::collections::{HashMap, HashSet};
use std::mem;

use super::ir::{Block, Operation, Tensor, Value, tokens};
use super::source::Origins;
use builder::{Builder, Known, Number};
use loops::{Loops, axes, rank};
use state::Guard;
pub(super) use status::Carriers;

/// Operations that reach no memory by an index or an extent. So do those of `arith`, `math`, `complex`
/// and `cf`.
const HARMLESS: &str = "affine.linearize_index flow.tensor.constant flow.tensor.dynamic_constant \
    iree_linalg_ext.index iree_linalg_ext.yield linalg.yield scf.condition scf.execute_region scf.for \
    scf.if scf.index_switch scf.while scf.yield tensor.rank tensor.yield ub.poison util.align \
    util.global.load util.global.store util.null util.numeric.optional_narrow \
    util.optimization_barrier util.return util.scf.unreachable util.status.check_ok util.switch \
    util.unfoldable_constant util.unreachable";

/// Operations that are safe if all their shapes are static, as MLIR's verifier has then checked them.
const SAFE_IF_STATIC: &str = "flow.tensor.barrier flow.tensor.bitcast flow.tensor.clone \
    flow.tensor.transfer iree_encoding.set_encoding iree_encoding.unset_encoding \
    iree_linalg_ext.dequantize_affine iree_linalg_ext.fft iree_linalg_ext.quantize_affine \
    iree_linalg_ext.winograd.filter_transform iree_linalg_ext.winograd.input_transform \
    iree_linalg_ext.winograd.output_transform iree_tensor_ext.bitcast linalg.pack linalg.unpack";

const DIVISIONS: &str = "arith.ceildivsi arith.ceildivui arith.divsi arith.divui arith.floordivsi \
    arith.remsi arith.remui";

/// The attributes of `arith` that promise something of the operands. Data may break the promise, and a
/// compiler that trusts it would drop a guard.
const PROMISES: [&str; 3] = ["isExact", "nonNeg", "overflowFlags"];

fn is_among(names: &str, operation: &Operation<'_>) -> bool {
    names.split(' ').any(|name| name == operation.name)
}

/// What the guards added, and what they could not.
pub(super) struct Guards {
    pub carriers: Carriers,
    /// The message for each failure that the status can tell of.
    pub failures: Vec<String>,
    /// One line for each operation that is not fully guarded.
    pub unguarded: Vec<String>,
}

/// Guards the functions in a module's body. `values` counts its values.
pub(super) fn add(module: &mut Block<'_>, values: &mut usize, origins: &Origins) -> Guards {
    let mut build = Builder::default();
    build.values = *values;
    let defined = module.operations.iter().filter(|o| o.body().is_some());
    let mut walk = Walk {
        defined: defined.filter_map(|o| Some(o.symbol()?.into())).collect(),
        guard: Guard {
            build,
            origins,
            subject: "",
            extents: HashMap::new(),
            elements: HashMap::new(),
            kernel: None,
            failures: Vec::new(),
            unguarded: Vec::new(),
        },
    };
    for function in &mut module.operations {
        if is_among("util.func util.initializer", function) {
            walk.regions(function);
            if let Some(entry) = function.regions.first_mut().and_then(|r| r.first_mut()) {
                walk.guard.defer_assertions(entry);
                check_first(entry);
            }
        }
    }
    let mut guard = walk.guard;
    let carriers = status::thread(module, &mut guard.build);
    *values = guard.build.values;
    Guards {
        carriers,
        failures: guard.failures,
        unguarded: guard.unguarded,
    }
}

/// Moves the assertions about a function's arguments to its start. A bad call then does no work, and
/// IREE, which moves no dispatch past an assertion, can plan all the rest as one.
fn check_first(entry: &mut Block<'_>) {
    let mut early: HashSet<usize> = entry.arguments.iter().map(|a| a.id).collect();
    let (first, rest): (Vec<_>, Vec<_>) = entry.operations.drain(..).partition(|operation| {
        let may_move = operation.is_scalar_arithmetic()
            || is_among("cf.assert tensor.dim util.assume.int", operation);
        let moves = may_move && operation.operands.iter().all(|o| early.contains(&o.id));
        early.extend(operation.results.iter().filter(|_| moves).map(|r| r.id));
        moves
    });
    entry.operations.extend(first.into_iter().chain(rest));
}

struct Walk<'a, 'o> {
    guard: Guard<'a, 'o>,
    /// The functions that have a body.
    defined: HashSet<String>,
}

/// What an operation's regions are.
enum Inside {
    /// More of the code around it, or nothing.
    ControlFlow,
    /// A kernel, with its loops if they are known.
    Kernel(Option<Loops>),
}

impl<'a> Walk<'a, '_> {
    fn regions(&mut self, operation: &mut Operation<'a>) {
        let regions = operation.regions.iter_mut();
        for (position, block) in regions.flat_map(|region| region.iter_mut().enumerate()) {
            let outer = self.guard.build.open();
            if position > 0 {
                self.guard.keep_block_apart(block);
            }
            self.read_extents(&block.arguments);
            for operation in mem::take(&mut block.operations) {
                self.operation(operation);
            }
            block.operations = self.guard.build.close(outer);
        }
    }

    /// Reads the extents that are not known yet, where all the tensor's users can see them.
    fn read_extents(&mut self, values: &[Value]) {
        for value in values.iter().filter(|value| value.has_dynamic_shape()) {
            let extents = self.guard.extents(value);
            self.guard.extents.insert(value.id, extents);
        }
    }

    fn operation(&mut self, mut operation: Operation<'a>) {
        let (name, location) = (operation.name, operation.location);
        (self.guard.subject, self.guard.build.location) = (name, location);
        if operation.name.starts_with("arith.") {
            (operation.attributes).retain(|(name, _)| !PROMISES.contains(name));
        }
        match self.check(&mut operation) {
            None => self
                .guard
                .give_up("what it reads and writes cannot be checked"),
            Some(Inside::ControlFlow) => {
                let is_conditional = self.guard.kernel.as_ref().map(|k| k.is_conditional);
                self.set_conditional(true);
                self.regions(&mut operation);
                self.set_conditional(is_conditional == Some(true));
                if is_among("scf.if scf.index_switch", &operation) {
                    self.guard.keep_sides_apart(&mut operation);
                }
            }
            Some(Inside::Kernel(loops)) => {
                let extents = loops.as_ref().map_or(&[][..], |loops| &loops.extents);
                self.guard.enter_kernel(extents);
                self.regions(&mut operation);
                self.guard.leave_kernel();
                self.guard.subject = name;
                let loops = loops.filter(|_| operation.name.starts_with("linalg."));
                self.guard.lift_assertions(&mut operation, loops.as_ref());
            }
        }
        let results = operation.results.clone();
        self.guard.build.push(operation);
        self.read_extents(&results);
    }

    fn set_conditional(&mut self, is_conditional: bool) {
        if let Some(kernel) = &mut self.guard.kernel {
            kernel.is_conditional = is_conditional;
        }
    }

    /// Writes the checks that must come before an operation, and mends its operands. `None` if that
    /// cannot be done.
    fn check(&mut self, operation: &mut Operation<'a>) -> Option<Inside> {
        let guard = &mut self.guard;
        let is_tensor = |value: &Value| value.ty.starts_with("tensor<");
        let makes_tensor = operation.results.iter().any(is_tensor);
        if makes_tensor && guard.kernel.is_some() && operation.name != "arith.constant" {
            return None;
        }
        let result = operation.results.first().cloned();
        match operation.name {
            "tensor.extract" => guard.check_element(operation, 0)?,
            "tensor.insert" => {
                guard.check_element(operation, 1)?;
                let extents = guard.extents(&operation.operands[1]);
                guard.define(&result?, extents);
            }
            "tensor.extract_slice" | "tensor.insert_slice" => {
                let extents = guard.check_slice(operation)?;
                guard.define(&result?, extents);
            }
            "iree_linalg_ext.gather" | "iree_linalg_ext.scatter" => {
                let (mut mending, loops) = guard.check_rows(operation)?;
                guard.lift_assertions(&mut mending, Some(&loops));
                guard.build.push(mending);
                let extents = guard.extents(operation.operands.last()?);
                guard.define(&result?, extents);
                return Some(Inside::Kernel(None));
            }
            "tensor.dim" => {
                let Known(axis) = guard.build.index(operation.operands.get(1)?) else {
                    return None;
                };
                let extents = guard.extents(&operation.operands[0]);
                guard
                    .build
                    .equate(&result?, extents.get(axis as usize)?.clone());
            }
            "tensor.from_elements" => {
                _ = guard
                    .elements
                    .insert(result?.id, operation.operands.clone())
            }
            "linalg.index" => {
                let (kernel, result) = (guard.kernel.as_mut()?, result?);
                let extent = kernel.loops.get(status::loop_of(operation)?)?;
                guard.build.bound(&result, extent);
                kernel.positions.insert(result.id, extent.clone());
            }
            // These may divide only by constants.
            "affine.delinearize_index" => (operation.operands.len() == 1).then_some(())?,
            "affine.apply" | "affine.max" | "affine.min" => {
                let map = operation.attribute("map")?.0;
                let mut pairs = tokens(map).zip(tokens(map).skip(1));
                let is_constant = |token: &str| token.parse::<u64>().is_ok_and(|by| by > 0);
                let divides = |token: &str| token == "mod" || token.ends_with("div");
                pairs
                    .all(|(a, b)| !divides(a) || is_constant(b))
                    .then_some(())?;
            }
            "arith.index_cast"
                if guard.origins.unsigned.contains(operation.location) && !makes_tensor =>
            {
                operation.name = "arith.index_castui"
            }
            "arith.trunci" if !makes_tensor => guard.check_truncation(operation)?,
            "util.assume.int" => guard.check_assumptions(operation)?,
            "cf.cond_br" => guard.check_choice(operation)?,
            "util.call" => {
                let is_guarded = self.defined.contains(&*operation.callee()?);
                (is_guarded && guard.kernel.is_none()).then_some(())?;
            }
            _ if is_among(DIVISIONS, operation) && !makes_tensor => {
                guard.check_division(operation)?
            }
            _ if is_among(HARMLESS, operation) || operation.name.starts_with("cf.") => {}
            _ if operation.is_elementwise() && !operation.operands.iter().any(is_tensor) => {}
            _ => return self.check_tensors(operation),
        }
        Some(Inside::ControlFlow)
    }

    /// Does the same for an operation on whole tensors.
    fn check_tensors(&mut self, operation: &mut Operation<'a>) -> Option<Inside> {
        let guard = &mut self.guard;
        let values = || operation.operands.iter().chain(&operation.results);
        if values().any(|value| value.ty.starts_with("memref<")) || guard.kernel.is_some() {
            return None;
        }
        if is_among(SAFE_IF_STATIC, operation) {
            return (!values().any(Value::has_dynamic_shape)).then_some(Inside::Kernel(None));
        }
        if let Some(maps) = loops::maps(operation) {
            let loops = guard.check_loops(&operation.operands, maps)?;
            // Each result has the shape of an operand, and those are the last tensors.
            let tensors = operation
                .operands
                .iter()
                .filter(|o| Tensor::parse(&o.ty).is_some());
            let mut shapes = tensors.rev().cycle();
            for result in operation.results.iter().rev() {
                let extents = guard.extents(shapes.next()?);
                guard.define(result, extents);
            }
            if is_among(DIVISIONS, operation) {
                return self.make_generic(operation, loops.extents);
            }
            return Some(Inside::Kernel(Some(loops)));
        }
        let extents = guard.check_shape(operation)?;
        guard.define(&operation.results[0], extents.clone());
        match operation.name {
            "tensor.generate" => self.make_generic(operation, extents),
            _ => Some(Inside::Kernel(None)),
        }
    }

    /// Turns `tensor.generate`, or an elementwise operation, into a `linalg.generic`.
    fn make_generic(
        &mut self,
        operation: &mut Operation<'a>,
        extents: Vec<Number>,
    ) -> Option<Inside> {
        let build = &mut self.guard.build;
        let result = Tensor::parse(&operation.results.first()?.ty)?;
        let (mut operands, mut body) = (Vec::new(), Block::default());
        if let Some(block) = operation.regions.pop().and_then(|mut region| region.pop()) {
            for (number, argument) in block.arguments.into_iter().enumerate() {
                let results = vec![argument];
                body.operations.push(Operation {
                    results,
                    ..build.position(number)
                });
            }
            body.operations.extend(block.operations);
            body.operations.last_mut()?.name = "linalg.yield";
        } else {
            operands.clone_from(&operation.operands);
            body.arguments
                .extend(operands.iter().map(|_| build.value(&*result.element)));
            let scalar = build.operation(operation.name, &body.arguments, &result.element);
            let end = build.operation("linalg.yield", &scalar.results, "");
            body.operations.extend([scalar, end]);
        }
        operands.push(build.empty(&result, &extents));
        body.arguments.push(build.value(&*result.element));
        let maps: Vec<Vec<String>> = operands.iter().map(|o| axes(0..rank(o))).collect();
        let operands = operands.into_iter().zip(maps.clone()).collect();
        let results = mem::take(&mut operation.results);
        *operation = Operation {
            results,
            ..build.generic(operands, extents.len(), "parallel", body)
        };
        Some(Inside::Kernel(Some(Loops { maps, extents })))
    }
}
