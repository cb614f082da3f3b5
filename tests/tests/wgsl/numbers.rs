//! The operators, conversions and built-in functions, against Rust's.

use crate::table::Table;

const EXACT: f64 = 0.0;
/// Well within what WGSL allows, and far from what a wrong formula gives.
const CLOSE: f64 = 1e-5;

pub fn add_all(table: &mut Table) {
    integers(table);
    floats(table);
    conversions(table);
    halves(table);
    vectors(table);
    matrices(table);
    packing(table);
}

/// Adds an integer row for each pair of an expression and its value in Rust.
macro_rules! exact {
    ($table:ident, $inputs:ident as $names:pat, $($wgsl:expr => $rust:expr,)*) => {$(
        $table.integer(&$wgsl, |item| {
            #[allow(unused_variables)]
            let $names = $inputs(item);
            ($rust) as i128
        });
    )*};
}

/// The same for floats.
macro_rules! near {
    ($table:ident, $error:expr, $inputs:ident as $names:pat, $($wgsl:expr => $rust:expr,)*) => {$(
        $table.float(&$wgsl, $error, |item| {
            #[allow(unused_variables)]
            let $names = $inputs(item);
            $rust
        });
    )*};
}

fn integers(table: &mut Table) {
    macro_rules! each {
        ($($type:ident)*) => {$({
            const BITS: u32 = $type::BITS;
            let top = (1 as $type).rotate_right(1);
            let edges = [0, 1, !0, top, !top, 7, !40, 0x5a5a_1234_9876_f00d_u64 as $type];
            let inputs = |item: usize| {
                let (offset, count) = ([0, 3, 31, 32, 33, 63, 64, !0], [0, 1, 5, 32, 64, 65, 30, !0]);
                (edges[item / 8], edges[item % 8], offset[item % 8], count[(item + item / 8) % 8])
            };
            let field = |offset: u32, count: u32| (offset.min(BITS), count.min(BITS - offset.min(BITS)));
            let own = concat!(stringify!($type), "($)");
            table.inputs(&[
                ("a", own, &|item| inputs(item).0 as u64),
                ("b", own, &|item| inputs(item).1 as u64),
                ("o", "u32($)", &|item| u64::from(inputs(item).2)),
                ("c", "u32($)", &|item| u64::from(inputs(item).3)),
            ]);
            let magnitude = |a: $type| if (a as i128) < 0 { !a } else { a };
            exact! { table, inputs as (a, b, o, c),
                "a + b" => a.wrapping_add(b),
                "a - b" => a.wrapping_sub(b),
                "a * b" => a.wrapping_mul(b),
                "a / b" => a.checked_div(b).unwrap_or(a),
                "a % b" => a.checked_rem(b).unwrap_or(0),
                "a << o" => a.wrapping_shl(o),
                "a >> o" => a.wrapping_shr(o),
                "(a & b) ^ (~a | b)" => (a & b) ^ (!a | b),
                "a + 1 > a" => a.wrapping_add(1) > a,
                "dot(vec4u(vec4((a < b), (a <= b), a == b, (a >= b))), vec4u(1, 2, 4, 8))"
                    => [3, 14, 8][(a.cmp(&b) as i8 + 1) as usize],
                "abs(a)" => (a as i128).unsigned_abs() as $type,
                "clamp(a, min(b, 5), max(b, 5))" => a.clamp(b.min(5), b.max(5)),
                "countOneBits(a)" => a.count_ones(),
                "countLeadingZeros(a)" => a.leading_zeros(),
                "countTrailingZeros(a)" => a.trailing_zeros(),
                "firstLeadingBit(a)" => magnitude(a).checked_ilog2().map_or(!0, |bit| bit as $type),
                "firstTrailingBit(a)" => if a == 0 { !0 } else { a.trailing_zeros() as $type },
                "reverseBits(a)" => a.reverse_bits(),
                "dot(vec2(a, b), vec2(b, 3))" => a.wrapping_mul(b).wrapping_add(b.wrapping_mul(3)),
                "extractBits(a, o, c)" => match field(o, c) {
                    (_, 0) => 0,
                    (o, c) => a << (BITS - o - c) >> (BITS - c),
                },
                "insertBits(a, b, o, c)" => {
                    let (o, c) = field(o, c);
                    (o..o + c).fold(a, |a, bit| a & !(1 << bit) | (b >> (bit - o) & 1) << bit)
                },
            }
            if $type::MIN != 0 {
                exact! { table, inputs as (a, b, o, c),
                    "-a" => a.wrapping_neg(),
                    "sign(a)" => (a as i128).signum(),
                }
            }
        })*};
    }
    each!(i32 u32 i64 u64);
}

/// Declares `x` and `y` of a float type, and gives their values for an item.
fn pairs(table: &mut Table, ty: &str, all: [f64; 8]) -> impl Fn(usize) -> (f64, f64) + use<> {
    let own = format!("{ty}(bitcast<f64>($))");
    table.inputs(&[
        ("x", &own, &|item| all[item / 8].to_bits()),
        ("y", &own, &|item| all[item % 8].to_bits()),
    ]);
    move |item| (all[item / 8], all[item % 8])
}

fn floats(table: &mut Table) {
    let values = [-2.5, -0.75, 0.125, 0.5, 1.0, 1.5, 3.5, 6.0];
    for (ty, close) in [("f64", 1e-14), ("f32", CLOSE)] {
        let inputs = pairs(table, ty, values);
        near! { table, EXACT, inputs as (x, y),
            "-x + y * 2 - 1" => -x + y * 2.0 - 1.0,
            "x % y" => x % y,
            "abs(x) + sign(y)" => x.abs() + y.signum(),
            "clamp(x, min(y, 1), max(y, 1)) + 8 * saturate(x)"
                => x.clamp(y.min(1.0), y.max(1.0)) + 8.0 * x.clamp(0.0, 1.0),
            "ceil(x) + 16 * floor(y)" => x.ceil() + 16.0 * y.floor(),
            "round(x + 0.0625) + 16 * trunc(y)" => (x + 0.0625).round() + 16.0 * y.trunc(),
            format!("round({ty}(x))") => x.round_ties_even(),
            "fract(x)" => x - x.floor(),
            "modf(x).fract + 16 * modf(vec2(x, y)).whole.y" => x.fract() + 16.0 * y.trunc(),
            "frexp(x).fract" => x / (x.abs().log2().floor() + 1.0).exp2(),
            "frexp(vec2(x, y)).exp.y" => y.abs().log2().floor() + 1.0,
            "ldexp(x, i32(y))" => x * y.trunc().exp2(),
            "fma(x, y, 3) + step(x, y)" => x * y + 3.0 + f64::from(x <= y),
            "mix(x, y, 0.25)" => 0.75 * x + 0.25 * y,
        }
        near! { table, close, inputs as (x, y),
            "x / y" => x / y,
            "sqrt(x) + inverseSqrt(y)" => x.sqrt() + 1.0 / y.sqrt(),
            "smoothstep(-1, 4, x)" => {
                let t = ((x + 1.0) / 5.0).clamp(0.0, 1.0);
                t * t * (3.0 - 2.0 * t)
            },
        }
    }
    let inputs = |item: usize| (values[item / 8], values[item % 8]);
    near! { table, CLOSE, inputs as (x, y),
        "sin(x) + 3 * cos(y)" => x.sin() + 3.0 * y.cos(),
        "tan(x)" => x.tan(),
        "asin(x / 8) + 3 * acos(y / 8)" => (x / 8.0).asin() + 3.0 * (y / 8.0).acos(),
        "atan(x) + 3 * atan2(y, x)" => x.atan() + 3.0 * y.atan2(x),
        "sinh(x / 4) + 3 * cosh(y / 4) + 9 * tanh(x)"
            => (x / 4.0).sinh() + 3.0 * (y / 4.0).cosh() + 9.0 * x.tanh(),
        "asinh(x) + 3 * acosh(y + 4) + 9 * atanh(x / 8)"
            => x.asinh() + 3.0 * (y + 4.0).acosh() + 9.0 * (x / 8.0).atanh(),
        "exp(x) + 3 * exp2(y)" => x.exp() + 3.0 * y.exp2(),
        "log(x) + 3 * log2(y)" => x.ln() + 3.0 * y.log2(),
        "pow(abs(x), y)" => x.abs().powf(y),
        "radians(x) + degrees(y)" => x.to_radians() + y.to_degrees(),
    }
}

fn conversions(table: &mut Table) {
    let values = [-1e30, -3e9, -1.75, 0.0, 2.5, 3e9, 1e30, f64::INFINITY];
    // A float that is too large gives the largest integer that the float's type also has.
    let inputs = pairs(table, "f32", values);
    exact! { table, inputs as (x, y),
        "i32(x)" => (x as i32).min(i32::MAX - 127),
        "u32(x)" => (x as u32).min(u32::MAX - 255),
        "i64(x)" => (x as i64).min(i64::MAX - ((1 << 39) - 1)),
        "u64(x)" => (x as u64).min(u64::MAX - ((1 << 40) - 1)),
        "i32(bitcast<f32>(0x7fc00000 | i))" => 0,
        "bool(x)" => x != 0.0,
        "bitcast<i32>(x)" => (x as f32).to_bits() as i32,
        "bitcast<vec2u>(vec2(x, y)).y" => (y as f32).to_bits(),
    }
    let inputs = pairs(table, "f64", values);
    exact! { table, inputs as (x, y),
        "i32(x)" => x as i32,
        "u32(x)" => x as u32,
        "i64(x)" => (x as i64).min(i64::MAX - 1023),
        "bitcast<i64>(x)" => x.to_bits() as i64,
    }
    near! { table, EXACT, inputs as (x, y),
        "f32(i32(x))" => f64::from(x as i32 as f32),
        "f32(u32(x))" => f64::from(x as u32 as f32),
        "f32(x < y)" => f64::from(x < y),
    }
}

/// The nearest `f16`, and from a tie the even one.
fn half(x: f64) -> f64 {
    let step = (x.abs().log2().floor().max(-14.0) - 10.0).exp2();
    let rounded = (x / step).round_ties_even() * step;
    if rounded.abs() > 65504.0 {
        f64::NAN
    } else {
        rounded
    }
}

fn halves(table: &mut Table) {
    let tiny = (-24f64).exp2();
    let values = [
        0.0,
        2.5 * tiny,
        -1023.75 * tiny,
        0.1,
        -1.0,
        2049.0,
        2051.0,
        65519.0,
    ];
    let inputs = pairs(table, "f32", values);
    table.statement("let g = f16(x); let h = f16(y);");
    near! { table, EXACT, inputs as (x, y),
        "quantizeToF16(x)" => half(x),
        "g" => half(x),
        "g * h" => half(half(x) * half(y)),
        "(-vec2(g, 0.5h) * 0.5h).x" => half(-half(x) / 2.0),
        "unpack2x16float(pack2x16float(vec2(x, y))).y" => half(y),
        "bitcast<vec2h>(bitcast<f32>(vec2(h, 1h))).x" => half(y),
    }
    exact! { table, inputs as (x, y),
        "i32(g)" => half(x) as i32,
        "g < h" => half(x) < half(y),
        "bitcast<u32>(vec2(f16(i / 64) - 2h, 1h))" => 0x3c00_c000,
    }
}

type Vector = [f64; 3];

fn dot(a: Vector, b: Vector) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn cross(a: Vector, b: Vector) -> Vector {
    [(1, 2), (2, 0), (0, 1)].map(|(i, j)| a[i] * b[j] - a[j] * b[i])
}

/// So that one number tells of three. The kernel has it as `W`.
const W: Vector = [1.0, 3.0, 9.0];

const SMALL: [f64; 8] = [-2.0, -0.75, 0.125, 0.5, 1.0, 1.5, 3.0, 4.0];

fn vectors(table: &mut Table) {
    table.functions += "const W = vec3f(vec2f(1, 3), 9);\n";
    let numbers = pairs(table, "f32", SMALL);
    table.statement("let p = vec3(vec2(x, y), 2); let q = vec4(y, 1, -x, 7).xyz;");
    let inputs = |item| {
        let (x, y) = numbers(item);
        ([x, y, 2.0], [y, 1.0, -x])
    };
    near! { table, CLOSE, inputs as (p, q),
        "dot(p.zxy * 2 + q / vec3(4f) - 1, W)"
            => 2.0 * dot([p[2], p[0], p[1]], W) + dot(q, W) / 4.0 - 13.0,
        "dot(select(p, q, p < q), W)" => dot([0, 1, 2].map(|at| p[at].max(q[at])), W),
        "dot(cross(p, q), W)" => dot(cross(p, q), W),
        "length(p) + 8 * length(p.x)" => dot(p, p).sqrt() + 8.0 * p[0].abs(),
        "distance(p, q)" => (dot(p, p) - 2.0 * dot(p, q) + dot(q, q)).sqrt(),
        "dot(normalize(p), W)" => dot(p, W) / dot(p, p).sqrt(),
        "dot(faceForward(p, q, W), W)" => if dot(q, W) < 0.0 { dot(p, W) } else { -dot(p, W) },
        "dot(reflect(p, q), W)" => dot(p, W) - 2.0 * dot(p, q) * dot(q, W),
        "dot(refract(p, q, 2f), W)" => match 1.0 - 4.0 * (1.0 - dot(p, q).powi(2)) {
            ..0.0 => 0.0,
            k => 2.0 * dot(p, W) - (2.0 * dot(p, q) + k.sqrt()) * dot(q, W),
        },
        "dot(mix(p, q, 0.5), W)" => (dot(p, W) + dot(q, W)) / 2.0,
    }
    exact! { table, inputs as (p, q),
        "all(p > q)" => (0..3).all(|at| p[at] > q[at]),
        "any(!(p > q) & vec3(true, false, true))" => p[0] <= q[0] || p[2] <= q[2],
    }
    table.float("p[i % 3]", EXACT, |item| inputs(item).0[item % 3]);
}

fn matrices(table: &mut Table) {
    let numbers = pairs(table, "f32", SMALL);
    table.statement(
        "let m = mat3x3(x, y, 2, 1, x, -y, y, 3, x);
         let n = mat2x3(vec3(y, 0, 1), vec3(2, x, x));",
    );
    let inputs = |item| {
        let (x, y) = numbers(item);
        (
            [[x, y, 2.0], [1.0, x, -y], [y, 3.0, x]],
            [[y, 0.0, 1.0], [2.0, x, x]],
            x,
            y,
        )
    };
    let times = |m: [Vector; 3], v: Vector| [0, 1, 2].map(|row| dot(m.map(|own| own[row]), v));
    let determinant = |m: [Vector; 3]| dot(m[0], cross(m[1], m[2]));
    near! { table, EXACT, inputs as (m, n, x, y),
        "dot(m * n[0], W)" => dot(times(m, n[0]), W),
        "(W * n).y" => dot(W, n[1]),
        "dot((m * n)[1], W)" => dot(times(m, n[1]), W),
        "dot(transpose(n) * W, vec2f(1, 5))" => dot(n[0], W) + 5.0 * dot(n[1], W),
        "dot((2 * m + m * 4 - transpose(m))[2], W)" => 6.0 * dot(m[2], W) - dot(m.map(|own| own[2]), W),
        "determinant(mat2x2(x, y, 3, x))" => x * x - 3.0 * y,
        "determinant(m)" => determinant(m),
        "determinant(mat4x4(vec4(x, y, 1, 2), vec4(m[0], 0), vec4(m[1], 0), vec4(m[2], 0)))"
            => -2.0 * determinant(m),
        "mat3x3h(m)[2][0]" => y,
    }
    table.float("m[i % 3][i / 32]", EXACT, |item| {
        inputs(item).0[item % 3][item / 32]
    });
}

fn packing(table: &mut Table) {
    let numbers = pairs(
        table,
        "f32",
        [-2.0, -1.0, -0.25, 0.0, 0.125, 0.5, 1.0, 300.0],
    );
    let pack = |fields: &[f64]| {
        let bits = 32 / fields.len();
        let field =
            |word: u32, &own: &f64| word << bits | own as i32 as u32 & u32::MAX >> (32 - bits);
        fields.iter().rev().fold(0, field)
    };
    let inputs = |item| {
        let (x, y) = numbers(item);
        [x, y, 1.0, -x]
    };
    let scaled =
        |v: [f64; 4], low: f64, most: f64| v.map(|x| (0.5 + most * x.clamp(low, 1.0)).floor());
    table.statement("let v = vec4(x, y, 1, -x); let w = i * 0x9e3779b9u | 0x80u;");
    exact! { table, inputs as v,
        "pack4x8snorm(v)" => pack(&scaled(v, -1.0, 127.0)),
        "pack4x8unorm(v)" => pack(&scaled(v, 0.0, 255.0)),
        "pack2x16snorm(v.xy)" => pack(&scaled(v, -1.0, 32767.0)[..2]),
        "pack2x16unorm(v.xy)" => pack(&scaled(v, 0.0, 65535.0)[..2]),
        "pack4xI8(vec4i(v))" => pack(&v),
        "pack4xU8(vec4u(v))" => pack(&v.map(|x| x.max(0.0))),
        "pack4xI8Clamp(vec4i(v))" => pack(&v.map(|x| x.clamp(-128.0, 127.0))),
        "pack4xU8Clamp(vec4u(v))" => pack(&v.map(|x| x.clamp(0.0, 255.0))),
    }
    let inputs = |item: usize| {
        let w = (item as u32).wrapping_mul(0x9e37_79b9) | 0x80;
        (w, w.to_le_bytes(), w.to_le_bytes().map(u8::cast_signed))
    };
    exact! { table, inputs as (w, unsigned, signed),
        "unpack4xI8(w).z" => signed[2],
        "unpack4xU8(w).w" => unsigned[3],
        "dot4I8Packed(w, 0xff020304u)" => signed.iter().zip([4, 3, 2, -1]).map(|(&a, b)| i32::from(a) * b).sum::<i32>(),
        "dot4U8Packed(w, w)" => unsigned.iter().map(|&a| u32::from(a).pow(2)).sum::<u32>(),
    }
    near! { table, CLOSE, inputs as (w, unsigned, signed),
        "unpack4x8snorm(w).x" => (f64::from(signed[0]) / 127.0).max(-1.0),
        "unpack4x8unorm(w).y" => f64::from(unsigned[1]) / 255.0,
        "unpack2x16snorm(w).y" => (f64::from((w >> 16) as i16) / 32767.0).max(-1.0),
        "unpack2x16unorm(w).x" => f64::from(w as u16) / 65535.0,
    }
}
