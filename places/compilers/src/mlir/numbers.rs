//! The arithmetic that the host does for a plan: packing scalars, and sizing grids.

use std::collections::HashMap;

use super::text::{Operation, split_at, values};

/// The position of a number among a plan's numbers.
pub(super) type Number = usize;

type Function = fn(u64, u64, u32) -> Option<u64>;

#[derive(Clone, Copy, Debug)]
enum Rule {
    Constant(u64),
    Scalar(usize),
    /// Takes the bits of its operands and their width, and is cut to the width of the result.
    Apply {
        function: Function,
        operands: [Number; 2],
        widths: [u32; 2],
    },
}

/// How to work out each number from a call's scalars, in order.
#[derive(Debug, Default)]
pub(super) struct Numbers(Vec<Rule>);

/// The numbers that have names in one region.
pub(super) type Scope<'a> = HashMap<&'a str, Number>;

fn width(type_name: &str) -> Option<u32> {
    match type_name {
        "index" => Some(64),
        _ => type_name.strip_prefix(['i', 'f'])?.parse().ok(),
    }
    .filter(|width| (1..=64).contains(width))
}

fn cut(bits: u64, width: u32) -> u64 {
    bits & (u64::MAX >> (64 - width))
}

fn signed(bits: u64, width: u32) -> i64 {
    (bits << (64 - width)) as i64 >> (64 - width)
}

fn float(bits: u64, width: u32) -> Option<f64> {
    match width {
        32 => Some(f32::from_bits(bits as u32).into()),
        64 => Some(f64::from_bits(bits)),
        _ => None,
    }
}

/// One operation on two `f32`, done in `f64` and rounded, gives the same as in `f32`.
fn float_bits(value: f64, width: u32) -> Option<u64> {
    match width {
        32 => Some((value as f32).to_bits().into()),
        64 => Some(value.to_bits()),
        _ => None,
    }
}

fn function(name: &str) -> Option<Function> {
    Some(match name.strip_prefix("arith.")? {
        "bitcast" | "trunci" | "extui" | "index_castui" => |a, _, _| Some(a),
        "extsi" | "index_cast" => |a, _, w| Some(signed(a, w) as u64),
        "addi" => |a, b, _| Some(a.wrapping_add(b)),
        "subi" => |a, b, _| Some(a.wrapping_sub(b)),
        "muli" => |a, b, _| Some(a.wrapping_mul(b)),
        "andi" => |a, b, _| Some(a & b),
        "ori" => |a, b, _| Some(a | b),
        "shli" => |a, b, _| a.checked_shl(b.try_into().ok()?),
        "shrui" => |a, b, _| a.checked_shr(b.try_into().ok()?),
        "divui" => |a, b, _| a.checked_div(b),
        "ceildivui" => |a, b, _| (b > 0).then(|| a.div_ceil(b)),
        "negf" => |a, _, w| Some(a ^ (1 << (w - 1))),
        "addf" => |a, b, w| float_bits(float(a, w)? + float(b, w)?, w),
        "subf" => |a, b, w| float_bits(float(a, w)? - float(b, w)?, w),
        "mulf" => |a, b, w| float_bits(float(a, w)? * float(b, w)?, w),
        "divf" => |a, b, w| float_bits(float(a, w)? / float(b, w)?, w),
        _ => return None,
    })
}

fn literal(text: &str, type_name: &str) -> Option<u64> {
    let width = width(type_name)?;
    let bits = match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok()?,
        None if type_name == "i1" => text.parse::<bool>().ok()?.into(),
        None if type_name == "f32" => text.parse::<f32>().ok()?.to_bits().into(),
        None if type_name.starts_with('f') => float_bits(text.parse().ok()?, width)?,
        None => text.parse::<i128>().ok()? as u64,
    };
    Some(cut(bits, width))
}

impl Numbers {
    fn push(&mut self, rule: Rule) -> Number {
        self.0.push(rule);
        self.0.len() - 1
    }

    /// The call's scalar at this position.
    pub fn scalar(&mut self, position: usize) -> Number {
        self.push(Rule::Scalar(position))
    }

    /// Reads an `arith` operation, and names its result. `None` if we cannot do it.
    pub fn read<'a>(&mut self, operation: &Operation<'a>, scope: &mut Scope<'a>) -> Option<()> {
        // `true` and `false` have no type after them.
        let (operands, types) = split_at(operation.rest, b':').unwrap_or((operation.rest, "i1"));
        let types = types.trim();
        let rule = if operation.name == "arith.constant" {
            Rule::Constant(literal(operands.trim(), types)?)
        } else {
            let (from, to) = types.split_once(" to ").unwrap_or((types, types));
            let (first, last) = (values(operands).next()?, values(operands).last()?);
            let (function, widths) = (function(operation.name)?, [width(from)?, width(to)?]);
            let operands = [*scope.get(first)?, *scope.get(last)?];
            match operands.map(|operand| self.constant(operand)) {
                [Some(a), Some(b)] => Rule::Constant(cut(function(a, b, widths[0])?, widths[1])),
                _ => Rule::Apply {
                    function,
                    operands,
                    widths,
                },
            }
        };
        scope.insert(operation.results, self.push(rule));
        Some(())
    }

    /// The value of a number that depends on no scalar.
    pub fn constant(&self, number: Number) -> Option<u64> {
        match self.0[number] {
            Rule::Constant(bits) => Some(bits),
            _ => None,
        }
    }

    /// All the numbers, from the bits of a call's scalars. `None` on a division by zero or the like.
    pub fn evaluate(&self, scalars: &[u64]) -> Option<Vec<u64>> {
        let mut numbers: Vec<u64> = Vec::with_capacity(self.0.len());
        for rule in &self.0 {
            numbers.push(match *rule {
                Rule::Constant(bits) => bits,
                Rule::Scalar(position) => scalars[position],
                Rule::Apply {
                    function,
                    operands: [a, b],
                    widths: [from, to],
                } => cut(function(numbers[a], numbers[b], from)?, to),
            });
        }
        Some(numbers)
    }
}
