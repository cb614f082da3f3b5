//! Reads the routines of a plan from the host's code of a module.
//!
//! That code is no stable interface of IREE's. So any operation that is not known here is refused.

use std::collections::HashMap;

use super::affine::{self, Term};
use super::globals::{Global, Globals};
use crate::mlir::ir::{Operation, Region, Value};
use crate::plan::code::{Instruction, Label, Part, Register, Routine, Workgroup};
use crate::plan::memory;
use crate::plan::numbers::{Arithmetic, Format};

/// Calls are inlined, to this depth and this many instructions.
const MOST_CALLS: usize = 32;
const MOST_INSTRUCTIONS: usize = 1 << 22;

/// Operations that order things, which one in-order stream makes needless, or that check what the call's
/// own check and each use of a buffer do. Their results hold nothing.
const WITHOUT_EFFECT: [&str; 12] = [
    "hal.buffer.assert",
    "hal.buffer_usage",
    "hal.device.allocator",
    "hal.device.resolve",
    "hal.memory_type",
    "stream.cmd.discard",
    "stream.cmd.flush",
    "stream.cmd.invalidate",
    "stream.resource.retain",
    "stream.timepoint.immediate",
    "stream.timepoint.join",
    "util.null",
];

/// One entry of a device binary.
#[derive(Debug)]
pub(super) struct Kernel {
    /// How the name of the binary's file ends, before its extension.
    pub binary: String,
    pub entry: String,
    pub group: Workgroup,
}

/// What the routines of one module have in common.
pub(super) struct ModuleReader<'m> {
    root: &'m Operation<'m>,
    symbols: HashMap<String, &'m Operation<'m>>,
    pub globals: Globals,
    /// Those that the routines read so far dispatch.
    pub kernels: Vec<Kernel>,
}

impl<'m> ModuleReader<'m> {
    pub fn new(root: &'m Operation<'m>) -> Self {
        let named = |child: &'m Operation<'m>| Some((child.symbol()?.into(), child));
        Self {
            root,
            symbols: root.children().filter_map(named).collect(),
            globals: Globals::of(root),
            kernels: Vec::new(),
        }
    }

    /// Gives the globals their first values, and runs the initialisers in their order.
    pub fn initialiser(&mut self) -> Result<Routine, String> {
        let root = self.root;
        self.routine(true, |reader| {
            let named = |name| root.children().filter(move |child| child.name == name);
            for global in named("util.global") {
                reader.first_value(global)?;
            }
            named("util.initializer").try_for_each(|own| reader.region(own, &[], &[]))
        })
    }

    pub fn function(&mut self, name: &str) -> Result<Routine, String> {
        let function = self.symbols.get(name).copied();
        self.routine(false, |reader| {
            let (arguments, results) = function?.attribute("function_type")?.function_type()?;
            let arguments: Vec<Register> = arguments.iter().map(|_| reader.fresh()).collect();
            let results: Vec<Register> = results.iter().map(|_| reader.fresh()).collect();
            reader.region(function?, &arguments, &results)?;
            (reader.routine.arguments, reader.routine.results) = (arguments, results);
            Some(())
        })
    }

    fn routine(
        &mut self,
        is_initialiser: bool,
        read: impl FnOnce(&mut Reader<'m, '_>) -> Option<()>,
    ) -> Result<Routine, String> {
        let mut reader = Reader {
            module: self,
            routine: Routine::default(),
            registers: HashMap::new(),
            is_initialiser,
            calls: 0,
            refusal: None,
        };
        match read(&mut reader) {
            Some(()) => Ok(reader.routine),
            None => Err((reader.refusal).unwrap_or("the compiler left no plan for it".into())),
        }
    }
}

/// Its methods give `None` for what they cannot read.
struct Reader<'m, 'r> {
    module: &'r mut ModuleReader<'m>,
    routine: Routine,
    /// By the ids of their values.
    registers: HashMap<usize, Register>,
    is_initialiser: bool,
    /// How many are being inlined.
    calls: usize,
    /// Names the innermost operation that was refused.
    refusal: Option<String>,
}

/// Where the branches and the returns of one region go.
struct Exits<'m, 'e> {
    blocks: HashMap<&'m str, (Label, &'m [Value])>,
    results: &'e [Register],
    end: Label,
}

fn refusal(operation: &Operation<'_>) -> String {
    match operation.name {
        "util.call" => format!(
            "it calls {}, which is external, recursive or too large to inline",
            operation.attribute("callee").map_or("", |callee| callee.0)
        ),
        "util.buffer.constant" => "it has a constant of a kind that only `cpu` places read".into(),
        "stream.cmd.dispatch" => {
            "a dispatch chooses among specialised kernels, or has a constant that is no i32".into()
        }
        name => format!("the host would have to run `{name}`, which only `cpu` places do"),
    }
}

impl<'m> Reader<'m, '_> {
    fn constant(&mut self, value: memory::Value) -> Register {
        self.routine.registers.push(value);
        self.routine.registers.len() - 1
    }

    fn fresh(&mut self) -> Register {
        self.constant(memory::Value::Nothing)
    }

    fn number(&mut self, bits: u64) -> Register {
        self.constant(memory::Value::Number(bits))
    }

    fn register(&mut self, value: &Value) -> Register {
        let known = self.registers.get(&value.id).copied();
        let register = known.unwrap_or_else(|| self.fresh());
        self.registers.insert(value.id, register);
        register
    }

    fn all(&mut self, values: &[Value]) -> Vec<Register> {
        values.iter().map(|value| self.register(value)).collect()
    }

    fn emit(&mut self, instruction: Instruction) -> Option<()> {
        self.routine.instructions.push(instruction);
        Some(())
    }

    fn assign(&mut self, to: &[Register], from: &[Register]) -> Option<()> {
        let pairs: Vec<_> = to.iter().copied().zip(from.iter().copied()).collect();
        match pairs.len() {
            count if count < to.len() => None,
            0 => Some(()),
            _ => self.emit(Instruction::Move(pairs)),
        }
    }

    fn label(&mut self) -> Label {
        self.routine.labels.push(0);
        self.routine.labels.len() - 1
    }

    /// Makes a label mean the next instruction.
    fn place(&mut self, label: Label) {
        self.routine.labels[label] = self.routine.instructions.len();
    }

    /// The number of the one that an operation names.
    fn global(&mut self, operation: &Operation<'_>) -> Option<usize> {
        let number = *self.module.globals.numbers(operation)?.first()?;
        // IREE takes a variable for immutable if it is only ever written in place.
        let is_mutable = |definition: &&Operation<'_>| {
            let type_name = definition.attribute("type").map_or("", |own| own.0);
            definition.attribute("is_mutable").is_some() || type_name.ends_with("<variable>")
        };
        if let (Global::Named(name), _) = &self.module.globals.all[number]
            && !self.is_initialiser
            && self.module.symbols.get(name).is_some_and(is_mutable)
        {
            self.routine.mutable.insert(number);
        }
        Some(number)
    }

    fn first_value(&mut self, global: &Operation<'_>) -> Option<()> {
        let Some(format) = Format::parse(global.attribute("type")?.0) else {
            return Some(());
        };
        let first = global.attribute("initial_value");
        let first = first.filter(|own| !own.0.starts_with("#util.uninitialized"));
        let value = self.number(first.map_or(Some(0), |own| format.literal(own.untyped().0))?);
        let number = self.global(global)?;
        self.emit(Instruction::SetGlobal(number, value))
    }

    /// Inlines an operation's first region. Its arguments are the first of these.
    fn region(
        &mut self,
        operation: &'m Operation<'m>,
        arguments: &[Register],
        results: &[Register],
    ) -> Option<()> {
        let blocks: &'m Region<'m> = operation.regions.first()?;
        let parameters = self.all(&blocks.first()?.arguments);
        self.assign(&parameters, arguments)?;
        let exits = Exits {
            blocks: (blocks.iter())
                .map(|block| (block.label, (self.label(), &block.arguments[..])))
                .collect(),
            results,
            end: self.label(),
        };
        for block in blocks {
            self.place(exits.blocks[block.label].0);
            for operation in &block.operations {
                if self.operation(operation, &exits).is_none() {
                    self.refusal.get_or_insert_with(|| refusal(operation));
                    return None;
                }
            }
        }
        self.place(exits.end);
        Some(())
    }

    fn operation(&mut self, operation: &'m Operation<'m>, exits: &Exits<'m, '_>) -> Option<()> {
        use Instruction::*;
        let (operands, results) = (self.all(&operation.operands), self.all(&operation.results));
        let part = |of, offset, bytes| Part { of, offset, bytes };
        let format = |values: &[Value], position: usize| Format::parse(&values.get(position)?.ty);
        match (operation.name, &operands[..], &results[..]) {
            (name, ..) if WITHOUT_EFFECT.contains(&name) => Some(()),
            ("util.return" | "hal.return" | "stream.yield", ..) => {
                self.assign(exits.results, &operands)?;
                self.emit(Jump(exits.end))
            }
            ("cf.br", ..) => self.branch(operation.successors.first()?, &operands, exits),
            ("cf.cond_br", &[condition, ..], _) => {
                let [_, then, otherwise] = operation.segments()?.map(|own| self.all(own));
                self.branch_if(condition, operation.successors.first()?, &then, exits)?;
                self.branch(operation.successors.get(1)?, &otherwise, exits)
            }
            ("cf.switch", &[flag, ..], _) => self.switch(operation, flag, exits),
            ("cf.assert", &[condition], _) => {
                let message = operation.attribute("msg")?.string()?;
                self.emit(Assert(condition, message.into()))
            }
            ("util.unreachable" | "ub.unreachable", ..) => {
                let never = self.number(0);
                self.emit(Assert(never, "it has reached unreachable code".into()))
            }
            ("util.call", ..) if self.calls < MOST_CALLS => {
                let callee = operation.attribute("callee")?.symbol()?;
                let callee = *self.module.symbols.get(&*callee)?;
                self.calls += 1;
                self.region(callee, &operands, &results)?;
                self.calls -= 1;
                (self.routine.instructions.len() < MOST_INSTRUCTIONS).then_some(())
            }
            ("stream.cmd.execute" | "stream.cmd.concurrent" | "stream.cmd.serial", ..) => {
                self.region(operation, &operands, &[])
            }

            ("arith.constant" | "ub.poison", [], &[result]) => {
                let bits = match operation.name {
                    "ub.poison" => 0,
                    _ => {
                        let value = operation.attribute("value")?.untyped();
                        format(&operation.results, 0)?.literal(value.0)?
                    }
                };
                self.routine.registers[result] = memory::Value::Number(bits);
                Some(())
            }
            ("arith.select", &[condition, a, b], &[result]) => {
                self.emit(Select(result, [condition, a, b]))
            }
            ("affine.apply" | "affine.min" | "affine.max", _, &[result]) => {
                let value = self.affine(operation, &operands)?;
                self.assign(&[result], &[value])
            }
            (
                "util.optimization_barrier"
                | "util.assume.int"
                | "stream.timepoint.await"
                | "stream.tensor.import"
                | "stream.tensor.export",
                ..,
            ) => self.assign(&results, &operands),

            ("util.buffer.constant", ..) if operation.attribute("value")?.string().is_some() => {
                Some(())
            }
            ("util.global.load", _, &[result]) if operation.results[0].ty.starts_with("!hal.") => {
                self.routine.registers[result] = memory::Value::Nothing;
                Some(())
            }
            ("util.global.load" | "util.buffer.constant", [], &[result]) => {
                let global = self.global(operation)?;
                self.emit(Global(result, global))
            }
            ("util.global.store", &[value], _) => {
                let global = self.global(operation)?;
                self.emit(SetGlobal(global, value))
            }
            ("stream.resource.try_map", &[of, offset, bytes], &[is_mapped, _]) => {
                self.routine.registers[is_mapped] = memory::Value::Number(1);
                self.weights(&operation.results[1], part(of, offset, bytes))
            }
            (name, ..) if name.starts_with("stream.cmd.parameter.") => self.parameters(operation),

            ("stream.resource.alloca" | "stream.resource.alloc", &[bytes, ..], &[result, ..]) => {
                self.emit(Allocate(result, bytes))
            }
            ("stream.resource.dealloca", &[range, ..], _) => self.emit(Release(range)),
            ("hal.buffer.length" | "stream.resource.size", &[range], &[result]) => {
                self.emit(Length(result, range))
            }
            (
                "stream.resource.subview" | "stream.file.constant",
                &[of, _, offset, bytes],
                &[result],
            )
            | ("hal.buffer.subspan", &[of, offset, bytes], &[result]) => {
                self.emit(View(result, part(of, offset, bytes)))
            }
            ("stream.resource.load", &[of, _, offset], &[result]) => {
                self.emit(Load(result, format(&operation.results, 0)?, [of, offset]))
            }
            ("stream.resource.store", &[of, _, offset, value], _) => {
                let format = format(&operation.operands, 3)?;
                let to = part(of, offset, self.number(format.bytes() as u64));
                self.emit(Fill { value, format, to })
            }
            ("stream.cmd.fill", &[of, _, offset, bytes, value], _) => {
                let (format, to) = (format(&operation.operands, 4)?, part(of, offset, bytes));
                self.emit(Fill { value, format, to })
            }
            ("stream.cmd.copy", &[from, _, from_offset, to, _, to_offset, bytes], _)
            | ("stream.file.read", &[from, from_offset, to, _, to_offset, bytes, ..], _) => {
                let (from, to) = (part(from, from_offset, bytes), part(to, to_offset, bytes));
                self.emit(Copy { from, to })
            }
            ("stream.cmd.dispatch", ..) => self.dispatch(operation),

            (name, &[a @ b] | &[a, b], &[result]) => {
                let predicate = operation.attribute("predicate");
                let predicate = predicate.map_or(Some(0), |own| own.integer()?.try_into().ok())?;
                let (from, to) = (
                    format(&operation.operands, 0)?,
                    format(&operation.results, 0)?,
                );
                let arithmetic = Arithmetic::new(name, predicate, from, to)?;
                self.emit(Compute(result, arithmetic, [a, b]))
            }
            _ => None,
        }
    }

    fn branch(&mut self, block: &str, operands: &[Register], exits: &Exits<'m, '_>) -> Option<()> {
        let &(label, arguments) = exits.blocks.get(block)?;
        let arguments = self.all(arguments);
        self.assign(&arguments, operands)?;
        self.emit(Instruction::Jump(label))
    }

    fn branch_if(
        &mut self,
        condition: Register,
        block: &str,
        operands: &[Register],
        exits: &Exits<'m, '_>,
    ) -> Option<()> {
        let otherwise = self.label();
        self.emit(Instruction::JumpUnless(condition, otherwise))?;
        self.branch(block, operands, exits)?;
        self.place(otherwise);
        Some(())
    }

    fn switch(
        &mut self,
        operation: &Operation<'_>,
        flag: Register,
        exits: &Exits<'m, '_>,
    ) -> Option<()> {
        let [_, default, cases] = operation.segments()?.map(|own| self.all(own));
        let format = Format::parse(&operation.operands[0].ty)?;
        let list = |name| {
            operation
                .attribute(name)
                .map_or(Some(vec![]), |own| own.integers())
        };
        let (values, sizes) = (list("case_values")?, list("case_operand_segments")?);
        let (default_block, blocks) = operation.successors.split_first()?;
        let mut rest = &cases[..];
        for (position, block) in blocks.iter().enumerate() {
            let (own, after) = rest.split_at_checked((*sizes.get(position)?).try_into().ok()?)?;
            let value = self.number(format.cut(*values.get(position)? as u64));
            let is_equal = self.compute("arith.cmpi", format, [flag, value])?;
            self.branch_if(is_equal, block, own, exits)?;
            rest = after;
        }
        self.branch(default_block, &default, exits)
    }

    fn compute(&mut self, name: &str, format: Format, operands: [Register; 2]) -> Option<Register> {
        let (result, arithmetic) = (self.fresh(), Arithmetic::new(name, 0, format, format)?);
        self.emit(Instruction::Compute(result, arithmetic, operands))?;
        Some(result)
    }

    fn affine(&mut self, operation: &Operation<'_>, operands: &[Register]) -> Option<Register> {
        let (terms, count) = affine::postfix(operation.attribute("map")?.0)?;
        let fold = Term::Apply(match operation.name {
            "affine.max" => "arith.maxsi",
            _ => "arith.minsi",
        });
        let mut stack = Vec::new();
        for term in terms
            .into_iter()
            .chain(std::iter::repeat_n(fold, count - 1))
        {
            let value = match term {
                Term::Operand(position) => *operands.get(position)?,
                Term::Constant(number) => self.number(number as u64),
                Term::Apply(name) => {
                    let (b, a) = (stack.pop()?, stack.pop()?);
                    self.compute(name, Format::INDEX, [a, b])?
                }
            };
            stack.push(value);
        }
        stack.pop()
    }

    fn weights(&mut self, result: &Value, part: Part) -> Option<()> {
        let is_writable = &*result.ty != "!stream.resource<constant>";
        let result = self.register(result);
        self.emit(Instruction::Weights {
            result,
            part,
            is_writable,
        })
    }

    /// Loads parameters, or copies them into one target.
    fn parameters(&mut self, operation: &Operation<'_>) -> Option<()> {
        let (offsets, sizes, target) = match operation.segments() {
            Some([_, _, offsets, sizes, _]) => (offsets, sizes, None),
            None => {
                let [_, _, offsets, target, _, starts, sizes, _] = operation.segments()?;
                (offsets, sizes, Some((target.first()?, starts)))
            }
        };
        for (index, global) in (self.module.globals.numbers(operation)?.into_iter()).enumerate() {
            let from = Part {
                of: self.fresh(),
                offset: self.register(offsets.get(index)?),
                bytes: self.register(sizes.get(index)?),
            };
            self.emit(Instruction::Global(from.of, global))?;
            self.check_size(global, from)?;
            let Some((target, starts)) = target else {
                self.weights(operation.results.get(index)?, from)?;
                continue;
            };
            let to = Part {
                of: self.register(target),
                offset: self.register(starts.get(index)?),
                ..from
            };
            self.emit(Instruction::Copy { from, to })?;
        }
        Some(())
    }

    /// Names a parameter that is too small, which a view of it could not.
    fn check_size(&mut self, global: usize, part: Part) -> Option<()> {
        const AT_MOST: u8 = 7;
        let Global::Parameter(_, name) = &self.module.globals.all[global].0 else {
            return None;
        };
        let message = format!("the parameter {name:?} has fewer bytes than its type needs");
        let (length, fits) = (self.fresh(), self.fresh());
        self.emit(Instruction::Length(length, part.of))?;
        let end = self.compute("arith.addi", Format::INDEX, [part.offset, part.bytes])?;
        let at_most = Arithmetic::new("arith.cmpi", AT_MOST, Format::INDEX, Format::INDEX)?;
        self.emit(Instruction::Compute(fits, at_most, [end, length]))?;
        self.emit(Instruction::Assert(fits, message))
    }

    fn dispatch(&mut self, operation: &Operation<'_>) -> Option<()> {
        const WRITES: i64 = 2;
        let [workload, constants, resources, _, offsets, sizes] = operation.segments()?;
        let [path] = operation.attribute("entry_points")?.items()?[..] else {
            return None;
        };
        let [executable, variant, entry] = &path.symbols()?[..] else {
            return None;
        };
        let executable_itself = *self.module.symbols.get(&**executable)?;
        let export = executable_itself.lookup(variant)?.lookup(entry)?;
        let has_condition = export.regions.iter().skip(1).any(|own| !own.is_empty());
        if has_condition || constants.iter().any(|constant| &*constant.ty != "i32") {
            return None;
        }

        // The first argument of the region that counts the workgroups is the device.
        let arguments = [vec![self.fresh()], self.all(workload)].concat();
        let groups = [(); 3].map(|()| self.fresh());
        self.region(export, &arguments, &groups)?;

        let mut bindings = Vec::new();
        let accesses = operation.attribute("resource_accesses")?.integers()?;
        for (index, resource) in resources.iter().enumerate() {
            let part = Part {
                of: self.register(resource),
                offset: self.register(offsets.get(index)?),
                bytes: self.register(sizes.get(index)?),
            };
            bindings.push((part, accesses.get(index)? & WRITES != 0));
        }
        let kernel = self.kernel(format!("_{executable}_{variant}"), entry, export)?;
        let constants = self.all(constants);
        self.emit(Instruction::Dispatch {
            kernel,
            groups,
            bindings,
            constants,
        })
    }

    /// Its position among the module's kernels.
    fn kernel(&mut self, binary: String, entry: &str, export: &Operation<'_>) -> Option<usize> {
        let kernels = &mut self.module.kernels;
        let is_it = |known: &Kernel| known.binary == binary && known.entry == entry;
        if let Some(position) = kernels.iter().position(is_it) {
            return Some(position);
        }
        let size = |number: i64| usize::try_from(number).ok();
        let [x, y, z] = export.attribute("workgroup_size")?.integers()?[..] else {
            return None;
        };
        let shared = export.attribute("workgroup_local_memory");
        let group = Workgroup {
            items: [size(x)?, size(y)?, size(z)?],
            shared_bytes: shared.map_or(Some(0), |bytes| size(bytes.integer()?))?,
        };
        kernels.push(Kernel {
            binary,
            entry: entry.into(),
            group,
        });
        Some(kernels.len() - 1)
    }
}
