//! Contents are `Send + Sync`. Captures, results and errors are `Send`.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::{Arc, MutexGuard};

use taskweft::{Context, Kernel, Reduction};

fn contents(ctx: &Context, guard: MutexGuard<'static, u8>, cells: &mut [Cell<u8>]) {
    ctx.value(Arc::new(1));
    ctx.value(Rc::new(1)); //~ cannot be sent between threads
    ctx.value(guard); //~ cannot be sent between threads
    ctx.value(Cell::new(1)); //~ cannot be shared between threads
    ctx.data(vec![Cell::new(1)]); //~ cannot be shared between threads
    ctx.matrix(1, 1, vec![Cell::new(1)]); //~ cannot be shared between threads
    ctx.scope(|scope| drop(scope.data(cells))); //~ cannot be shared between threads
}

fn captures(ctx: &Context, counted: Rc<u8>, other: Rc<u16>, cell: Cell<u8>) {
    ctx.task(()).run(move |()| cell.get());
    ctx.task(()).run(move |()| *counted); //~ cannot be sent between threads
    ctx.task(()).prepare(move |()| *other); //~ cannot be sent between threads
    ctx.scope(|scope| drop(scope.task(()).run(|()| cell.get()))); //~ cannot be shared between threads
}

fn results(ctx: &Context) {
    ctx.task(()).run(|()| Rc::new(1)); //~ cannot be sent between threads
    ctx.task(()).try_run(|()| Err::<(), Box<dyn std::error::Error>>("no".into())); //~ E0277
}

fn code_that_many_threads_call(a: Cell<u8>, b: Cell<u16>, c: Cell<u32>, d: Cell<u64>, ctx: &Context) {
    Kernel::new("set").rust(move |_| Ok(a.set(1))); //~ cannot be shared between threads
    Reduction::new(move || b.get(), |_, _| ()); //~ cannot be shared between threads
    Context::builder().on_failure(move |_| c.set(1)); //~ cannot be shared between threads
    ctx.task(()).parallel_for(0..2, move |_, ()| d.set(1)); //~ cannot be shared between threads
}

fn a_launch(call: &taskweft::Call<'_>) {
    std::thread::scope(|threads| drop(threads.spawn(|| call.write::<u8>(0).is_ok()))); //~ cannot be shared between threads
}
