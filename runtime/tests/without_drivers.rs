//! Run with `cargo test -p taskweft --no-default-features --test without_drivers`.

#![cfg(not(feature = "drivers"))]

use taskweft::{Context, ErrorKind, Kernel};

#[test]
fn what_is_left_out_names_its_feature_and_the_rest_works() {
    let ctx = Context::new().unwrap();
    let (cpu, x) = (ctx.place("cpu:0").unwrap(), ctx.value(1u32));

    let mlir = ctx
        .task(x.read())
        .on(&cpu)
        .launch(&Kernel::new("f").mlir(""));
    let places = ["cuda:0", "hip:0", "opencl:0"].map(|name| ctx.place(name).unwrap_err());
    for error in places.into_iter().chain([mlir.wait().unwrap_err()]) {
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.to_string().contains("`drivers` feature"), "{error}");
    }

    let double = Kernel::new("double").rust(|call| {
        call.write::<u32>(0)?[0] *= 2;
        Ok(())
    });
    ctx.task(x.write()).on(&cpu).launch(&double);
    assert_eq!(x.get().unwrap(), 2);
}
