//! A stream waits for an event only if a dependency would be unordered without it.

use std::collections::{BTreeMap, BTreeSet};

use taskweft::device::{Operation, OperationKind};

use crate::support::*;

type Ids = BTreeSet<u64>;

/// For each task, the earlier ones that it conflicts with.
fn submit_random_graph(
    ctx: &Context,
    site: &Site,
    cells: &[Data<u64>],
    seed: u64,
) -> Vec<Vec<usize>> {
    let mut dice = Dice(seed);
    let mut uses: Vec<(Vec<usize>, usize)> = Vec::new();
    let mut conflicts = Vec::new();
    for task in 0..150 {
        let to = dice.below(cells.len());
        let from: Vec<_> = (0..dice.below(4))
            .map(|_| (to + 1 + dice.below(cells.len() - 1)) % cells.len())
            .collect();
        let reads = from.iter().map(|&cell| cells[cell].read()).collect();
        site.run(
            ctx.task((reads, vec![cells[to].write()]))
                .name(task.to_string()),
            |_, _| (),
        );
        let clashes = |(read, written): &(Vec<usize>, usize)| {
            *written == to || read.contains(&to) || from.contains(written)
        };
        conflicts.push(
            (0..task)
                .filter(|&earlier| clashes(&uses[earlier]))
                .collect(),
        );
        uses.push((from, to));
    }
    conflicts
}

/// Checks every launch against what its stream knew, and returns the number of waits.
fn check_waits(launches: &[Operation], conflicts: &[Vec<usize>]) -> usize {
    let number = |launch: &Operation| launch.task_name().unwrap().parse::<usize>().unwrap();
    let ids: BTreeMap<_, _> = launches
        .iter()
        .map(|op| (number(op), op.id().unwrap()))
        .collect();
    // Each operation, with all that is ordered before it.
    let mut behind: BTreeMap<u64, Ids> = BTreeMap::new();
    let mut streams: BTreeMap<usize, Ids> = BTreeMap::new();
    for launch in launches {
        let stream = streams.entry(launch.stream().unwrap()).or_default();
        let known_without = |dropped: Option<usize>| -> Ids {
            let waits = launch.waits().iter().enumerate();
            let kept = waits.filter(|(index, _)| Some(*index) != dropped);
            kept.flat_map(|(_, wait)| &behind[wait])
                .chain(&*stream)
                .copied()
                .collect()
        };
        let needed: Ids = conflicts[number(launch)]
            .iter()
            .map(|task| ids[task])
            .collect();
        for wait in 0..launch.waits().len() {
            assert!(
                !needed.is_subset(&known_without(Some(wait))),
                "needless: {launch:?}"
            );
        }
        *stream = known_without(None);
        assert!(needed.is_subset(stream), "unordered: {launch:?}");
        stream.insert(launch.id().unwrap());
        behind.insert(launch.id().unwrap(), stream.clone());
    }
    launches.iter().map(|launch| launch.waits().len()).sum()
}

/// Resident data, and a place that is traced and held.
fn held(ctx: &Context, streams: usize, cells: usize) -> Result<(Place, Vec<Data<u64>>)> {
    let place = ctx.place_builder("cpu:0").streams(streams).open()?;
    let cells: Vec<_> = (0..cells).map(|_| ctx.value(0u64)).collect();
    cells
        .iter()
        .try_for_each(|cell| cell.prefetch(&place).wait())?;
    place.start_trace(10_000);
    place.hold()?;
    Ok((place, cells))
}

#[test]
fn every_wait_is_needed_and_every_dependency_is_ordered() {
    watchdog(|| {
        for (seed, streams) in [(1, 2), (2, 3), (3, 4), (4, 8)] {
            let ctx = context(1)?;
            let (place, cells) = held(&ctx, streams, 24)?;
            let conflicts = submit_random_graph(&ctx, &Site(Some(place.clone())), &cells, seed);
            ctx.wait_all()?;
            let trace = place.take_trace();
            assert_eq!(trace.operations().len(), conflicts.len());
            assert!(check_waits(trace.operations(), &conflicts) > 0);
        }
        Ok(())
    });
}

#[test]
fn independent_chains_use_their_own_streams_and_never_wait() {
    watchdog(|| {
        let ctx = context(1)?;
        let (place, cells) = held(&ctx, 4, 4)?;
        for cell in cells.iter().cycle().take(80) {
            Site(Some(place.clone())).add(&ctx, cell.write(), 1);
        }
        ctx.wait_all()?;
        let trace = place.take_trace();
        let streams: BTreeSet<_> = trace.operations().iter().map(Operation::stream).collect();
        assert_eq!(streams.len(), 4);
        assert!(trace.operations().iter().all(|op| op.waits().is_empty()));
        Ok(())
    });
}

#[test]
fn nothing_waits_for_work_that_is_known_to_be_complete() {
    watchdog(|| {
        let ctx = context(1)?;
        let (place, cells) = held(&ctx, 4, 4)?;
        let site = Site(Some(place.clone()));
        for cell in &cells {
            site.add(&ctx, cell.write(), 1);
        }
        ctx.wait_all()?;
        place.start_trace(10);
        site.run(
            ctx.task((cells.iter().map(Data::read).collect(), vec![])),
            |_, _| (),
        )
        .wait()?;
        let trace = place.take_trace();
        let [join] = trace.operations() else {
            panic!("{trace:?}")
        };
        assert_eq!(
            (join.kind(), join.waits()),
            (OperationKind::Launch, &[][..])
        );
        Ok(())
    });
}

#[test]
fn a_chain_is_sent_while_its_first_kernel_still_runs() {
    watchdog(|| {
        let ctx = context(1)?;
        let (place, cells) = held(&ctx, 2, 1)?;
        place.release();
        let (site, gate) = (Site(Some(place.clone())), Gate::new());
        site.gated(ctx.task(writing(cells[0].write())), &gate);
        for _ in 0..20 {
            site.add(&ctx, cells[0].write(), 1);
        }
        assert_eq!(place.take_trace().operations().len(), 21);
        Ok(())
    });
}
