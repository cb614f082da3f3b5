//! The cosine of the angle between two vectors: the program whose graph is in the manual.
//!
//! ```sh
//! TASKWEFT_DOT=graph.dot TASKWEFT_TRACE=trace.json cargo run -p taskweft --example picture
//! ```

use taskweft::{Context, Kernel, Result};

fn main() -> Result<()> {
    let ctx = Context::new()?;
    let place = ctx.place("cpu:0")?;
    let dot = Kernel::new("dot").rust(|call| {
        let (a, b) = (call.read::<f64>(0)?, call.read::<f64>(1)?);
        call.write::<f64>(2)?[0] = a.iter().zip(b).map(|(a, b)| a * b).sum();
        Ok(())
    });

    let [x, y] = ["x", "y"].map(|name| ctx.data(vec![0.0f64; 1 << 16]).named(name));
    let [xx, xy, yy] = ["xx", "xy", "yy"].map(|name| ctx.value(0.0f64).named(name));
    ctx.task(x.write()).name("fill x").run(|x| x.fill(2.0));
    ctx.task(y.write())
        .name("fill y")
        .run(|y| y[..1 << 14].fill(3.0));
    for (name, a, b, product) in [
        ("x · x", &x, &x, &xx),
        ("x · y", &x, &y, &xy),
        ("y · y", &y, &y, &yy),
    ] {
        let accesses = (a.read(), b.read(), product.overwrite());
        ctx.task(accesses).name(name).on(&place).launch(&dot);
    }
    let products = (xx.read(), xy.read(), yy.read());
    let cosine = ctx
        .task(products)
        .name("cosine")
        .run(|(xx, xy, yy)| xy / (xx * yy).sqrt());

    assert_eq!(cosine.wait()?, 0.5);
    println!("{}", ctx.counters());
    if let Ok(recording) = ctx.recording() {
        println!("{}", recording.critical_path());
    }
    ctx.close()
}
