//! The arithmetic of a plan. A number is its bits, with zeros above them.

use std::cmp::Ordering;

/// An integer or floating-point type of at most 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    pub bits: u32,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Integer,
    Float { mantissa: u32, bias: i32 },
}

impl Format {
    pub const INDEX: Self = Self {
        bits: 64,
        kind: Kind::Integer,
    };

    /// By MLIR's name for it.
    pub fn parse(name: &str) -> Option<Self> {
        let float = |exponent: u32, mantissa: u32, more_bias: bool| Self {
            bits: 1 + exponent + mantissa,
            kind: Kind::Float {
                mantissa,
                bias: (1 << (exponent - 1)) - 1 + i32::from(more_bias),
            },
        };
        Some(match *name.as_bytes() {
            _ if name == "index" => Self::INDEX,
            [b'f', b'1', b'6'] => float(5, 10, false),
            [b'b', b'f', b'1', b'6'] => float(8, 7, false),
            [b'f', b'3', b'2'] => float(8, 23, false),
            [b'f', b'6', b'4'] => float(11, 52, false),
            // Such as `f8E4M3FN`.
            [b'f', _, b'E', e @ b'2'..=b'5', b'M', m @ b'1'..=b'4', ..]
                if ["", "FN", "FNUZ"].contains(&&name[6..]) =>
            {
                float((e - b'0').into(), (m - b'0').into(), name.ends_with("UZ"))
            }
            _ => {
                let digits = name.trim_start_matches(['s', 'u']).strip_prefix('i')?;
                Self {
                    bits: digits.parse().ok().filter(|bits| (1..=64).contains(bits))?,
                    kind: Kind::Integer,
                }
            }
        })
    }

    /// Its size in memory, if it is not packed.
    pub fn bytes(self) -> usize {
        self.bits.div_ceil(8).next_power_of_two() as usize
    }

    pub fn cut(self, bits: u64) -> u64 {
        bits & (u64::MAX >> (64 - self.bits))
    }

    /// A number as MLIR prints it.
    pub fn literal(self, text: &str) -> Option<u64> {
        Some(
            self.cut(match (text.strip_prefix("0x"), self.kind) {
                (Some(digits), _) => u64::from_str_radix(digits, 16).ok()?,
                (_, Kind::Float { .. }) if self.bits == 32 => {
                    text.parse::<f32>().ok()?.to_bits().into()
                }
                (_, Kind::Float { .. }) => self.round(text.parse().ok()?)?,
                _ => (text.parse::<bool>().map(u64::from).ok())
                    .or_else(|| Some(text.parse::<i128>().ok()? as u64))?,
            }),
        )
    }

    fn signed(self, bits: u64) -> i64 {
        (bits << (64 - self.bits)) as i64 >> (64 - self.bits)
    }

    fn sign(self) -> u64 {
        1 << (self.bits - 1)
    }

    /// For a small float: the bits of infinity, or of the largest number where there is none.
    fn top(self, mantissa: u32) -> u64 {
        let largest = self.sign() - 1;
        match self.bits {
            16 => largest >> mantissa << mantissa,
            _ => largest,
        }
    }

    fn float(self, bits: u64) -> Option<f64> {
        let Kind::Float { mantissa, bias } = self.kind else {
            return None;
        };
        let unsigned = bits & !self.sign();
        let size = match (self.bits, unsigned.cmp(&self.top(mantissa))) {
            (64, _) => f64::from_bits(unsigned),
            (32, _) => f32::from_bits(unsigned as u32).into(),
            (16, Ordering::Less) => magnitude(unsigned, mantissa, bias),
            (16, Ordering::Equal) => f64::INFINITY,
            (16, Ordering::Greater) => f64::NAN,
            _ => return None,
        };
        Some(if unsigned == bits { size } else { -size })
    }

    /// To the nearest, and then to even. One operation on narrower floats, done in `f64` and rounded, gives
    /// the same as in their own type.
    fn round(self, value: f64) -> Option<u64> {
        let Kind::Float { mantissa, bias } = self.kind else {
            return None;
        };
        Some(match self.bits {
            64 => value.to_bits(),
            32 => (value as f32).to_bits().into(),
            _ if value.is_nan() => self.sign() - 1,
            _ => {
                let size = |bits| magnitude(bits, mantissa, bias);
                let is_reached = |bits: u64| {
                    let halfway = (size(bits - 1) + size(bits)) / 2.0;
                    value.abs() > halfway || (value.abs() == halfway && bits.is_multiple_of(2))
                };
                let highest_first = (0..self.bits - 1).rev().map(|bit| 1 << bit);
                let unsigned = highest_first.fold(0, |found, bit| match found | bit {
                    more if more <= self.top(mantissa) && is_reached(more) => more,
                    _ => found,
                });
                unsigned | (u64::from(value.is_sign_negative()) * self.sign())
            }
        })
    }
}

/// The value of a small float's bits, as if all exponents were ordinary.
fn magnitude(bits: u64, mantissa: u32, bias: i32) -> f64 {
    let (exponent, fraction) = ((bits >> mantissa) as i32, bits % (1 << mantissa));
    let significand = fraction + (u64::from(exponent > 0) << mantissa);
    significand as f64 * 2f64.powi(exponent.max(1) - bias - mantissa as i32)
}

/// One operation on one or two numbers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arithmetic {
    function: fn(Operands) -> Option<u64>,
    predicate: u8,
    from: Format,
    to: Format,
}

#[derive(Clone, Copy)]
struct Operands {
    a: u64,
    b: u64,
    predicate: u8,
    from: Format,
    to: Format,
}

impl Operands {
    fn signed(self, function: fn(i128, i128) -> Option<i128>) -> Option<u64> {
        let [a, b] = [self.a, self.b].map(|bits| self.from.signed(bits).into());
        Some(function(a, b)? as u64)
    }

    fn floats(self, function: fn(f64, f64) -> f64) -> Option<u64> {
        let (a, b) = (self.from.float(self.a)?, self.from.float(self.b)?);
        self.to.round(function(a, b))
    }

    /// A shift by the whole width gives an unspecified value, which need not be used.
    fn shift(self) -> u32 {
        self.b.min(63) as u32
    }

    /// Straight to `f32`, since rounding twice may differ.
    fn to_float(self, value: i128) -> Option<u64> {
        match self.to.bits {
            32 => Some((value as f32).to_bits().into()),
            _ => self.to.round(value as f64),
        }
    }

    fn compare_integers(self) -> Option<u64> {
        let order = match self.predicate {
            2..=5 => self.from.signed(self.a).cmp(&self.from.signed(self.b)),
            _ => self.a.cmp(&self.b),
        };
        let holds = match self.predicate {
            0 => order.is_eq(),
            1 => order.is_ne(),
            2 | 6 => order.is_lt(),
            3 | 7 => order.is_le(),
            4 | 8 => order.is_gt(),
            _ => order.is_ge(),
        };
        Some(holds.into())
    }

    fn compare_floats(self) -> Option<u64> {
        let (a, b) = (self.from.float(self.a)?, self.from.float(self.b)?);
        let holds = match (a.partial_cmp(&b), self.predicate) {
            (None, predicate) => predicate >= 8,
            (Some(order), 1 | 8) => order.is_eq(),
            (Some(order), 2 | 9) => order.is_gt(),
            (Some(order), 3 | 10) => order.is_ge(),
            (Some(order), 4 | 11) => order.is_lt(),
            (Some(order), 5 | 12) => order.is_le(),
            (Some(order), 6 | 13) => order.is_ne(),
            (Some(_), predicate) => matches!(predicate, 7 | 15),
        };
        Some(holds.into())
    }
}

fn floor_division(a: i128, b: i128) -> Option<i128> {
    (a * b.signum()).checked_div_euclid(b.abs())
}

/// A NaN wins, and -0 is less than 0.
fn minimum(a: f64, b: f64) -> f64 {
    match a.is_nan() || b.is_nan() {
        true => f64::NAN,
        false => std::cmp::min_by(a, b, f64::total_cmp),
    }
}

impl Arithmetic {
    /// By MLIR's name for it, and for a comparison MLIR's number for the predicate.
    pub fn new(name: &str, predicate: u8, from: Format, to: Format) -> Option<Self> {
        let function: fn(Operands) -> Option<u64> = match name {
            "arith.bitcast" | "arith.trunci" | "arith.extui" | "arith.index_castui" => {
                |o| Some(o.a)
            }
            "arith.extsi" | "arith.index_cast" => |o| o.signed(|a, _| Some(a)),
            "arith.addi" => |o| o.signed(|a, b| Some(a + b)),
            "arith.subi" => |o| o.signed(|a, b| Some(a - b)),
            "arith.muli" => |o| o.signed(|a, b| Some(a * b)),
            "arith.divsi" => |o| o.signed(i128::checked_div),
            "arith.remsi" => |o| o.signed(i128::checked_rem),
            "arith.floordivsi" => |o| o.signed(floor_division),
            "arith.ceildivsi" => |o| o.signed(|a, b| Some(-floor_division(-a, b)?)),
            "affine.mod" => |o| o.signed(i128::checked_rem_euclid),
            "arith.minsi" => |o| o.signed(|a, b| Some(a.min(b))),
            "arith.maxsi" => |o| o.signed(|a, b| Some(a.max(b))),
            "math.absi" => |o| o.signed(|a, _| Some(a.abs())),
            "arith.divui" => |o| o.a.checked_div(o.b),
            "arith.remui" => |o| o.a.checked_rem(o.b),
            "arith.ceildivui" => |o| (o.b > 0).then(|| o.a.div_ceil(o.b)),
            "arith.minui" => |o| Some(o.a.min(o.b)),
            "arith.maxui" => |o| Some(o.a.max(o.b)),
            "util.align" => |o| o.a.checked_next_multiple_of(o.b),
            "arith.andi" => |o| Some(o.a & o.b),
            "arith.ori" => |o| Some(o.a | o.b),
            "arith.xori" => |o| Some(o.a ^ o.b),
            "arith.shli" => |o| Some(o.a << o.shift()),
            "arith.shrui" => |o| Some(o.a >> o.shift()),
            "arith.shrsi" => |o| Some((o.from.signed(o.a) >> o.shift()) as u64),
            "arith.cmpi" => Operands::compare_integers,
            "arith.cmpf" => Operands::compare_floats,
            "arith.sitofp" => |o| o.to_float(o.from.signed(o.a).into()),
            "arith.uitofp" => |o| o.to_float(o.a.into()),
            "arith.fptosi" => |o| Some(o.from.float(o.a)? as i64 as u64),
            "arith.fptoui" => |o| Some(o.from.float(o.a)? as u64),
            "arith.extf" | "arith.truncf" => |o| o.floats(|a, _| a),
            "arith.negf" => |o| Some(o.a ^ o.from.sign()),
            "math.absf" => |o| Some(o.a & !o.from.sign()),
            "arith.addf" => |o| o.floats(|a, b| a + b),
            "arith.subf" => |o| o.floats(|a, b| a - b),
            "arith.mulf" => |o| o.floats(|a, b| a * b),
            "arith.divf" => |o| o.floats(|a, b| a / b),
            "arith.remf" => |o| o.floats(|a, b| a % b),
            "arith.minnumf" => |o| o.floats(f64::min),
            "arith.maxnumf" => |o| o.floats(f64::max),
            "arith.minimumf" => |o| o.floats(minimum),
            "arith.maximumf" => |o| o.floats(|a, b| -minimum(-a, -b)),
            "math.floor" => |o| o.floats(|a, _| a.floor()),
            "math.ceil" => |o| o.floats(|a, _| a.ceil()),
            "math.trunc" => |o| o.floats(|a, _| a.trunc()),
            "math.round" => |o| o.floats(|a, _| a.round()),
            "math.roundeven" => |o| o.floats(|a, _| a.round_ties_even()),
            "math.sqrt" => |o| o.floats(|a, _| a.sqrt()),
            "math.rsqrt" => |o| o.floats(|a, _| a.sqrt().recip()),
            "math.exp" => |o| o.floats(|a, _| a.exp()),
            "math.exp2" => |o| o.floats(|a, _| a.exp2()),
            "math.log" => |o| o.floats(|a, _| a.ln()),
            "math.log2" => |o| o.floats(|a, _| a.log2()),
            "math.sin" => |o| o.floats(|a, _| a.sin()),
            "math.cos" => |o| o.floats(|a, _| a.cos()),
            "math.tanh" => |o| o.floats(|a, _| a.tanh()),
            "math.powf" => |o| o.floats(f64::powf),
            _ => return None,
        };
        let has_values = !matches!(from.kind, Kind::Float { .. }) || from.bits >= 16;
        (has_values || name == "arith.bitcast").then_some(Self {
            function,
            predicate,
            from,
            to,
        })
    }

    /// `None` on a division by zero. With one operand, `b` is `a`.
    pub fn apply(&self, a: u64, b: u64) -> Option<u64> {
        let operands = Operands {
            a,
            b,
            predicate: self.predicate,
            from: self.from,
            to: self.to,
        };
        (self.function)(operands).map(|bits| self.to.cut(bits))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format(name: &str) -> Format {
        Format::parse(name).unwrap()
    }

    #[test]
    fn small_floats_round_to_the_nearest_even() {
        for (name, text, bits) in [
            ("f16", "1.000000e+00", 0x3c00),
            ("f16", "-9.997550e-02", 0xae66),
            ("f16", "5.960460e-08", 1),
            ("f16", "2049", 0x6800),
            ("f16", "2051", 0x6802),
            ("f16", "65519", 0x7bff),
            ("f16", "65520", 0x7c00),
            ("bf16", "3.140630e+00", 0x4049),
            ("bf16", "-0.000000e+00", 0x8000),
            ("f8E4M3FN", "4.480000e+02", 0x7e),
            ("f8E5M2FNUZ", "1.000000e+00", 0x40),
            ("f4E2M1FN", "-6.000000e+00", 0xf),
        ] {
            assert_eq!(format(name).literal(text), Some(bits), "{text} : {name}");
        }
        let half = format("f16");
        for bits in (0..=0x7c00).step_by(31).chain([0x7c00, 0xfc00]) {
            assert_eq!(half.round(half.float(bits).unwrap()), Some(bits));
        }
    }

    #[test]
    fn extremes_order_the_zeros_and_keep_a_nan() {
        let apply = |name, a: f64, b: f64| {
            let arithmetic = Arithmetic::new(name, 0, format("f64"), format("f64")).unwrap();
            f64::from_bits(arithmetic.apply(a.to_bits(), b.to_bits()).unwrap())
        };
        for (a, b) in [(0.0, -0.0), (-0.0, 0.0)] {
            assert!(apply("arith.minimumf", a, b).is_sign_negative());
            assert!(apply("arith.maximumf", a, b).is_sign_positive());
        }
        assert!(apply("arith.maximumf", 1.0, f64::NAN).is_nan());
    }

    #[test]
    fn integers_follow_their_type() {
        let apply = |name, type_name, predicate, a: i64, b: i64| {
            let own = format(type_name);
            let arithmetic = Arithmetic::new(name, predicate, own, own).unwrap();
            let bits = arithmetic.apply(own.cut(a as u64), own.cut(b as u64));
            bits.map(|bits| own.signed(bits))
        };
        assert_eq!(apply("arith.floordivsi", "i32", 0, 7, -2), Some(-4));
        assert_eq!(apply("arith.floordivsi", "index", 0, -7, 2), Some(-4));
        assert_eq!(apply("arith.ceildivsi", "index", 0, -7, 2), Some(-3));
        assert_eq!(apply("arith.ceildivsi", "i8", 0, -7, -2), Some(4));
        assert_eq!(apply("arith.divsi", "i8", 0, -7, 2), Some(-3));
        assert_eq!(apply("arith.divui", "i8", 0, -7, 2), Some(124));
        assert_eq!(apply("arith.remsi", "i8", 0, 1, 0), None);
        assert_eq!(apply("affine.mod", "index", 0, -7, 4), Some(1));
        assert_eq!(apply("arith.shrsi", "i16", 0, -8, 2), Some(-2));
        assert_eq!(apply("arith.muli", "index", 0, 1 << 62, 4), Some(0));
        let comparisons = (0..10).map(|predicate| apply("arith.cmpi", "i32", predicate, -1, 1));
        assert!(comparisons.eq([0, 1, 1, 1, 0, 0, 0, 0, 1, 1].map(Some)));
    }
}
