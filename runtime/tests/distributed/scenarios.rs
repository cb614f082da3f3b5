//! Promises that a random program does not show.

use std::hint::black_box;
use std::sync::mpsc;
use std::time::Duration;

use taskweft::device::Simulation;
use taskweft::distributed::mpi::topology::{Color, Communicator, SimpleCommunicator};
use taskweft::distributed::{BlockCyclic, Cluster};
use taskweft::{Context, ErrorKind, Kernel, Reduction, Result};

pub fn a_failure_reaches_the_ranks_that_need_its_result() -> Result<()> {
    let mut cluster = crate::join(&crate::context()?)?;
    cluster.run("main", |lane| {
        let last = lane.ranks() - 1;
        let (source, relay) = (lane.data::<u8>(last, 9000)?, lane.data::<u8>(0, 1)?);
        let apart = lane.data::<u8>(last, 1)?;
        lane.task(source.write())
            .name("parse")
            .try_run(|_| Err("bad digit"))?;
        lane.task((source.read(), relay.write()))
            .run(|_| unreachable!())?;
        lane.task(apart.write()).run(|apart| apart[0] = 5)?;

        let error = lane.gather_all([&relay]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Skipped);
        assert_eq!(error.first_cause().kind(), ErrorKind::Failed);
        let text = error.to_string();
        assert!(
            text.contains("\"parse\"") && text.contains("bad digit"),
            "{text}"
        );
        assert!(
            last == 0 || text.contains(&format!("on rank {last}, ")),
            "{text}"
        );
        assert_eq!(lane.gather_all([&apart])?, [[5]]);

        assert!(lane.wait().unwrap_err().to_string().contains("bad digit"));
        lane.task(relay.overwrite()).run(|relay| relay[0] = 1)?;
        assert_eq!(lane.gather_all([&relay])?, [[1]]);
        Ok(())
    })?;
    cluster.close()
}

pub fn misuse_is_refused_and_the_lane_goes_on() -> Result<()> {
    let context = crate::context()?;
    assert!(
        Cluster::init(&context)
            .unwrap_err()
            .to_string()
            .contains("only once")
    );
    let mut cluster = crate::join(&context)?;
    assert!(cluster.set_max_pending_tasks("main", 0).is_err());
    assert!(cluster.run_lanes(&["a", "a"], |_| Ok(())).is_err());
    let kept = cluster.run("main", |lane| lane.data::<u8>(0, 1))?;
    let foreign = cluster.run("other", |lane| lane.data::<u8>(0, 1))?;
    cluster.run("main", |lane| {
        let far = lane.data::<u8>(lane.ranks() - 1, 1)?;
        let says = |outcome: Result<()>, text| outcome.unwrap_err().to_string().contains(text);
        assert!(says(lane.data::<u8>(lane.ranks(), 1).map(drop), "no rank"));
        let vast = lane.matrix::<u8>(0, usize::MAX, 2);
        assert!(says(vast.map(drop), "too large"));
        assert!(says(lane.task(foreign.read()).run(|_| ()), "another lane"));
        assert!(says(
            lane.task((kept.read(), kept.write())).run(|_| ()),
            "twice"
        ));
        let split = lane.task([kept.write(), far.write()]).run(|_| ());
        assert!(lane.ranks() == 1 || says(split, "owns"));
        assert_eq!(lane.gather_all([&kept, &far])?, [[0], [0]]);
        Ok(())
    })?;
    cluster.close()
}

pub fn large_contents_arrive_whole_and_copies_are_freed() -> Result<()> {
    // More than one piece of a transfer.
    const SIDE: usize = 1500;
    const BYTES: u64 = (SIDE * SIDE * 8) as u64;
    let mut cluster = crate::join(&crate::context()?)?;
    cluster.run("main", |lane| {
        let last = lane.ranks() - 1;
        let matrix = lane.matrix::<u64>(last, SIDE, SIDE)?;
        let held_on = |ranks: &[usize]| {
            if ranks.contains(&lane.rank()) {
                BYTES
            } else {
                0
            }
        };
        assert_eq!(lane.usage().bytes_held, held_on(&[last]));
        lane.task(matrix.write()).run(|matrix| {
            (1..)
                .zip(matrix.iter_rows_mut())
                .for_each(|(n, row)| row[SIDE - 1] = n);
        })?;
        for release in [false, true] {
            lane.task(matrix.read()).on_rank(0).run(|matrix| {
                assert!(
                    (1..)
                        .zip(matrix.iter_rows())
                        .all(|(n, row)| row[SIDE - 1] == n)
                );
            })?;
            lane.wait()?;
            assert_eq!(lane.usage().bytes_held, held_on(&[0, last]));
            match release {
                true => lane.release_copies(&matrix)?,
                false => lane.task(matrix.write()).run(|_| ())?,
            }
            lane.wait()?;
            assert_eq!(lane.usage().bytes_held, held_on(&[last]));
        }
        Ok(())
    })?;
    cluster.close()
}

/// Rank 0's only worker must run a later task before what it is to receive can exist.
pub fn a_receive_holds_no_worker() -> Result<()> {
    let mut cluster = crate::join(&Context::builder().workers(1).build()?)?;
    cluster.run("main", |lane| {
        let last = lane.ranks() - 1;
        let (slow, signal) = (lane.data::<u8>(last, 9000)?, lane.data::<u8>(0, 1)?);
        let (open, gate) = mpsc::channel();
        if last > 0 {
            lane.task(slow.write()).try_run(move |_| gate.recv())?;
        }
        lane.task(slow.read()).on_rank(0).run(|_| ())?;
        lane.task(signal.write()).run(|signal| signal[0] = 1)?;
        assert_eq!(lane.gather_all([&signal])?, [[1]]);
        let _ = open.send(());
        Ok(())
    })?;
    cluster.close()
}

pub fn halves_of_the_world_work_apart() -> Result<()> {
    let world = SimpleCommunicator::world();
    let parity = world.rank() % 2;
    let half = world.split_by_color(Color::with_value(parity)).unwrap();
    let mut cluster = Cluster::on_communicator(&crate::context()?, &half)?;
    assert_eq!(cluster.ranks(), half.size() as usize);
    let product = Reduction::new(|| 1u64, |total, part| *total *= part);
    let factors = 5 + parity as usize;
    let gathered = cluster.run("main", |lane| {
        let (layout, total) = (BlockCyclic::squarest(lane.ranks())?, lane.data(0, 1)?);
        lane.task(total.write()).run(|total| total[0] = 1)?;
        for n in 1..=factors {
            let task = lane
                .task(total.reduce(&product))
                .on_rank(layout.owner(n, 0));
            task.run(move |total| total[0] *= n as u64)?;
        }
        lane.gather(0, [&total])
    })?;
    let expected = vec![vec![[120, 720][parity as usize]]];
    assert_eq!(gathered, (half.rank() == 0).then_some(expected));
    cluster.close()
}

pub fn an_ordered_sum_goes_by_rank() -> Result<()> {
    let term = |n: usize| (-1.3f64).powi((n * 7 % 101) as i32);
    let mut cluster = crate::join(&crate::context()?)?;
    let (sum, ranks) = (Reduction::sum().ordered(), cluster.ranks());
    let gathered = cluster.run("main", |lane| {
        let total = lane.data::<f64>(0, 1)?;
        for n in 0..200 {
            let task = lane.task(total.reduce(&sum)).on_rank(n % ranks);
            task.run(move |total| total[0] += term(n))?;
        }
        lane.gather_all([&total])
    })?;
    let of_rank = |rank| (rank..200).step_by(ranks).map(term).sum::<f64>();
    assert_eq!(gathered, [[(0..ranks).map(of_rank).sum::<f64>()]]);
    cluster.close()
}

/// Takes at least 4 KiB of stack a level.
#[inline(never)]
fn descend(levels: u32) -> u32 {
    let mut frame = [1u8; 4096];
    black_box(&mut frame);
    match levels {
        0 => 0,
        _ => descend(levels - 1) + u32::from(black_box(&frame)[7]),
    }
}

/// A launch that waits for a receive is sent by the progress thread, which so calls the fault hook.
pub fn lanes_and_the_progress_thread_have_the_contexts_stack() -> Result<()> {
    let context = Context::builder().stack_size(64 << 20).build()?;
    let deep = Simulation::new().faults(|_| {
        if std::thread::current().name() == Some("weft-mpi") {
            assert_eq!(descend(1000), 1000);
        }
        None
    });
    let place = context.place_builder("cpu:0").simulate(deep).open()?;
    let nothing = Kernel::new("nothing").rust(|_| Ok(()));
    let mut cluster = crate::join(&context)?;
    let depths = cluster.run_lanes(&["deep"], |lane| {
        let (x, y) = (
            lane.data::<u8>(0, 1)?,
            lane.data::<u8>(lane.ranks() - 1, 1)?,
        );
        // The delay lets the launch be submitted before its input arrives.
        lane.task(x.write())
            .run(|_| std::thread::sleep(Duration::from_millis(50)))?;
        lane.task((x.read(), y.write()))
            .launch(&place, |task| task.prepare(&nothing))?;
        Ok(descend(1000))
    })?;
    assert_eq!(depths.into_iter().collect::<Result<Vec<_>>>()?, [1000]);
    cluster.close()
}
