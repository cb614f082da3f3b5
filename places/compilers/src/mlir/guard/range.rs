//! The values that an integer can take, which show many guards to be needless.

use crate::mlir::ir::Operation;

/// The least and the greatest, as signed numbers. So `true` is -1.
pub(super) type Range = (i128, i128);

/// All values of an integer type of at most 64 bits.
pub(super) fn of_type(ty: &str) -> Option<Range> {
    let bits: u32 = match ty {
        "index" => 64,
        _ => ty.strip_prefix('i')?.parse().ok()?,
    };
    let half = (1..=64).contains(&bits).then(|| 1i128 << (bits - 1))?;
    Some((-half, half - 1))
}

/// The predicates of `arith.cmpi`, in the order of their numbers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Comparison {
    Equal = 0,
    Unequal = 1,
    Less = 2,
    AtMost = 3,
    /// As unsigned numbers, among which the negative ones are the greatest.
    Below = 6,
    NotAbove = 7,
}

impl Comparison {
    /// The outcome, if it is the same for all values in the ranges.
    pub fn decide(self, (a, b): Range, (c, d): Range) -> Option<bool> {
        let either = |always: bool, never: bool| (always || never).then_some(always);
        match self {
            Self::Equal => either(a == d && b == c, b < c || d < a),
            Self::Unequal => Self::Equal.decide((a, b), (c, d)).map(|equal| !equal),
            Self::Below | Self::NotAbove if a < 0 || c < 0 => None,
            Self::Less | Self::Below => either(b < c, a >= d),
            Self::AtMost | Self::NotAbove => either(b <= c, a > d),
        }
    }
}

/// The range of an operation's result, given those of its operands. `None` if it may be anything.
pub(super) fn of_result(operation: &Operation<'_>, operands: &[Range]) -> Option<Range> {
    let ty = &operation.results.first()?.ty;
    let (least, greatest) = of_type(ty)?;
    let name = operation.name.strip_prefix("arith.")?;
    let (low, high) = match (name, operands) {
        ("constant", []) => {
            let value = i128::from(operation.attribute("value")?.integer()?);
            let value = if &**ty == "i1" { -value } else { value };
            (value, value)
        }
        ("index_cast" | "extsi" | "trunci", &[range]) => range,
        ("index_castui" | "extui", &[(a, b)]) if a >= 0 => (a, b),
        ("index_castui" | "extui", _) => (0, 2 * of_type(&operation.operands[0].ty)?.1 + 1),
        ("select", &[_, (a, b), (c, d)]) => (a.min(c), b.max(d)),
        (_, &[(a, b), (c, d)]) => match name {
            "addi" => (a + c, b + d),
            "subi" => (a - d, b - c),
            "muli" => {
                let corners = [a * c, a * d, b * c, b * d];
                (corners.into_iter().min()?, corners.into_iter().max()?)
            }
            "minsi" => (a.min(c), b.min(d)),
            "maxsi" => (a.max(c), b.max(d)),
            "minui" if a >= 0 && c >= 0 => (a.min(c), b.min(d)),
            "maxui" if a >= 0 && c >= 0 => (a.max(c), b.max(d)),
            "minui" | "andi" if c >= 0 => (0, d),
            "divsi" | "divui" | "floordivsi" if a >= 0 && c > 0 => (a / d, b / c),
            "remsi" if a >= 0 && c > 0 => (0, b.min(d - 1)),
            "remui" if c > 0 => (0, d - 1),
            _ => return None,
        },
        _ => return None,
    };
    // Otherwise it wraps around.
    (least <= low && high <= greatest).then_some((low, high))
}
