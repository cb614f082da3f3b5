//! The kernels that clear and combine the accumulators of the built-in reductions, one for each type.

use std::sync::LazyLock;

use taskweft_places::{Dimensions, Element, Scalar};

use crate::core::access::Reducer;
use crate::core::kernel::Kernel;

/// A longer accumulator has several elements for each work item. Every driver takes so many, and they fill
/// any device.
const MOST_ITEMS: usize = 1 << 21;
/// An OpenCL driver chooses a group that divides the items.
const ITEM_GRAIN: usize = 64;

const OPENCL: &str = "
#define KERNEL __kernel
#define GLOBAL __global
#define FIRST get_global_id(0)
#define STRIDE get_global_size(0)
typedef long Long;
typedef ulong Wide;
";

const CUDA_AND_HIP: &str = r#"
#define KERNEL extern "C" __global__
#define GLOBAL
#define FIRST ((Wide)blockIdx.x * blockDim.x + threadIdx.x)
#define STRIDE ((Wide)gridDim.x * blockDim.x)
typedef long long Long;
typedef unsigned long long Wide;
"#;

/// Signed integers add as unsigned ones, which wrap.
const INTEGER: &str = "
        if (operation == 1) a.bits += b.bits;
        else if ((operation == 2) == (b.value < a.value)) a.bits = b.bits;";

/// Floats compare by their bits, so that -0 is below +0 and a device that flushes denormals agrees with
/// the host. The NaN is the one that Rust's `NAN` is.
const FLOAT: &str = "
        Bits sign = ~(~(Bits)0 >> 1);
        Bits rank_a = a.bits & sign ? ~a.bits : a.bits | sign;
        Bits rank_b = b.bits & sign ? ~b.bits : b.bits | sign;
        if (operation == 1) a.value += b.value;
        else if ((a.bits & ~sign) > INFINITE || (b.bits & ~sign) > INFINITE) a.bits = QUIET_NAN;
        else if ((operation == 2) == (rank_b < rank_a)) a.bits = b.bits;";

/// For `wgpu`, which may lack 64-bit integers, so it leaves `len` unread. WGSL's integers wrap.
const WGSL: &str = "
struct Scalars { len: u64, operation: u32, identity: Value }
@group(0) @binding(0) var<storage, read_write> total: array<Value>;
@group(0) @binding(1) var<storage> part: array<Value>;
@group(0) @binding(2) var<uniform> scalars: Scalars;

@compute @workgroup_size(64)
fn NAME(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    for (var i = id.x; i < arrayLength(&total); i += 64 * groups.x) {
        switch scalars.operation {
            case 0 { total[i] = scalars.identity; }
            case 1 { total[i] += part[i]; }
            default { total[i] = extreme(total[i], part[i], scalars.operation == 2); }
        }
    }
}";

const WGSL_INTEGER: &str = "
fn extreme(a: Value, b: Value, is_least: bool) -> Value { return select(a, b, is_least == (b < a)); }";

const WGSL_FLOAT: &str = "
fn rank(bits: Bits) -> Bits { return select(bits | SIGN, ~bits, bits >= SIGN); }
fn extreme(first: Value, second: Value, is_least: bool) -> Value {
    let a = bitcast<Bits>(first);
    let b = bitcast<Bits>(second);
    let chosen = select(a, b, is_least == (rank(b) < rank(a)));
    return bitcast<Value>(select(chosen, QUIET_NAN, max(a & ~SIGN, b & ~SIGN) > INFINITE));
}";

/// Each element with its C type, and the unsigned integer that is as wide.
const TYPES: [(Element, &str, &str); 10] = [
    (Element::I8, "signed char", "unsigned char"),
    (Element::I16, "short", "unsigned short"),
    (Element::I32, "int", "unsigned int"),
    (Element::I64, "Long", "Wide"),
    (Element::U8, "unsigned char", "unsigned char"),
    (Element::U16, "unsigned short", "unsigned short"),
    (Element::U32, "unsigned int", "unsigned int"),
    (Element::U64, "Wide", "Wide"),
    (Element::F32, "float", "unsigned int"),
    (Element::F64, "double", "Wide"),
];

static KERNELS: LazyLock<[Kernel; TYPES.len()]> = LazyLock::new(|| TYPES.map(generate));

fn generate((element, value, bits): (Element, &str, &str)) -> Kernel {
    let name = format!("taskweft_reduce_{element:?}").to_lowercase();
    let float = |infinite: u64, nan: u64| {
        (FLOAT.replace("INFINITE", &format!("{infinite:#x}u")))
            .replace("QUIET_NAN", &format!("{nan:#x}u"))
    };
    let (extension, combine) = match element {
        Element::F32 => (
            "",
            float(f32::INFINITY.to_bits().into(), f32::NAN.to_bits().into()),
        ),
        Element::F64 => (
            "#pragma OPENCL EXTENSION cl_khr_fp64 : enable",
            float(f64::INFINITY.to_bits(), f64::NAN.to_bits()),
        ),
        _ => ("", INTEGER.to_owned()),
    };
    let text = format!(
        "typedef {value} Value;
typedef {bits} Bits;
typedef union {{ Value value; Bits bits; }} Word;
KERNEL void {name}(GLOBAL Value* total, GLOBAL const Value* part, Wide len,
        unsigned int operation, Value identity) {{
    for (Wide i = FIRST; i < len; i += STRIDE) {{
        if (operation == 0) {{
            total[i] = identity;
            continue;
        }}
        Word a, b;
        a.value = total[i];
        b.value = part[i];{combine}
        total[i] = a.value;
    }}
}}
"
    );
    // The C texts are preferred where they run. WGSL has no narrower integers, so the host combines those.
    let own = format!("{element:?}").to_lowercase();
    let wgsl_float = |bits: &str, [sign, infinite, nan]: [u64; 3]| {
        let suffix = if bits == "u64" { "lu" } else { "u" };
        format!("const SIGN = {sign}{suffix}; const INFINITE = {infinite}{suffix}; const QUIET_NAN = {nan}{suffix};
alias Bits = {bits};{WGSL_FLOAT}")
    };
    let (enable, extreme) = match element {
        Element::F32 => (
            "",
            wgsl_float(
                "u32",
                [-0.0, f32::INFINITY, f32::NAN].map(|own| own.to_bits().into()),
            ),
        ),
        Element::F64 => (
            "enable wgpu_f64;",
            wgsl_float("u64", [-0.0, f64::INFINITY, f64::NAN].map(f64::to_bits)),
        ),
        _ => ("", WGSL_INTEGER.to_owned()),
    };
    let wgsl = format!(
        "{enable} alias Value = {own};{extreme}{}",
        WGSL.replace("NAME", &name)
    );
    let kernel = Kernel::new(name);
    (if element.size() >= 4 {
        kernel.wgsl(wgsl)
    } else {
        kernel
    })
    .opencl([extension, OPENCL, &text].concat())
    .cuda([CUDA_AND_HIP, &text].concat())
    .hip([CUDA_AND_HIP, &text].concat())
}

/// The kernel for a reduction, if it is built in, and a bit that stands for that kernel alone.
pub(super) fn kernel_of(reducer: &Reducer) -> Option<(&'static Kernel, u16)> {
    reducer.built_in?;
    let element = reducer.total.element.element();
    let index = TYPES.iter().position(|(own, ..)| *own == element)?;
    Some((&KERNELS[index], 1 << index))
}

pub(super) fn dimensions(len: usize) -> Dimensions {
    Dimensions {
        items: [len.min(MOST_ITEMS).next_multiple_of(ITEM_GRAIN), 1, 1],
        group: None,
        shared_bytes: 0,
    }
}

/// Those of a launch of the reducer's kernel, if it has one.
pub(super) fn scalars(reducer: &Reducer, combines: bool) -> Option<[Scalar; 3]> {
    let (operation, mut identity) = (reducer.built_in?, 0u64);
    // SAFETY: A1, since a built-in reduction's element is a number of at most 8 bytes.
    unsafe { reducer.operation.clear((&raw mut identity).cast(), 1) };
    Some([
        Scalar::new(reducer.total.len() as u64),
        Scalar::new(if combines { operation as u32 } else { 0 }),
        Scalar::with_type(reducer.total.element.rust_type(), identity.to_ne_bytes()),
    ])
}
