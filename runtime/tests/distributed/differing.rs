//! The last rank strays from the others' program.

use taskweft::distributed::Cluster;
use taskweft::{Context, ErrorKind, Result};

use crate::model::{Action, Effect, program};
use crate::random::perform;

#[derive(Clone, Copy, Debug)]
enum Stray {
    OmitsATask,
    AddsATask,
    ReadsOtherData,
    StopsEarly,
    SubmitsNothing,
    RunsAnotherLane,
    RunsNoLane,
}

fn run(context: &Context, cluster: &mut Cluster, stray: Stray) -> Result<()> {
    let strays = cluster.rank() + 1 == cluster.ranks();
    let (mut name, mut actions) = ("main", program(stray as u64, cluster.ranks()));
    let task = |input| Action::Task(vec![input], 3, Effect::Write, 0);
    actions[60] = task(4);
    match stray {
        _ if !strays => {}
        Stray::OmitsATask => drop(actions.remove(60)),
        Stray::AddsATask => actions.insert(60, task(4)),
        Stray::ReadsOtherData => actions[60] = task(9),
        Stray::StopsEarly => actions.truncate(60),
        Stray::SubmitsNothing => return cluster.run(name, |_| Ok(())),
        Stray::RunsAnotherLane => name = "other",
        Stray::RunsNoLane => return Ok(()),
    }
    let place = context.place("cpu:0")?;
    cluster.set_max_pending_tasks(name, 4)?;
    cluster.run(name, |lane| perform(lane, &place, &actions).map(drop))
}

pub fn every_rank_is_told() -> Result<()> {
    use Stray::*;
    let context = crate::context()?;
    for stray in [
        OmitsATask,
        AddsATask,
        ReadsOtherData,
        StopsEarly,
        SubmitsNothing,
        RunsAnotherLane,
        RunsNoLane,
    ] {
        let mut cluster = crate::join(&context)?;
        let ran = run(&context, &mut cluster, stray);
        let absent = matches!(stray, RunsNoLane) && cluster.rank() + 1 == cluster.ranks();
        assert_eq!(ran.is_ok(), absent, "{stray:?}");
        for error in ran.err().into_iter().chain([cluster.close().unwrap_err()]) {
            assert_eq!(error.kind(), ErrorKind::Invalid, "{stray:?}: {error}");
            assert!(
                error.to_string().contains("programs differ"),
                "{stray:?}: {error}"
            );
        }
    }
    context.close()
}

pub fn a_rank_that_cannot_go_on_says_why() -> Result<()> {
    for cause in ["gave up", "the context is closed"] {
        let context = crate::context()?;
        let mut cluster = crate::join(&context)?;
        let outcome = cluster.run("main", |lane| {
            let data = lane.data::<u8>(1, 1 << 16)?;
            match (lane.rank(), cause) {
                (1, "gave up") => std::panic::resume_unwind(Box::new(cause)),
                (1, _) => context.close()?,
                _ => {}
            }
            lane.gather_all([&data])
        });
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        let error = cluster.close().unwrap_err().to_string();
        assert_eq!(error, format!("rank 1 cannot go on: {cause}"));
    }
    Ok(())
}
