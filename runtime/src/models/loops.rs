//! Loops on the host. They are so short that each chunk is one index, whatever the clock says.

use taskweft_scheduler::sync::explore::race;

use super::{Exclusive, FEW, model};
use crate::{Context, ErrorKind, Reduction};

#[test]
fn each_index_runs_once_and_before_the_next_task() {
    model(2, FEW, |ctx| {
        let counts = ctx.data(Vec::from([(); 3].map(|()| Exclusive::default())));
        ctx.task(counts.write())
            .parallel_for(0..3, |index, count| count.add(index + 1));
        let read = |counts: &[Exclusive]| counts.iter().map(Exclusive::get).collect::<Vec<_>>();
        assert_eq!(ctx.task(counts.read()).run(read).wait().unwrap(), [1, 2, 3]);
    });
}

fn sum() -> Reduction<Exclusive> {
    Reduction::new(Exclusive::default, |total, part| total.add(part.get()))
}

fn add_up(ctx: &Context, sum: &Reduction<Exclusive>) {
    let total = ctx.value(Exclusive::default());
    ctx.task(total.reduce(sum))
        .parallel_for(0..3, |index, own| own.add(1 << index));
    let seen = ctx.task(total.read()).run(Exclusive::get);
    assert_eq!(seen.wait().unwrap(), 7);
}

#[test]
#[cfg_attr(loom, ignore = "too many schedules: shuttle runs it")]
fn every_accumulator_reaches_the_total() {
    model(2, FEW, |ctx| add_up(ctx, &sum()));
}

#[test]
#[cfg_attr(loom, ignore = "too many schedules: shuttle runs it")]
fn every_block_of_an_ordered_reduction_reaches_the_total() {
    model(2, FEW, |ctx| add_up(ctx, &sum().ordered()));
}

#[test]
fn a_cancelled_loop_leaves_no_gap_in_good_data() {
    model(2, FEW, |ctx| {
        let (group, x) = (ctx.group(), ctx.data(vec![0; 2]));
        let task = group.task(x.write().intact_if_skipped());
        let task = task.parallel_for(0..2, |_, x| *x = 1);
        let (_group, outcome) = race(
            move || {
                group.cancel();
                group
            },
            || task.wait().map_err(|error| error.kind()),
        );
        assert!(matches!(
            (outcome, x.to_vec().as_deref()),
            (Ok(()), Ok([1, 1])) | (Err(ErrorKind::Cancelled), Ok([0, 0]) | Err(_))
        ));
    });
}
