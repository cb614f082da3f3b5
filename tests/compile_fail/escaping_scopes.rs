//! Nothing that could still borrow leaves a scope, and what it borrows is nobody else's meanwhile.

use taskweft::{Context, TaskBuilder};

fn the_scope_or_its_unsubmitted_tasks(ctx: &Context) {
    ctx.scope(|scope| scope.task(()).run(|()| 1));
    ctx.scope(|scope| scope); //~ lifetime may not live long enough
    ctx.scope(|scope| scope.task(())); //~ lifetime may not live long enough
    ctx.scope(|scope| scope.task(()).prepare(|()| 1)); //~ lifetime may not live long enough
    ctx.scope(|scope| scope.task(()).prepare(|()| 1).submit_async()); //~ lifetime may not live long enough
}

fn into_a_thread_or_an_outer_task(ctx: &Context) {
    ctx.scope(|scope| drop(std::thread::spawn(move || drop(scope.task(()))))); //~ E0521
    ctx.scope(|scope| drop(ctx.task(()).run(move |()| drop(scope.task(()))))); //~ E0521
}

fn a_local_of_the_body(ctx: &Context) {
    ctx.scope(|scope| {
        let (number, mut slice) = (1, [1]);
        scope.task(()).run(move |()| number + 1);
        scope.task(()).run(|()| number + 1); //~ E0373
        scope.data(&mut slice); //~ E0597
    });
}

fn a_result_that_borrows(ctx: &Context, local: u8) {
    ctx.scope(|scope| drop(scope.task(()).run(|()| &local))); //~ E0597
}

fn lent_memory(ctx: &Context, mut first: [u8; 1], mut second: [u8; 1], mut number: u8) {
    ctx.scope(|scope| {
        drop((scope.data(&mut first), scope.data(&mut second)));
        scope.task(()).run(|()| number += 1);
        first[0] = 1; //~ E0506
        scope.data(&mut second); //~ E0499
        scope.task(()).run(|()| number += 1); //~ E0499
    });
}

fn a_builder_that_no_scope_waits_for<'short>(ctx: &'short Context) {
    let borrowing: TaskBuilder<'short, 'short, ()> = ctx.task(()); //~ lifetime may not live long enough
}

fn a_recording_that_borrows(ctx: &Context, local: u8) {
    let mut graph = ctx.graph_builder();
    ctx.scope(|scope| scope.task(()).record(&mut graph, |()| assert!(local > 0))); //~ E0597
}
