//! Reads affine maps, in which IREE writes the sizes of grids.

use crate::mlir::ir::tokens;

/// A step of an expression in postfix order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Term {
    /// One of the map's dimensions, or after those of its symbols.
    Operand(usize),
    Constant(i64),
    /// The name of an operation on the last two values.
    Apply(&'static str),
}

/// The results of `affine_map<(DIMENSIONS)[SYMBOLS] -> (RESULTS)>`, one after another, and their number.
pub(super) fn postfix(map: &str) -> Option<(Vec<Term>, usize)> {
    let (names, results) = map.strip_prefix("affine_map<")?.split_once("->")?;
    let is_name = |token: &&str| token.starts_with(|c: char| c.is_ascii_alphabetic());
    let names: Vec<&str> = tokens(names).filter(is_name).collect();
    // Operators by their precedence. An open bracket has the lowest.
    let mut pending: Vec<(u8, &'static str)> = Vec::new();
    let (mut terms, mut count, mut wants_value) = (Vec::new(), 1, true);
    for token in tokens(results.strip_suffix('>')?) {
        if wants_value {
            wants_value = ["(", "-"].contains(&token);
            match token {
                "(" => pending.push((0, "")),
                "-" => {
                    terms.push(Term::Constant(0));
                    pending.push((3, "arith.subi"));
                }
                _ => terms.push(match names.iter().position(|name| *name == token) {
                    Some(position) => Term::Operand(position),
                    None => Term::Constant(token.parse().ok()?),
                }),
            }
            continue;
        }
        let operator = match token {
            "," | ")" => None,
            "+" => Some((1, "arith.addi")),
            "-" => Some((1, "arith.subi")),
            "*" => Some((2, "arith.muli")),
            "floordiv" => Some((2, "arith.floordivsi")),
            "ceildiv" => Some((2, "arith.ceildivsi")),
            "mod" => Some((2, "affine.mod")),
            _ => return None,
        };
        let least = operator.map_or(1, |(precedence, _)| precedence);
        while let Some((_, name)) = pending.pop_if(|(precedence, _)| *precedence >= least) {
            terms.push(Term::Apply(name));
        }
        pending.extend(operator);
        count += usize::from(token == ",");
        wants_value = token != ")";
        if token == ")" {
            pending.pop()?;
        }
    }
    (pending.is_empty() && !wants_value).then_some((terms, count))
}

#[cfg(test)]
mod tests {
    use super::Term::*;
    use super::*;

    #[test]
    fn operators_bind_as_in_mlir() {
        let map = "affine_map<(d0)[s0] -> (-d0 floordiv 2 - (s0 + 1) * 3 - 4, s0)>";
        let expected = vec![
            Constant(0),
            Operand(0),
            Apply("arith.subi"),
            Constant(2),
            Apply("arith.floordivsi"),
            Operand(1),
            Constant(1),
            Apply("arith.addi"),
            Constant(3),
            Apply("arith.muli"),
            Apply("arith.subi"),
            Constant(4),
            Apply("arith.subi"),
            Operand(1),
        ];
        assert_eq!(postfix(map), Some((expected, 2)));
        for broken in ["(s0 +)", "(s1)", "(s0", "(s0))", "(s0 s0)"] {
            assert_eq!(postfix(&format!("affine_map<()[s0] -> {broken}>")), None);
        }
    }
}
