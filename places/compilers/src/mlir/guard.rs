//! Adds checks that the dynamic extents of an operation's operands agree.
//!
//! A signature cannot say that the inner extents of two `tensor<?x?xf32>` are equal. IREE assumes it,
//! and reads out of bounds otherwise.

use std::collections::HashMap;

use super::signature::Tensor;
use super::text::{Operation, body, inside, items, split_at, values};

/// The loops that index each operand of the named operations, a letter for each.
const NAMED_LOOPS: [(&str, &str); 14] = [
    ("matmul", "mk kn mn"),
    ("batch_matmul", "bmk bkn bmn"),
    ("batch_reduce_matmul", "bmk bkn mn"),
    ("matvec", "mk k m"),
    ("vecmat", "k kn n"),
    ("batch_matvec", "bmk bk bm"),
    ("batch_vecmat", "bk bkn bn"),
    ("dot", "k k "),
    ("conv_1d", "X x w"),
    ("conv_2d", "YX yx hw"),
    ("conv_1d_nwc_wcf", "nXc xcf nwf"),
    ("conv_2d_nhwc_hwcf", "nYXc yxcf nhwf"),
    ("conv_2d_nchw_fchw", "ncYX fcyx nfhw"),
    ("depthwise_conv_2d_nhwc_hwc", "nYXc yxc nhwc"),
];

/// The `linalg` operations whose operands all have one shape.
const SAME_SHAPE: &str = "abs add ceil copy div div_unsigned elementwise erf exp floor log map max \
    min mul negf powf reciprocal round rsqrt select softmax sqrt square sub tanh";

pub(super) struct Guards<'a> {
    lines: &'a [&'a str],
    /// The attribute aliases, such as `#map`.
    aliases: HashMap<&'a str, &'a str>,
    /// The end of the function being read, if all its operations are run by the host.
    host_code_until: usize,
    names: usize,
}

/// An operand's name and type.
type Operand<'a> = (&'a str, Option<Tensor>);

impl<'a> Guards<'a> {
    pub fn new(lines: &'a [&'a str]) -> Self {
        let definitions = lines.iter().filter(|line| line.starts_with('#'));
        Self {
            lines,
            aliases: definitions.filter_map(|l| l.split_once(" = ")).collect(),
            host_code_until: 0,
            names: 0,
        }
    }

    /// Adds the checks for one line. Lines come in order.
    pub fn add_before(&mut self, index: usize, output: &mut Vec<String>) {
        let line = self.lines[index];
        if line.starts_with("  util.func ") {
            let body = body(self.lines, index);
            let has_device_code = |line: &&str| {
                let name = Operation::parse(line).name;
                name.starts_with("flow.dispatch.") || name == "scf.forall"
            };
            if !body.iter().any(has_device_code) {
                self.host_code_until = index + 1 + body.len();
            }
        } else if index < self.host_code_until && line.contains('?') {
            let operation = Operation::parse(line);
            let operands = operands(&operation).unwrap_or_default();
            if let Some(loops) = self.loops(&operation, &operands) {
                self.compare(&operation, &operands, &loops, output);
            }
        }
    }

    /// For each operand, the expression that indexes each of its axes, such as `d0` or `d1 * 2 + d4`.
    fn loops(&self, operation: &Operation, operands: &[Operand]) -> Option<Vec<Vec<String>>> {
        if let Some(maps) = inside(operation.rest, "indexing_maps = [") {
            let results = |map: &str| {
                let map = self.aliases.get(map).unwrap_or(&map);
                let results = items(inside(map, "-> (")?);
                Some(results.into_iter().map(String::from).collect())
            };
            return items(maps).into_iter().map(results).collect();
        }
        let rank = |(_, tensor): &Operand| tensor.as_ref().map_or(0, |t| t.shape.len());
        let numbered = |axis: usize| format!("d{axis}");
        let identity = |rank: usize| (0..rank).map(numbered).collect::<Vec<String>>();
        let numbers = |opening: &str| -> Option<Vec<usize>> {
            let list = items(inside(operation.rest, opening)?);
            list.into_iter().map(|item| item.parse().ok()).collect()
        };
        let name = operation.name.strip_prefix("linalg.").unwrap_or_default();
        if operation.is_elementwise() || SAME_SHAPE.split(' ').any(|same| same == name) {
            return Some(operands.iter().map(|o| identity(rank(o))).collect());
        }
        let full = operands.iter().map(rank).max()?;
        match name {
            "transpose" => {
                let permuted = numbers("permutation = [")?.into_iter().map(numbered);
                Some(vec![identity(full), permuted.collect()])
            }
            "reduce" | "broadcast" => {
                let absent = numbers("dimensions = [")?;
                let axes = |operand| {
                    let kept = |axis: &usize| rank(operand) == full || !absent.contains(axis);
                    (0..full).filter(kept).map(numbered).collect()
                };
                Some(operands.iter().map(axes).collect())
            }
            _ => named_loops(name, operation.rest),
        }
    }

    fn compare(
        &mut self,
        operation: &Operation,
        operands: &[Operand],
        loops: &[Vec<String>],
        output: &mut Vec<String>,
    ) {
        // For each loop, the value that holds its extent, and the operand that it came from.
        let mut extents: HashMap<&str, (String, usize)> = HashMap::new();
        let mut windows = Vec::new();
        for (position, ((name, tensor), loops)) in operands.iter().zip(loops).enumerate() {
            let Some(tensor) = tensor else { continue };
            for (axis, index) in loops.iter().enumerate().take(tensor.shape.len()) {
                let number = self.emit(format!("arith.constant {axis} : index"), output);
                let extent = self.emit(format!("tensor.dim {name}, {number} : {tensor}"), output);
                let place = format!("{}: axis {axis} of operand {position}", operation.name);
                if !is_loop(index) {
                    windows.push((index, extent, place));
                } else if let Some((first, other)) = extents.get(index.as_str()) {
                    let message = format!("{place} does not match operand {other}");
                    self.assert(format!("eq, {first}, {extent}"), &message, output);
                } else {
                    extents.insert(index, (extent, position));
                }
            }
        }
        for (index, extent, place) in windows {
            if let Some(last) = self.last_index(index, &extents, output) {
                let message = format!("{place} is too short for the other operands");
                self.assert(format!("slt, {last}, {extent}"), &message, output);
            }
        }
    }

    /// The highest value of a sum of loops and constants, each loop perhaps times a constant.
    fn last_index(
        &mut self,
        index: &str,
        extents: &HashMap<&str, (String, usize)>,
        output: &mut Vec<String>,
    ) -> Option<String> {
        let one = self.emit("arith.constant 1 : index".into(), output);
        let mut sum = self.emit("arith.constant 0 : index".into(), output);
        for term in index.split(" + ") {
            let (base, factor) = term.split_once(" * ").unwrap_or((term, "1"));
            let last = match extents.get(base) {
                Some((extent, _)) => format!("arith.subi {extent}, {one} : index"),
                None => format!("arith.constant {} : index", base.parse::<u32>().ok()?),
            };
            let last = self.emit(last, output);
            let factor = factor.parse::<u32>().ok()?;
            let factor = self.emit(format!("arith.constant {factor} : index"), output);
            let term = self.emit(format!("arith.muli {last}, {factor} : index"), output);
            sum = self.emit(format!("arith.addi {sum}, {term} : index"), output);
        }
        Some(sum)
    }

    fn assert(&mut self, comparison: String, message: &str, output: &mut Vec<String>) {
        let holds = self.emit(format!("arith.cmpi {comparison} : index"), output);
        output.push(format!("cf.assert {holds}, \"{message}\""));
    }

    /// Adds an operation, and gives the name of its result.
    fn emit(&mut self, operation: String, output: &mut Vec<String>) -> String {
        self.names += 1;
        let name = format!("%guard{}", self.names);
        output.push(format!("{name} = {operation}"));
        name
    }
}

fn is_loop(index: &str) -> bool {
    index.starts_with(char::is_alphabetic) && !index.contains(' ')
}

/// The loops of a named operation. `Y` and `X` are the axes that a convolution's window slides over.
fn named_loops(name: &str, attributes: &str) -> Option<Vec<Vec<String>>> {
    let (_, operands) = NAMED_LOOPS.iter().find(|(known, _)| *known == name)?;
    let step = |attribute: &str, letter: char| {
        let list = inside(attributes, &format!("{attribute} = dense<")).unwrap_or("1");
        let steps = items(list.trim_matches(['[', ']']));
        let step = if letter == 'Y' {
            steps.first()
        } else {
            steps.last()
        };
        step.copied().unwrap_or("1")
    };
    let index = |letter: char| {
        let (outer, inner) = match letter {
            'Y' => ('h', 'y'),
            'X' => ('w', 'x'),
            _ => return letter.to_string(),
        };
        let (stride, dilation) = (step("strides", letter), step("dilations", letter));
        format!("{outer} * {stride} + {inner} * {dilation}")
    };
    let loops = |letters: &str| letters.chars().map(index).collect();
    Some(operands.split(' ').map(loops).collect())
}

fn operands<'a>(operation: &Operation<'a>) -> Option<Vec<Operand<'a>>> {
    if operation.is_elementwise() {
        let (names, types) = split_at(operation.rest, b':')?;
        let names: Vec<&str> = values(names).collect();
        // Only `select` lists two types: that of its condition, and that of the rest. With one type,
        // its condition is no tensor.
        let mut types = items(types.split(" to ").next()?);
        if operation.name == "arith.select" && types.len() == 1 {
            types.insert(0, "i1");
        }
        let typed = names.iter().enumerate().map(|(index, name)| {
            let type_name = types.get(index).or(types.last());
            (*name, type_name.and_then(|t| Tensor::parse(t)))
        });
        return Some(typed.collect());
    }
    let mut operands = Vec::new();
    for list in ["ins(", "outs("].map(|opening| inside(operation.rest, opening)) {
        if let Some((names, types)) = list.and_then(|list| split_at(list, b':')) {
            operands.extend(values(names).zip(items(types).into_iter().map(Tensor::parse)));
        }
    }
    Some(operands)
}
