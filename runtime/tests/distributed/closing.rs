//! A cluster that is closed in the wrong place, or too late.

use taskweft::distributed::mpi::environment::{self, Universe};
use taskweft::distributed::mpi::topology::SimpleCommunicator;
use taskweft::distributed::mpi::traits::{Communicator, CommunicatorCollectives};
use taskweft::distributed::{Cluster, Lane};
use taskweft::{ErrorKind, Result};

fn exchange(lane: &Lane<'_>) -> Result<()> {
    lane.gather_all([&lane.data::<u8>(0, 1 << 16)?]).map(drop)
}

/// The other ranks close only after rank 0's task has ended, so it must not wait for them.
pub fn a_task_cannot_wait_for_a_close() -> Result<()> {
    for by_drop in [false, true] {
        let (context, world) = (crate::context()?, SimpleCommunicator::world());
        let mut cluster = crate::join(&context)?;
        cluster.run("main", exchange)?;
        if cluster.rank() > 0 {
            world.barrier();
            cluster.close()?;
            continue;
        }
        let task = (context.task(())).run(move |()| (!by_drop).then(|| cluster.close()));
        if let Some(outcome) = task.wait()? {
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::WaitInTask);
        }
        assert!(world.size() == 1 || context.pending_tasks() > 0);
        world.barrier();
        context.close()?;
    }
    Ok(())
}

/// The context's end covers the finalising, so that the process cannot exit before it.
pub fn a_cluster_that_a_task_closed_still_finalises() -> Result<()> {
    let context = crate::context()?;
    let cluster = Cluster::init(&context)?;
    let outcome = context.task(()).run(|()| cluster.close()).wait()?;
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::WaitInTask);
    context.close()?;
    assert!(environment::is_finalized());
    Ok(())
}

/// The last rank finalises with two clusters open, while the others go on to use them.
pub fn finalising_first_is_an_error_on_every_rank(universe: Universe) -> Result<()> {
    let context = crate::context()?;
    let (unused, mut used) = (crate::join(&context)?, crate::join(&context)?);
    used.run("main", exchange)?;
    let last = used.ranks() - 1;
    universe.world().barrier();
    let _universe = (used.rank() < last).then_some(universe);
    for outcome in [used.run("main", exchange), used.close(), unused.close()] {
        let error = outcome.unwrap_err();
        let expected = format!("rank {last} finalised MPI before it closed the cluster");
        assert_eq!(
            (error.kind(), error.to_string()),
            (ErrorKind::Invalid, expected)
        );
    }
    context.close()
}
