//! Reads a [`Plan`] from a module after IREE's `executable-targets` phase.
//!
//! That text is no stable interface. So any other compiler version is refused, and so is any line that
//! is not known to be harmless.

use std::collections::HashMap;

use super::numbers::{Number, Scope};
use super::plan::{Kernel, Plan, PlanStep, Range};
use super::signature::Signature;
use super::text::{Operation, body, inside, items, split_at, values};
use crate::artifact::{Artifact, part};

const KNOWN_VERSION: &str = "3.14";

/// Each transient buffer starts at a multiple of this, as a driver's allocations do.
const SCRATCH_ALIGNMENT: usize = 256;

/// Operations that only order or release things, which one in-order stream makes needless.
const WITHOUT_EFFECT: [&str; 8] = [
    "}",
    "stream.cmd.concurrent",
    "stream.cmd.serial",
    "stream.resource.dealloca",
    "stream.tensor.export",
    "stream.timepoint.immediate",
    "stream.timepoint.join",
    "util.return",
];

/// The plan of an entry point, or the reason why there is none.
pub(super) fn read(
    artifact: &Artifact,
    entry: &str,
    signature: &Signature,
) -> Result<Plan, String> {
    let version = artifact.text(part::VERSION);
    if !version.starts_with(&format!("{KNOWN_VERSION}.")) {
        return Err(format!(
            "it was compiled by IREE {version}, and only the dispatch plans of {KNOWN_VERSION} are known"
        ));
    }
    let mut sizes = Vec::new();
    for slot in &signature.buffers {
        let dynamic = || format!("{slot}, has a dynamic shape, which only `cpu` places run");
        sizes.push(slot.tensor.bytes().ok_or_else(dynamic)?);
    }
    let lines: Vec<&str> = artifact.text(part::PLAN).lines().collect();
    let header = (lines.iter()).position(|line| line.contains(&format!("@{entry}(")));
    let header = header.ok_or("the compiler left no dispatch plan for it")?;

    let mut reader = Reader {
        module: &lines,
        signature,
        plan: Plan::default(),
        numbers: Scope::new(),
        resources: HashMap::new(),
    };
    let mut parameters = values(lines[header]);
    for (buffer, (bytes, name)) in sizes.into_iter().zip(&mut parameters).enumerate() {
        let whole = Range {
            buffer,
            offset: 0,
            bytes,
        };
        reader.resources.insert(name.into(), whole);
    }
    for (position, name) in parameters.take(signature.scalars.len()).enumerate() {
        let number = reader.plan.numbers.scalar(position);
        reader.numbers.insert(name, number);
    }
    for line in body(&lines, header) {
        let operation = Operation::parse(line);
        reader.read(&operation).ok_or_else(|| refusal(&operation))?;
    }
    Ok(reader.plan)
}

fn refusal(operation: &Operation) -> String {
    let Operation { name, rest, .. } = operation;
    let need = match name.split_once('.') {
        Some(("cf" | "scf", _)) => "control flow on the host",
        Some((_, "global.load" | "global.store" | "resource.constants")) => {
            "a global or a large constant (pass it as an argument)"
        }
        Some((_, "resource.load" | "resource.store")) => "the host to reach into device memory",
        _ => "a step that is not in a static list of dispatches",
    };
    format!("it needs {need}, which only `cpu` places run: `{name} {rest:.160}`")
}

struct Reader<'a> {
    module: &'a [&'a str],
    signature: &'a Signature,
    plan: Plan,
    numbers: Scope<'a>,
    resources: HashMap<String, Range>,
}

impl<'a> Reader<'a> {
    fn read(&mut self, operation: &Operation<'a>) -> Option<()> {
        let Operation {
            results,
            name,
            rest,
        } = *operation;
        let operands: Vec<&str> = values(rest).collect();
        match (name, operands.as_slice()) {
            ("util.optimization_barrier", [number]) if self.numbers.contains_key(number) => {
                self.numbers.insert(results, self.numbers[number]);
                Some(())
            }
            ("stream.tensor.import" | "util.optimization_barrier", _) => self.rename(results, rest),
            ("stream.timepoint.await", _) => self.rename(results, rest.split_once("=> ")?.1),
            ("stream.cmd.execute", _) => {
                for capture in items(inside(rest, "with(")?) {
                    let (outer, inner) = capture.split_once(" as ")?;
                    self.rename(values(inner).next()?, outer)?;
                }
                Some(())
            }
            ("stream.resource.alloca", [.., size]) => {
                let range = Range {
                    buffer: self.signature.buffers.len(),
                    offset: (self.plan.scratch_bytes)
                        .checked_next_multiple_of(SCRATCH_ALIGNMENT)?,
                    bytes: self.size(size)?,
                };
                self.plan.scratch_bytes = range.offset.checked_add(range.bytes)?;
                self.resources.insert(values(results).next()?.into(), range);
                Some(())
            }
            ("stream.resource.subview", [resource, offset, .., size]) => {
                let range = self.range(resource, offset, size)?;
                self.resources.insert(results.into(), range);
                Some(())
            }
            ("stream.cmd.copy", [from, from_offset, to, to_offset, size, ..]) => {
                let from = self.range(from, from_offset, size)?;
                let to = self.writable(self.range(to, to_offset, size)?)?;
                if from != to {
                    self.plan.steps.push(PlanStep::Copy { from, to });
                }
                Some(())
            }
            ("stream.cmd.fill", [value, to, offset, size, ..]) => {
                let width = match split_at(rest, b':')?.1.split_whitespace().next()? {
                    "i8" => 1,
                    "i16" => 2,
                    "i32" => 4,
                    _ => return None,
                };
                let value = *self.numbers.get(value)?;
                let to = self.writable(self.range(to, offset, size)?)?;
                self.plan.steps.push(PlanStep::Fill { value, width, to });
                Some(())
            }
            ("stream.cmd.dispatch", _) => self.dispatch(rest),
            ("ro" | "wo" | "rw", [resource, offset, size, ..]) => {
                let range = self.range(resource, offset, size)?;
                let range = if name == "ro" {
                    range
                } else {
                    self.writable(range)?
                };
                let PlanStep::Dispatch { bindings, .. } = self.plan.steps.last_mut()? else {
                    return None;
                };
                bindings.push(range);
                Some(())
            }
            _ if WITHOUT_EFFECT.contains(&name) => Some(()),
            _ => self.plan.numbers.read(operation, &mut self.numbers),
        }
    }

    /// Makes `results` new names for the resources that `operands` lists before its types.
    fn rename(&mut self, results: &str, operands: &str) -> Option<()> {
        let operands = split_at(operands, b':').map_or(operands, |(names, _)| names);
        for (index, operand) in values(operands).enumerate() {
            let name = match results.split_once(':') {
                Some((group, _)) => format!("{group}#{index}"),
                None => values(results).nth(index)?.into(),
            };
            self.resources.insert(name, *self.resources.get(operand)?);
        }
        Some(())
    }

    fn size(&self, name: &str) -> Option<usize> {
        let bits = self.plan.numbers.constant(*self.numbers.get(name)?)?;
        bits.try_into().ok()
    }

    fn range(&self, resource: &str, offset: &str, size: &str) -> Option<Range> {
        let whole = self.resources.get(resource)?;
        let (offset, bytes) = (self.size(offset)?, self.size(size)?);
        (offset.checked_add(bytes)? <= whole.bytes).then(|| Range {
            buffer: whole.buffer,
            offset: whole.offset + offset,
            bytes,
        })
    }

    fn writable(&self, range: Range) -> Option<Range> {
        let slot = self.signature.buffers.get(range.buffer);
        slot.is_none_or(|s| s.result.is_some()).then_some(range)
    }

    /// Reads `@executable::@variant::@entry[workload](constants : types) {`.
    fn dispatch(&mut self, text: &str) -> Option<()> {
        let (path, rest) = text.split_at(text.find(['[', '(', ' '])?);
        let [executable, variant, entry] = path.split("::").collect::<Vec<&str>>()[..] else {
            return None;
        };
        let numbers = |list: &str| -> Option<Vec<Number>> {
            (values(list).map(|name| self.numbers.get(name).copied())).collect()
        };
        let workload = numbers(inside(rest, "[").unwrap_or_default())?;
        let constants = inside(rest, "(").unwrap_or_default();
        let types = split_at(constants, b':').map_or("", |(_, types)| types);
        if items(types).iter().any(|&type_name| type_name != "i32") {
            return None;
        }
        let constants = numbers(constants)?;

        let mut export = self.module;
        for (operation, symbol) in [
            ("hal.executable", executable),
            ("hal.executable.variant", variant),
            ("hal.executable.export", entry),
        ] {
            let declares = |line: &&str| {
                let mut words = line.split_whitespace();
                words.next() == Some(operation) && words.nth(1) == Some(symbol)
            };
            export = &export[export.iter().position(declares)?..];
        }
        let (groups, attributes) = self.grid(export, &workload)?;
        let number = |text: &str| text.split([' ', ',', '>', '}']).next()?.parse().ok();
        let group = items(inside(attributes, "workgroup_size = [")?);
        let group: Option<Vec<usize>> = group.into_iter().map(number).collect();
        let shared = attributes.split_once("workgroup_local_memory = ");
        let kernel = Kernel {
            binary: format!("_{executable}_{variant}").replace('@', ""),
            entry: entry.strip_prefix('@')?.into(),
            group: group?.try_into().ok()?,
            shared_bytes: shared.map_or(Some(0), |(_, size)| number(size))?,
        };
        let known = self.plan.kernels.iter().position(|other| *other == kernel);
        let kernel = known.unwrap_or_else(|| {
            self.plan.kernels.push(kernel);
            self.plan.kernels.len() - 1
        });
        self.plan.steps.push(PlanStep::Dispatch {
            kernel,
            groups,
            bindings: Vec::new(),
            constants,
        });
        Some(())
    }

    /// Works out an export's `count` region. Gives the grid, and the line of attributes after it.
    fn grid(&mut self, export: &[&'a str], workload: &[Number]) -> Option<([usize; 3], &'a str)> {
        // The first parameter is the device.
        let parameters = values(inside(export[0], " count(")?).skip(1);
        let mut scope: Scope = parameters.zip(workload.iter().copied()).collect();
        for (index, line) in export.iter().enumerate().skip(1) {
            let operation = Operation::parse(line);
            if operation.name == "hal.return" {
                let extent = |name| {
                    self.plan
                        .numbers
                        .constant(*scope.get(name)?)?
                        .try_into()
                        .ok()
                };
                let groups: Option<Vec<usize>> = values(operation.rest).map(extent).collect();
                return Some((groups?.try_into().ok()?, export.get(index + 1)?));
            }
            self.plan.numbers.read(&operation, &mut scope)?;
        }
        None
    }
}

/// The device binary that holds a kernel: its own, or else the one that all were linked into.
pub(super) fn binary<'a>(artifact: &'a Artifact, kernel: &Kernel) -> Option<&'a [u8]> {
    let binaries = || {
        artifact.parts.iter().filter_map(|(name, bytes)| {
            let (stem, extension) = name.strip_prefix(part::BINARY)?.rsplit_once('.')?;
            let is_code = ["ptx", "hsaco", "so"].contains(&extension);
            is_code.then_some((stem, &bytes[..]))
        })
    };
    let own = binaries().find(|(stem, _)| stem.ends_with(&kernel.binary));
    let linked = || binaries().next().filter(|_| binaries().count() == 1);
    Some(own.or_else(linked)?.1)
}
