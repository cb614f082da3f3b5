//! The task of `weft bench`.

use taskweft::access::{Read, Write};
use taskweft::device::Driver;
use taskweft::{BoxError, Call, Context, Data, DeviceAccess, Kernel, Place};

use super::slots::{self, WGSL_SLOTS};
use super::variants::{MOST_SLOTS, Variants};

/// The peers launch the same C text, so the places that can take it do.
const TEXT: &str = "
FUNCTION u64 scramble(u64 x) { return (x ^ (x >> 32)) * 0x9E3779B97F4A7C15UL; }

KERNEL void NAME(GLOBAL u64* out, SLOT_PARAMETERS, u64 seed, u32 count, u32 grain, u32 resume) {
    if (ITEM_X != 0) return;
    GLOBAL u64* inputs[] = {SLOTS};
    u64 x = resume ? *out : seed;
    for (u32 k = 0; k < count; ++k) x = scramble(x + *inputs[k]);
    for (u32 k = 0; k < grain; ++k) x = scramble(x);
    *out = x;
}
";

const WGSL: &str = "
struct Scalars { seed: u64, count: u32, grain: u32, resume: u32 }
@group(0) @binding(0) var<storage, read_write> out: u64;

@compute @workgroup_size(1)
fn NAME() {
    var x = select(scalars.seed, out, scalars.resume != 0);
    for (var k = 0u; k < scalars.count; k++) { x = scramble(x + load(k, 0)); }
    for (var k = 0u; k < scalars.grain; k++) { x = scramble(x); }
    out = x;
}
";

/// [`mix`] in WGSL.
pub(super) const WGSL_MIX: &str =
    "fn scramble(x: u64) -> u64 { return (x ^ (x >> 32)) * 0x9E3779B97F4A7C15lu; }";

/// The workload's step, which no two inputs share a result of.
#[inline]
pub fn mix(x: u64) -> u64 {
    (x ^ (x >> 32)).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// The value that a task writes.
#[inline]
pub fn compute<'a>(seed: u64, inputs: impl IntoIterator<Item = &'a u64>, grain: u32) -> u64 {
    let absorb = |x: u64, cell: &u64| mix(x.wrapping_add(*cell));
    (0..grain).fold(inputs.into_iter().fold(seed, absorb), |x, _| mix(x))
}

fn in_rust(call: &Call<'_>) -> Result<(), BoxError> {
    let out = &mut call.write::<u64>(0)?[0];
    let resume = call.scalar::<u32>(3)? != 0;
    let mut x = if resume { *out } else { call.scalar(0)? };
    for input in 1..=call.scalar::<u32>(1)? {
        x = compute(x, call.read::<u64>(input as usize)?, 0);
    }
    *out = compute(x, [], call.scalar(2)?);
    Ok(())
}

/// Launches [`compute`] on one place.
pub struct Computer {
    place: Place,
    variants: Variants,
}

impl Computer {
    /// Nothing is compiled before its first use.
    pub fn new(place: Place) -> Self {
        let is_wgpu = place.info().driver() == Driver::Wgpu;
        let widths = [1, 2, 3, if is_wgpu { WGSL_SLOTS } else { 16 }, MOST_SLOTS];
        let variants = Variants::new(&place, "weft_bench", &widths, TEXT, in_rust)
            .with_wgsl(|width| slots::declare(vec![false; width]) + WGSL_MIX + WGSL);
        Self { place, variants }
    }

    /// Where it launches.
    pub fn place(&self) -> &Place {
        &self.place
    }

    /// Compiles what tasks with this many inputs need.
    pub fn load(&self, inputs: usize) -> taskweft::Result<()> {
        let (kernel, _) = self.variants.fitting(inputs.min(self.variants.capacity()));
        self.place.load(kernel).wait()
    }

    /// Submits one task of one, two or three inputs, with no list on the heap.
    pub fn submit<const N: usize>(
        &self,
        ctx: &Context,
        inputs: [Read<u64>; N],
        out: &Data<u64>,
        (seed, grain): (u64, u32),
    ) {
        const { assert!(matches!(N, 1..=3), "no kernel has exactly these slots") };
        let (kernel, _) = self.variants.fitting(N);
        let scalars = (seed, N as u32, grain, false);
        // SAFETY: there is a kernel for each of these widths, so the inputs fill its slots.
        unsafe { self.launch(ctx, kernel, (out.overwrite(), inputs), scalars) };
    }

    /// Submits one task. Inputs beyond one launch's slots go to more launches, which resume from `out`.
    pub fn submit_list(
        &self,
        ctx: &Context,
        mut inputs: impl ExactSizeIterator<Item = Read<u64>>,
        out: &Data<u64>,
        (seed, grain): (u64, u32),
    ) {
        let mut resume = false;
        while inputs.len() > 0 {
            let count = inputs.len().min(self.variants.capacity());
            let (kernel, slots) = self.variants.fitting(count);
            let mut reads: Vec<Read<u64>> = inputs.by_ref().take(count).collect();
            reads.resize(slots, reads[0].clone());
            let out = if resume { out.write() } else { out.overwrite() };
            let grain = if inputs.len() == 0 { grain } else { 0 };
            let scalars = (seed, count as u32, grain, resume);
            // SAFETY: the reads were padded to the kernel's slots.
            unsafe { self.launch(ctx, kernel, (out, reads), scalars) };
            resume = true;
        }
    }

    /// # Safety
    /// The inputs are one `u64` for each slot of `kernel`, which is a variant of `TEXT`, and `count` is
    /// at most their number.
    unsafe fn launch(
        &self,
        ctx: &Context,
        kernel: &Kernel,
        accesses: (Write<u64>, impl DeviceAccess),
        (seed, count, grain, resume): (u64, u32, u32, bool),
    ) {
        let task = ctx.task(accesses).on(&self.place);
        let task = task.arg(seed).arg(count).arg(grain).arg(u32::from(resume));
        // SAFETY: these are the parameters of `TEXT`, which touches one `u64` in each buffer and
        // writes only the first.
        unsafe { task.launch_unchecked(kernel) };
    }
}
