//! What the tests of this binary share.

use taskweft::{Context, Kernel, Place, Result};
use taskweft_tests::Gate;

/// Names that would break out of a careless writer's strings.
pub const AWKWARD_NAMES: [&str; 8] = [
    "say \"hi\"",
    "C:\\new\\N\\G\\",
    "two\nlines",
    "nul\0bell\x07\r\t",
    "größe 行列 🧵",
    "<b>&amp; &lt;</b>",
    "\"]; injected -> node [label=\"",
    "\\\"}\u{ffff}\u{2028}",
];

pub fn recording_context() -> Result<Context> {
    Context::builder().workers(2).record(10_000).build()
}

pub fn idle_kernel() -> Kernel {
    Kernel::new("idle").rust(|_| Ok(()))
}

pub fn gated_kernel(gate: &Gate) -> Kernel {
    let latch = gate.latch();
    Kernel::new("gated").rust(move |_| {
        latch.pass();
        Ok(())
    })
}

pub fn dot_of(ctx: &Context) -> Result<String> {
    let mut dot = Vec::new();
    ctx.recording()?.write_dot(&mut dot).unwrap();
    Ok(String::from_utf8(dot).unwrap())
}

/// A stencil that is planned whole before any of it is sent, so that its streams must wait.
pub fn held_stencil(ctx: &Context, place: &Place) -> Result<()> {
    let row = || -> Vec<_> { (0..4).map(|_| ctx.data(vec![0u8; 64])).collect() };
    let (rows, kernel) = ([row(), row()], idle_kernel());
    place.hold()?;
    for step in 0..6 {
        let (old, new) = (&rows[step % 2], &rows[1 - step % 2]);
        for cell in 0..4 {
            let accesses = (
                old[cell].read(),
                old[(cell + 1) % 4].read(),
                new[cell].write(),
            );
            ctx.task(accesses).on(place).launch(&kernel);
        }
    }
    rows[0][0].to_vec()?;
    ctx.wait_all()
}
