//! Checks that the operands of an operation with loops have extents that agree.
//!
//! A signature cannot say that the inner extents of two `tensor<?x?xf32>` are equal. IREE assumes it,
//! and reads out of bounds otherwise.

use super::builder::{Builder, Known, Number};
use super::range::Comparison::Below;
use super::state::Guard;
use crate::mlir::ir::{Attribute, Operation, Tensor, Value, tokens};

/// Bounds the recursion over an expression.
const LONGEST_EXPRESSION: usize = 500;

/// How an operation walks over its operands.
#[derive(Default)]
pub(super) struct Loops {
    /// For each operand, the expression that indexes each of its axes, such as `d0` or `d1 * 2 + d4`.
    pub maps: Vec<Vec<String>>,
    /// The extent of each loop.
    pub extents: Vec<Number>,
}

/// The number of the loop that an expression is.
pub(super) fn loop_number(expression: &str) -> Option<usize> {
    expression.strip_prefix('d')?.parse().ok()
}

pub(super) fn axes(loops: impl IntoIterator<Item = usize>) -> Vec<String> {
    loops
        .into_iter()
        .map(|number| format!("d{number}"))
        .collect()
}

pub(super) fn rank(value: &Value) -> usize {
    Tensor::parse(&value.ty).map_or(0, |tensor| tensor.shape.len())
}

/// The maps of an operation whose loops are known.
pub(super) fn maps(operation: &Operation<'_>) -> Option<Vec<Vec<String>>> {
    let ranks = || operation.operands.iter().map(rank);
    let full = ranks().max()?;
    let numbers = |name: &str| {
        let attribute = operation.attribute(name)?;
        let numbers = (attribute.integers()).or_else(|| Some(vec![attribute.integer()?]))?;
        Some(Vec::from_iter(numbers.into_iter().map(|n| n as usize)))
    };
    let without = |absent: Vec<usize>| {
        let map = |rank| {
            axes(
                (0..full)
                    .filter(|a| rank == full || !absent.contains(a))
                    .take(rank),
            )
        };
        Some(ranks().map(map).collect())
    };
    if operation.is_elementwise() {
        return without(Vec::new());
    }
    match operation.name.split_once('.')? {
        ("linalg", "copy" | "fill" | "fill_rng_2d" | "map" | "softmax")
        | ("iree_linalg_ext", "sort") => without(Vec::new()),
        ("linalg", "reduce" | "broadcast") => without(numbers("dimensions")?),
        ("iree_linalg_ext", "scan" | "arg_compare") => without(numbers("dimension")?),
        ("linalg", "transpose") => Some(vec![axes(0..full), axes(numbers("permutation")?)]),
        ("iree_linalg_ext", "topk") => {
            // The two outputs are shorter on one axis.
            let shorter = *numbers("dimension")?.first()?;
            let output = axes((0..full).map(|axis| if axis == shorter { full } else { axis }));
            let mut maps = vec![axes(0..full); operation.operands.len().checked_sub(2)?];
            maps.extend([output.clone(), output]);
            Some(maps)
        }
        ("linalg", _) | ("iree_linalg_ext", "attention" | "online_attention" | "exp_reduction") => {
            let names = ["indexing_maps", "linalg.memoized_indexing_maps"];
            let maps = names
                .into_iter()
                .find_map(|name| operation.attribute(name))?;
            let maps = maps.items()?.into_iter().map(Attribute::affine_results);
            let owned = |map: Vec<&str>| map.into_iter().map(String::from).collect();
            let maps: Vec<Vec<String>> = maps.map(|map| map.map(owned)).collect::<Option<_>>()?;
            maps.iter().map(Vec::len).eq(ranks()).then_some(maps)
        }
        _ => None,
    }
}

impl Guard<'_, '_> {
    pub fn check_loops(&mut self, operands: &[Value], maps: Vec<Vec<String>>) -> Option<Loops> {
        // For each loop, its extent and the operand that it came from.
        let mut loops: Vec<Option<(Number, usize)>> = Vec::new();
        let mut windows = Vec::new();
        for (position, (operand, map)) in operands.iter().zip(&maps).enumerate() {
            for (axis, (extent, index)) in self.extents(operand).into_iter().zip(map).enumerate() {
                let place = format!("axis {axis} of operand {position}");
                let Some(number) = loop_number(index) else {
                    windows.push((index, extent, place));
                    continue;
                };
                loops.resize(loops.len().max(number + 1), None);
                if let Some((first, other)) = &loops[number] {
                    self.require_equal(
                        first,
                        &extent,
                        &format!("{place} does not match operand {other}"),
                    );
                }
                if loops[number].is_none() || matches!(extent, Known(_)) {
                    loops[number] = Some((extent, position));
                }
            }
        }
        let extents: Vec<Number> = loops
            .into_iter()
            .map(|l| Some(l?.0))
            .collect::<Option<_>>()?;
        // Static ones too: MLIR's verifier tries only the first point of the loops and the last.
        for (index, extent, place) in windows {
            let is_idle = self.build.is_empty(&extents);
            for end in Bounds::of(index, &extents, &mut self.build)? {
                let is_inside = self.build.compare(&end, Below, &extent);
                let holds = self.build.or(&is_inside, &is_idle);
                self.require(
                    &holds,
                    &format!("{place} is too short for the other operands"),
                );
            }
        }
        Some(Loops { maps, extents })
    }
}

/// Works out the least and the greatest value of an affine expression.
struct Bounds<'b, 'a> {
    /// Those still to read, with the next one last.
    tokens: Vec<&'b str>,
    loops: &'b [Number],
    build: &'b mut Builder<'a>,
}

impl<'b, 'a> Bounds<'b, 'a> {
    fn of(text: &'b str, loops: &'b [Number], build: &'b mut Builder<'a>) -> Option<[Number; 2]> {
        let mut tokens: Vec<&str> = tokens(text).collect();
        tokens.reverse();
        let mut bounds = (tokens.len() <= LONGEST_EXPRESSION).then_some(Self {
            tokens,
            loops,
            build,
        })?;
        bounds.sum().filter(|_| bounds.tokens.is_empty())
    }

    fn sum(&mut self) -> Option<[Number; 2]> {
        let mut sum = self.term()?;
        while let Some(sign) = self.tokens.pop_if(|next| ["+", "-"].contains(next)) {
            let term = self.term()?;
            let term = self.scale(term, if sign == "-" { -1 } else { 1 });
            sum = [0, 1].map(|end| self.build.apply("arith.addi", &sum[end], &term[end]));
        }
        Some(sum)
    }

    fn term(&mut self) -> Option<[Number; 2]> {
        let mut term = self.factor()?;
        while let Some(operator) = self.tokens.pop_if(|next| !["+", "-", ")"].contains(next)) {
            let [Known(by), Known(_)] = self.factor()? else {
                return None;
            };
            let name = match operator {
                "*" => {
                    term = self.scale(term, by);
                    continue;
                }
                "mod" if by > 0 => {
                    let last = match term {
                        [Known(0..), last] => {
                            self.build.apply("arith.minsi", &last, &Known(by - 1))
                        }
                        _ => Known(by - 1),
                    };
                    term = [Known(0), last];
                    continue;
                }
                "floordiv" if by > 0 => "arith.floordivsi",
                "ceildiv" if by > 0 => "arith.ceildivsi",
                _ => return None,
            };
            term = term.map(|end| self.build.apply(name, &end, &Known(by)));
        }
        Some(term)
    }

    fn factor(&mut self) -> Option<[Number; 2]> {
        match self.tokens.pop()? {
            "(" => self.sum().filter(|_| self.tokens.pop() == Some(")")),
            "-" => self.factor().map(|factor| self.scale(factor, -1)),
            token => Some(match loop_number(token) {
                Some(number) => {
                    let extent = self.loops.get(number)?;
                    [Known(0), self.build.apply("arith.subi", extent, &Known(1))]
                }
                None => [token.parse().ok()?; 2].map(Known),
            }),
        }
    }

    fn scale(&mut self, ends: [Number; 2], factor: i64) -> [Number; 2] {
        let [a, b] = ends.map(|end| self.build.apply("arith.muli", &end, &Known(factor)));
        if factor < 0 { [b, a] } else { [a, b] }
    }
}
