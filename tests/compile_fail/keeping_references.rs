//! What a body is lent ends with the body.

use std::sync::mpsc::Sender;

use taskweft::{Context, Data, Frozen, Kernel, Matrix, Reduction};

fn as_the_result(ctx: &Context, x: &Data<u8>, grid: &Data<Matrix<u8>>) {
    ctx.task(x.read()).run(|x| *x);
    ctx.task(x.read()).run(|x| x); //~ lifetime may not live long enough
    ctx.task(x.write()).run(|x| x); //~ lifetime may not live long enough
    ctx.task(vec![x.read()]).run(|list| list[0]); //~ lifetime may not live long enough
    ctx.task(grid.read()).run(|grid| grid.row(0)); //~ lifetime may not live long enough
    ctx.task(x.reduce(&Reduction::sum())).run(|sum| sum); //~ lifetime may not live long enough
    ctx.task(x.read()).prepare(|x| x); //~ lifetime may not live long enough
}

fn as_the_error(ctx: &Context, text: &Data<String>) {
    ctx.task(text.read()).try_run(|text| Err::<(), _>(text.clone()));
    ctx.task(text.read()).try_run(|text| Err::<(), _>(text.as_str())); //~ lifetime may not live long enough
}

fn in_other_data(ctx: &Context, x: &Data<u8>, keeper: &Data<&'static u8>) {
    ctx.task((x.read(), keeper.write())).run(|(_, keeper)| *keeper = &1);
    ctx.task((x.read(), keeper.write())).run(|(x, keeper)| *keeper = x); //~ E0521
}

fn through_a_channel(ctx: &Context, x: &Data<u8>, out: Sender<&'static u8>) {
    ctx.task(x.read()).run(move |x| out.send(x).is_ok()); //~ E0521
}

fn in_a_thread_or_a_child(ctx: &Context, inner: Context, x: &Data<u8>) {
    ctx.task(x.write()).run(|x| drop(std::thread::spawn(move || *x = 1))); //~ E0521
    ctx.task(x.write()).run(move |x| drop(inner.task(()).run(move |()| *x = 1))); //~ E0521
}

fn from_a_kernel(out: Sender<&'static [u8]>) {
    Kernel::new("keep").rust(move |call| Ok(out.send(call.read(0)?).unwrap())); //~ E0521
}

fn past_the_last_frozen_handle(weights: Frozen<[u8]>) {
    let kept: &'static [u8] = &weights; //~ E0597
}

fn from_a_loop_or_a_recording(ctx: &Context, x: &Data<[u8]>, out: Sender<&'static u8>, also: Sender<&'static [u8]>) {
    ctx.task(x.write()).parallel_for(0..1, move |_, x| out.send(x).unwrap()); //~ E0521
    ctx.task(x.read()).record(&mut ctx.graph_builder(), move |x| also.send(x).unwrap()); //~ E0521
}

fn by_shortening_the_handle<'a>(x: Data<&'static u8>) {
    let short: Data<&'a u8> = x; //~ lifetime may not live long enough
}

fn of_a_local(ctx: &Context, local: u8) {
    ctx.task(()).run(move |()| local + 1);
    ctx.task(()).run(|()| local + 1); //~ E0373
    ctx.group().task(()).run(|()| local + 1); //~ E0373
}

fn of_a_local_as_contents(ctx: &Context, local: u8) {
    ctx.value(&local); //~ E0597
}
