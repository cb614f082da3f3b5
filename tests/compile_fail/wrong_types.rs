//! Views stay with their data, and a device takes only kernels and plain bytes.

use taskweft::{Context, Data, Kernel, Matrix, Place};

fn moving_a_matrix_view(left: &mut Matrix<u8>, right: &mut Matrix<u8>) {
    left.row_mut(0).swap_with_slice(right.row_mut(0));
    std::mem::swap(left, right); //~ cannot be known at compilation time
    *left = *right; //~ cannot be known at compilation time
}

fn a_host_closure_on_a_place(ctx: &Context, place: &Place, x: &Data<u8>, kernel: &Kernel) {
    ctx.task(x.write()).on(place).launch(kernel);
    ctx.task(x.write()).on(place).run(|_: &mut u8| ()); //~ no method named `run`
    ctx.task(x.write()).on(place).try_run(|_: &mut u8| taskweft::ok(())); //~ no method named `try_run`
    ctx.task(x.write()).on(place).prepare(|_: &mut u8| ()); //~ E0308
}

fn contents_that_are_not_plain_bytes(ctx: &Context, place: &Place) {
    ctx.task(ctx.value(String::new()).write()).on(place); //~ trait bounds were not satisfied
    ctx.task(ctx.data(vec![true]).write()).on(place); //~ trait bounds were not satisfied
    ctx.data_from_shape::<String>(&[1]); //~ E0277
}

fn an_unchecked_launch(ctx: &Context, place: &Place, kernel: &Kernel) {
    ctx.task(()).on(place).launch_unchecked(kernel); //~ E0133
}

struct Forged;
impl taskweft::DeviceAccess for Forged {} //~ E0277
