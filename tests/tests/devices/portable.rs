//! Kernels that run on every place, and ways to run a test there.

use taskweft::access::{Read, Write};
use taskweft::{Context, Data, DeviceTaskBuilder, Kernel, Place, Result, Task};
use taskweft_places::Kind;
use taskweft_places::testing::or_skip;
use taskweft_tests::{alone, double};

/// Runs the calling test in a process whose CUDA and HIP driver is the double, with so many
/// microseconds of jitter.
pub fn with_double(jitter: u32, test: impl FnOnce() -> Result<()> + Send + 'static) {
    alone(
        |command| _ = double::attach(command).env("TASKWEFT_DOUBLE_JITTER", jitter.to_string()),
        test,
    );
}

/// Whether the place is there. If not, the test is noted as skipped.
pub fn exists(name: &str) -> bool {
    or_skip(Context::new().and_then(|ctx| ctx.place(name))).is_some()
}

/// One of the double's own kernels.
pub fn of_double(entry: &str) -> Kernel {
    Kernel::new(entry.to_owned())
        .cuda_binary(double::image(Kind::Cuda), entry)
        .hip_binary(double::image(Kind::Hip), entry)
}

pub type Operands<const READS: usize> = (Write<[u32]>, [Read<[u32]>; READS]);

/// Adds one to the first element that it writes, and ignores what it reads: 0, 2 or 15 buffers.
pub struct Add<const READS: usize>(Kernel);

impl<const READS: usize> Add<READS> {
    pub fn new() -> Self {
        let entry = format!("double_add_{}", READS + 1);
        let reads: String = (0..READS)
            .map(|read| format!("__global uint* in{read}, "))
            .collect();
        let source = format!(
            "__kernel void {entry}(__global uint* out, {reads}uint amount) {{
                if (get_global_id(0) == 0) out[0] += amount;
            }}"
        );
        Self(of_double(&entry).opencl(source).rust(|call| {
            call.write::<u32>(0)?[0] += call.scalar::<u32>(0)?;
            Ok(())
        }))
    }

    pub fn launch(&self, task: DeviceTaskBuilder<'_, Operands<READS>>) -> Task<()> {
        // SAFETY: these are its parameters, and no test gives it empty data.
        unsafe { task.arg(1u32).items(1).launch_unchecked(&self.0) }
    }

    pub fn to(
        &self,
        (ctx, place): (&Context, &Place),
        out: &Data<[u32]>,
        reads: [&Data<[u32]>; READS],
    ) -> Task<()> {
        self.launch(ctx.task((out.write(), reads.map(Data::read))).on(place))
    }
}
