//! Seeded programs on several lanes, beside the model.

use std::time::Duration;

use taskweft::distributed::mpi::collective::{CommunicatorCollectives, SystemOperation};
use taskweft::distributed::mpi::topology::SimpleCommunicator;
use taskweft::distributed::{Distributed, Lane};
use taskweft::{Kernel, Place, Reduction, Result};

use crate::model::{Action, DATA, Effect, Model, Random, Sight, apply, len, owner, program};

const LANES: [&str; 3] = ["0", "1", "2"];

fn submit(
    lane: &Lane<'_>,
    (place, kernel): (&Place, &Kernel),
    inputs: Vec<&Distributed<[u64]>>,
    target: &Distributed<[u64]>,
    (effect, salt): (Effect, u64),
) -> Result<()> {
    let inputs: Vec<_> = inputs.into_iter().map(Distributed::read).collect();
    let access = match effect {
        Effect::Reduce { max, rank } => {
            let reduction = if max {
                Reduction::max()
            } else {
                Reduction::sum()
            };
            let task = lane.task((inputs, target.reduce(&reduction))).on_rank(rank);
            return task.run(move |(inputs, target)| apply(effect, salt, &inputs, target));
        }
        Effect::Overwrite => target.overwrite(),
        _ => target.write(),
    };
    let task = lane.task((inputs, access));
    match effect {
        Effect::Fail => task.try_run(|_| Err("planned")),
        Effect::OnPlace => task.launch(place, |task| task.arg(salt).prepare(kernel)),
        _ => task.run(move |(inputs, target)| apply(effect, salt, &inputs, target)),
    }
}

pub fn perform(lane: &Lane<'_>, place: &Place, actions: &[Action]) -> Result<Vec<Sight>> {
    let kernel = Kernel::new("apply").rust(|call| {
        let last = call.buffers() - 1;
        let inputs: Result<Vec<&[u64]>, _> = (0..last).map(|index| call.read(index)).collect();
        apply(
            Effect::OnPlace,
            call.scalar(0)?,
            &inputs?,
            call.write(last)?,
        );
        Ok(())
    });
    let data = (0..DATA).map(|index| lane.data(owner(index, lane.ranks()), len(index)));
    let data: Vec<Distributed<[u64]>> = data.collect::<Result<_>>()?;
    let (mut sights, mut jitter) = (Vec::new(), Random(lane.rank() as u64));
    for action in actions {
        // The lanes interleave differently on each rank.
        if jitter.below(40) == 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
        match *action {
            Action::Task(ref inputs, target, effect, salt) => {
                let inputs = inputs.iter().map(|input| &data[*input]).collect();
                submit(
                    lane,
                    (place, &kernel),
                    inputs,
                    &data[target],
                    (effect, salt),
                )?;
            }
            Action::Release(index) => lane.release_copies(&data[index])?,
            Action::Gather(index) => {
                let cells = lane.gather_all([&data[index]]).ok();
                sights.push(Sight::Gathered(cells.map(|cells| cells.concat())));
            }
            Action::Wait => sights.push(Sight::Waited {
                failed: lane.wait().is_err(),
            }),
        }
    }
    Ok(sights)
}

pub fn programs_match_a_sequential_run_and_send_the_least() -> Result<()> {
    let context = crate::context()?;
    let (place, mut cluster) = (context.place("cpu:0")?, crate::join(&context)?);
    let (ranks, mut least, mut failures) = (cluster.ranks(), 0, 0);
    cluster.set_max_pending_tasks(LANES[0], 1)?;
    cluster.set_max_pending_tasks(LANES[1], 1 + 5 * cluster.rank())?;
    for round in 0..4 {
        let seed = |lane: &str| 10 * round + lane.parse::<u64>().unwrap();
        let actions = |lane: &str| program(seed(lane), ranks);
        let run = |lane: &Lane<'_>| perform(lane, &place, &actions(lane.name()));
        for (lane, sights) in LANES.into_iter().zip(cluster.run_lanes(&LANES, run)?) {
            let (model, sights) = (Model::of(&actions(lane), ranks), sights?);
            let differs = sights.iter().zip(&model.sights).position(|(a, b)| a != b);
            assert_eq!(differs, None, "seed {}", seed(lane));
            least += model.bytes_sent;
            failures += sights
                .iter()
                .filter(|s| **s == Sight::Gathered(None))
                .count();
        }
    }
    assert!(failures > 0, "no program saw a failure");
    let (ours, mut sent) = (cluster.usage().bytes_sent, 0u64);
    cluster.close()?;
    SimpleCommunicator::world().all_reduce_into(&ours, &mut sent, SystemOperation::sum());
    assert_eq!(sent, least);
    context.close()
}
