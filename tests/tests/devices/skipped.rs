//! A task that fails before it starts ends after the operations that it follows, and hides no failure.

use taskweft::device::Simulation;
use taskweft::{Context, Data, ErrorKind, Group, Kernel, Place, Result, Spread, Task};
use taskweft_tests::{Gate, linger, watchdog};

use crate::support::*;

struct Scene {
    ctx: Context,
    place: Place,
    cancelled: Group,
    /// Data that has failed, and data of another context.
    failed: Data<[u32]>,
    foreign: Data<[u32]>,
}

type Doomed = (&'static str, fn(&Scene, &Data<[u32]>) -> Result<Task<()>>);

const DOOMED: &[Doomed] = &[
    ("cancelled on the host", |s, x| {
        Ok(s.cancelled.task(x.write()).run(|_| ()))
    }),
    ("cancelled on a place", |s, x| {
        Ok(s.cancelled.task(x.write()).on(&s.place).launch(&bump()))
    }),
    ("cancelled, of a part", |s, x| {
        Ok(s.cancelled.task(x.chunks(2)?[1].write()).run(|_| ()))
    }),
    ("cancelled loop", |s, x| {
        Ok(s.cancelled.task(x.write()).parallel_for(0..4, |_, _| ()))
    }),
    ("cancelled loop on a place", |s, x| {
        let task = s.cancelled.task(x.write()).on(&s.place);
        Ok(task.parallel_for(0..4, Spread::Blocked, &bump()))
    }),
    ("cancelled replay", |s, x| {
        let mut graph = s.ctx.graph_builder();
        s.ctx
            .task(x.write())
            .on(&s.place)
            .record(&mut graph, &bump());
        Ok(graph.build()?.replay_in(&s.cancelled))
    }),
    ("refused on the host", |s, x| {
        Ok(s.ctx.task((x.write(), s.foreign.read())).run(|_| ()))
    }),
    ("refused on a place", |s, x| {
        Ok(s.ctx.task(x.write()).on_any([]).launch(&bump()))
    }),
    ("refused loop", |s, x| {
        Ok(s.ctx.task(x.write()).parallel_for(0..9, |_, _| ()))
    }),
    ("refused loop on a place", |s, x| {
        let task = s.ctx.task(x.write()).on(&s.place);
        Ok(task.parallel_for(0..9, Spread::Blocked, &bump()))
    }),
    ("failed data on the host", |s, x| {
        Ok(s.ctx.task((s.failed.read(), x.write())).run(|_| ()))
    }),
    ("failed data on a place", |s, x| {
        Ok(s.ctx
            .task((s.failed.read(), x.write()))
            .on(&s.place)
            .launch(&bump()))
    }),
    ("failed data in a replay", |s, x| {
        let mut graph = s.ctx.graph_builder();
        s.ctx
            .task((s.failed.read(), x.write()))
            .record(&mut graph, |_| ());
        Ok(graph.build()?.replay())
    }),
    ("failed input", |s, x| {
        let input = s.ctx.task(()).try_run(|()| Err::<u32, _>("no input"));
        Ok(s.ctx.task((input, x.write())).on(&s.place).launch(&bump()))
    }),
    ("bad kernel", |s, x| {
        Ok(s.ctx
            .task(x.write())
            .on(&s.place)
            .launch(&Kernel::new("none")))
    }),
    ("too large", |s, x| {
        Ok(s.ctx
            .task(x.write())
            .on(&s.place)
            .scratch(1 << 20)
            .launch(&bump()))
    }),
];

fn scene() -> Result<Scene> {
    let ctx = Context::new()?;
    let scene = Scene {
        place: simulated(&ctx, "cpu:1", Simulation::new().memory(1024))?,
        cancelled: ctx.group(),
        failed: ctx.data(vec![0u32]),
        foreign: Context::new()?.data(vec![0u32]),
        ctx,
    };
    scene.cancelled.cancel();
    let spoil = scene.ctx.task(scene.failed.write());
    spoil
        .try_run(|_| Err::<(), _>("spoilt"))
        .wait()
        .unwrap_err();
    Ok(scene)
}

/// Each doomed task gets data of its own, which a kernel that fails at the gate writes or reads.
fn behind_a_kernel(writes: bool) -> Result<()> {
    let (scene, gate) = (scene()?, Gate::new());
    let (ctx, latch) = (&scene.ctx, gate.latch());
    let slow = Kernel::new("slow").rust(move |_| {
        latch.pass();
        Err("the real cause".into())
    });
    let (place, mut submitted) = (ctx.place("cpu:0")?, Vec::new());
    for (name, doomed) in DOOMED {
        let x = ctx.data(vec![0u32; 4]);
        match writes {
            true => ctx.task(x.write()).on(&place).launch(&slow),
            false => ctx.task(x.read()).on(&place).launch(&slow),
        };
        submitted.push((name, doomed(&scene, &x)?, x));
    }
    (0..3).for_each(|_| linger());
    let early = submitted.iter().filter(|(_, task, _)| task.is_finished());
    assert_eq!(early.map(|(name, ..)| **name).collect::<Vec<_>>(), [""; 0]);
    gate.open();
    for (name, task, x) in submitted {
        task.wait().expect_err(name);
        if writes {
            let cause = x.to_vec().expect_err(name).first_cause().clone();
            let found = (cause.kind(), cause.task_name());
            assert_eq!(found, (ErrorKind::Failed, Some("slow")), "{name}");
        }
    }
    Ok(())
}

#[test]
fn it_ends_after_the_writer_before_it_whose_failure_stays_the_first_cause() {
    watchdog(|| behind_a_kernel(true));
}

#[test]
fn it_ends_after_the_readers_before_it() {
    watchdog(|| behind_a_kernel(false));
}
