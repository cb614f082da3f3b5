//! The budget holds, and contents survive it.

use taskweft::ErrorKind;
use taskweft::device::OperationKind::{Allocate, CopyIn, Free};

use super::kernels::fold;
use super::rig::{Rig, Verdict, cases, counts, ensure, fails, ramp, same};

cases![
    four_times_the_budget_completes_within_it,
    a_task_over_the_budget_fails_alone,
    pinned_data_stays,
    reused_memory_waits_for_its_last_user,
];

const LEN: usize = 4096;
const BYTES: usize = LEN * 4;

fn four_times_the_budget_completes_within_it(rig: &Rig) -> Verdict {
    const BUDGET: usize = 8 * BYTES;
    let place = rig.place_with_budget(BUDGET)?;
    place.start_trace(usize::MAX);
    // Three sizes, so that blocks are freed as well as reused.
    let len = |n: usize| [LEN / 2, LEN, LEN + LEN / 2][n % 3];
    let mut expected: Vec<Vec<u32>> = (0..33).map(|n| ramp(n as u32, len(n))).collect();
    let all: Vec<_> = expected
        .iter()
        .map(|values| rig.ctx.data(values.clone()))
        .collect();
    for step in 0..4 * all.len() {
        let (from, to) = ((step * 7 + 1) % all.len(), step % all.len());
        if let Ok([x, y]) = expected.get_disjoint_mut([from, to]) {
            rig.fold(&place, &all[from], &all[to], 3);
            fold(x, y, 3);
        }
    }
    for (data, expected) in all.iter().zip(&expected) {
        same("evicted data", &data.to_vec()?, expected)?;
    }
    let mut held = 0;
    for operation in place.take_trace().operations() {
        match operation.kind() {
            Allocate => held += operation.bytes(),
            Free => held -= operation.bytes(),
            _ => {}
        }
        ensure(
            held <= BUDGET,
            "the driver is never asked for more than the budget",
        )?;
    }
    ensure(
        (1..=BUDGET).contains(&place.peak_memory()),
        "the pool stays within the budget",
    )
}

fn a_task_over_the_budget_fails_alone(rig: &Rig) -> Verdict {
    let place = rig.place_with_budget(3 * BYTES)?;
    let [x, y] = [(); 2].map(|()| rig.ctx.data(vec![1; 2 * LEN]));
    let message = fails(rig.fold(&place, &x, &y, 1), ErrorKind::OutOfMemory)?.to_string();
    let named = [4 * BYTES, 3 * BYTES]
        .iter()
        .all(|size| message.contains(&size.to_string()));
    ensure(named, &format!("{message:?} names both sizes"))?;
    let z = rig.ctx.data(vec![1; LEN]);
    rig.fold(&place, &x, &z, 1);
    same("a later result", &z.into_vec()?, &[2; LEN])
}

fn pinned_data_stays(rig: &Rig) -> Verdict {
    let place = rig.place_with_budget(3 * BYTES)?;
    let x = rig.ctx.data(ramp(0, LEN));
    let others: Vec<_> = (0..4).map(|_| rig.ctx.data(vec![0u32; LEN])).collect();
    let uploads_after_pressure = || -> Verdict<[usize; 1]> {
        others
            .iter()
            .try_for_each(|other| other.prefetch(&place).wait())?;
        place.start_trace(100);
        x.prefetch(&place).wait()?;
        Ok(counts(&place, [CopyIn]))
    };
    x.pin(&place).wait()?;
    same(
        "the uploads of pinned data",
        &uploads_after_pressure()?,
        &[0],
    )?;
    x.unpin(&place).wait()?;
    same(
        "the uploads of unpinned data",
        &uploads_after_pressure()?,
        &[1],
    )
}

fn reused_memory_waits_for_its_last_user(rig: &Rig) -> Verdict {
    let place = rig.place_with_budget(2 * BYTES)?;
    let slow = rig.slow(&place)?;
    let (x, y) = (rig.ctx.data(ramp(5, LEN)), rig.ctx.data(vec![0; LEN]));
    y.pin(&place).wait()?;
    // The data is dropped at once, and its block goes to `x` while the kernel has yet to write it.
    let producer = slow.fill(&rig.ctx.data(vec![0; LEN]), 1 << 20);
    x.prefetch(&place).wait()?;
    producer.wait()?;
    rig.fold(&place, &x, &y, 0);
    same("the data in a reused block", &y.into_vec()?, &ramp(5, LEN))
}
