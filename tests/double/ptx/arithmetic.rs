//! The instructions that compute one register from up to three.

use std::cmp::Ordering;

pub type Function = Box<dyn Fn([u64; 3]) -> u64 + Send + Sync>;

#[derive(Clone, Copy)]
pub struct Type {
    /// One of `b`, `u`, `s` and `f`.
    class: u8,
    pub bits: u32,
}

impl Type {
    pub fn parse(name: &str) -> Option<Self> {
        let (class, bits) = match name {
            "pred" => (b'b', 1),
            _ => (name.bytes().next()?, name.get(1..)?.parse().ok()?),
        };
        let is_known = b"bus".contains(&class) || (class == b'f' && bits >= 32);
        (is_known && bits <= 64).then_some(Self { class, bits })
    }

    pub fn bytes(self) -> usize {
        self.bits as usize / 8
    }

    /// Ignores the bits of a register that are above the type's.
    pub fn integer(self, register: u64) -> i128 {
        let spare = 64 - self.bits;
        match self.class {
            b's' => ((register << spare) as i64 >> spare).into(),
            _ => (register << spare >> spare).into(),
        }
    }

    fn wrap(self, value: i128) -> u64 {
        self.integer(value as u64) as u64
    }

    fn saturate(self, value: f64) -> u64 {
        let sign = 1i128 << (self.bits - 1);
        let (least, most) = match self.class {
            b's' => (-sign, sign - 1),
            _ => (0, 2 * sign - 1),
        };
        (value as i128).clamp(least, most) as u64
    }

    fn float(self, register: u64) -> f64 {
        match self.bits {
            32 => f32::from_bits(register as u32).into(),
            _ => f64::from_bits(register),
        }
    }

    fn round(self, value: f64) -> u64 {
        match self.bits {
            32 => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        }
    }

    fn compare(self, a: u64, b: u64) -> Option<Ordering> {
        match self.class {
            b'f' => self.float(a).partial_cmp(&self.float(b)),
            _ => Some(self.integer(a).cmp(&self.integer(b))),
        }
    }
}

/// `words` are those of the instruction's name, such as `mul`, `wide` and `u32`.
pub fn function(words: &[&str]) -> Option<Function> {
    let own = Type::parse(words.last()?)?;
    match (words, own.class) {
        (["mov" | "cvta", ..], _) => Some(Box::new(move |[a, ..]| own.wrap(a.into()))),
        (["selp", _], _) => Some(Box::new(|[a, b, c]| if c != 0 { a } else { b })),
        (["setp", test, rest @ ..], _) => comparison(test, rest[0], own),
        (["cvt", modes @ .., to, _], _) => conversion(modes, own, Type::parse(to)?),
        (_, b'f') => on_floats(words, own),
        _ => on_integers(words, own),
    }
}

fn comparison(test: &str, then: &str, own: Type) -> Option<Function> {
    let holds: fn(Ordering) -> bool = match test.strip_suffix('u').unwrap_or(test) {
        "eq" => Ordering::is_eq,
        "ne" => Ordering::is_ne,
        "lt" | "lo" => Ordering::is_lt,
        "le" | "ls" => Ordering::is_le,
        "gt" | "hi" => Ordering::is_gt,
        "ge" | "hs" => Ordering::is_ge,
        "num" => |_| true,
        "nan" => |_| false,
        _ => return None,
    };
    let if_unordered = test.ends_with('u') || test == "nan";
    let combine: fn(u64, u64) -> u64 = match then {
        "and" => |a, c| a & c,
        "or" => |a, c| a | c,
        "xor" => |a, c| a ^ c,
        _ => |a, _| a,
    };
    Some(Box::new(move |[a, b, c]| {
        combine(own.compare(a, b).map_or(if_unordered, holds).into(), c)
    }))
}

fn conversion(modes: &[&str], from: Type, to: Type) -> Option<Function> {
    let whole: fn(f64) -> f64 = match modes {
        [] | ["rn"] => |value| value,
        ["sat"] if to.class == b'f' => |value| if value > 0.0 { value.min(1.0) } else { 0.0 },
        ["rni"] => f64::round_ties_even,
        ["rzi"] => f64::trunc,
        ["rmi"] => f64::floor,
        ["rpi"] => f64::ceil,
        _ => return None,
    };
    Some(Box::new(move |[a, ..]| match (from.class, to.class) {
        (b'f', b'f') => to.round(whole(from.float(a))),
        (b'f', _) => to.saturate(whole(from.float(a))),
        (_, b'f') => to.round(from.integer(a) as f64),
        _ => to.wrap(from.integer(a)),
    }))
}

fn on_floats(words: &[&str], own: Type) -> Option<Function> {
    let function: fn(f64, f64, f64) -> f64 = match words[..] {
        [_, "rz" | "rm" | "rp", ..] => return None,
        ["min" | "max", "NaN", _] => {
            let plain = on_floats(&[words[0], words[2]], own)?;
            let has_nan = move |a, b| own.compare(a, b).is_none();
            return Some(Box::new(move |[a, b, c]| match has_nan(a, b) {
                true => own.round(f64::NAN),
                false => plain([a, b, c]),
            }));
        }
        ["add", ..] => |a, b, _| a + b,
        ["sub", ..] => |a, b, _| a - b,
        ["mul", ..] => |a, b, _| a * b,
        ["div", ..] => |a, b, _| a / b,
        ["fma", .., "f32"] => |a, b, c| a * b + c,
        ["fma", ..] => f64::mul_add,
        ["min", ..] => |a, b, _| a.min(b),
        ["max", ..] => |a, b, _| a.max(b),
        ["neg", ..] => |a, _, _| -a,
        ["abs", ..] => |a, _, _| a.abs(),
        ["copysign", ..] => |a, b, _| b.copysign(a),
        ["sqrt", ..] => |a, _, _| a.sqrt(),
        ["rsqrt", ..] => |a, _, _| a.sqrt().recip(),
        ["rcp", ..] => |a, _, _| a.recip(),
        ["ex2", ..] => |a, _, _| a.exp2(),
        ["lg2", ..] => |a, _, _| a.log2(),
        _ => return None,
    };
    Some(Box::new(move |[a, b, c]| {
        own.round(function(own.float(a), own.float(b), own.float(c)))
    }))
}

fn on_integers(words: &[&str], own: Type) -> Option<Function> {
    // The third operand is as it lies in its register, and the last is the width.
    let function: fn(i128, i128, i128, u32) -> i128 = match words[..words.len() - 1] {
        ["add"] => |a, b, _, _| a + b,
        ["sub"] => |a, b, _, _| a - b,
        ["mul", "lo" | "wide"] => |a, b, _, _| a.wrapping_mul(b),
        ["mul", "hi"] => |a, b, _, bits| a.wrapping_mul(b) >> bits,
        ["mad", "lo" | "wide"] => |a, b, c, _| a.wrapping_mul(b).wrapping_add(c),
        ["div"] => |a, b, _, _| a.checked_div(b).unwrap_or(-1),
        ["rem"] => |a, b, _, _| a.checked_rem(b).unwrap_or(-1),
        ["min"] => |a, b, _, _| a.min(b),
        ["max"] => |a, b, _, _| a.max(b),
        ["neg"] => |a, _, _, _| -a,
        ["abs"] => |a, _, _, _| a.abs(),
        ["not"] => |a, _, _, _| !a,
        ["and"] => |a, b, _, _| a & b,
        ["or"] => |a, b, _, _| a | b,
        ["xor"] => |a, b, _, _| a ^ b,
        ["shl"] => |a, b, _, bits| a << (b as u32).min(bits),
        ["shr"] => |a, b, _, bits| a >> (b as u32).min(bits),
        ["bfe"] if own.class == b's' => |a, b, c, _| a >> b << (128 - c) >> (128 - c),
        ["bfe"] => |a, b, c, _| a >> b & ((1 << c) - 1),
        ["prmt"] => |a, b, c, _| {
            let byte = |choice: i128| match (b << 32 | a) >> (choice % 8 * 8) & 0xff {
                byte if choice < 8 => byte,
                byte => (byte >> 7) * 0xff,
            };
            (0..4).map(|at| byte(c >> (4 * at) & 0xf) << (8 * at)).sum()
        },
        _ => return None,
    };
    let bits = own.bits << u32::from(words[1] == "wide");
    let result = Type { bits, ..own };
    Some(Box::new(move |[a, b, c]| {
        result.wrap(function(own.integer(a), own.integer(b), c.into(), own.bits))
    }))
}

/// The lane that a shuffle reads, by the thread's own lane and the instruction's operands `b` and `c`.
pub fn source_lane(mode: &str) -> Option<Function> {
    let is_up = mode == "up";
    let other: fn(i64, i64, i64) -> i64 = match mode {
        "up" => |lane, b, _| lane - b,
        "down" => |lane, b, _| lane + b,
        "bfly" => |lane, b, _| lane ^ b,
        "idx" => |lane, b, segment| lane & segment | b & !segment,
        _ => return None,
    };
    Some(Box::new(move |operands| {
        let [lane, b, c] = operands.map(|own| own as i64);
        let segment = c >> 8 & 31;
        let (other, limit) = (
            other(lane, b & 31, segment),
            lane & segment | c & 31 & !segment,
        );
        let is_valid = if is_up {
            other >= limit
        } else {
            other <= limit
        };
        (if is_valid { other } else { lane }) as u64
    }))
}
