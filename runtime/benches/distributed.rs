//! What a distributed task and a transfer cost. Run it under `mpiexec -n 2`.

use std::time::Instant;

use taskweft::distributed::{Cluster, Lane};
use taskweft::{Context, Result};

/// Few enough that a rank with nothing to run never waits for the other.
const TASKS: u32 = 10_000;
const HOPS: u32 = 1000;

/// Prints the time per repetition, on rank 0.
fn show(lane: &Lane<'_>, what: &str, start: Instant, count: u32) {
    if lane.rank() == 0 {
        println!("{what:<44}{:>10.2?}", start.elapsed() / count);
    }
}

fn tasks(lane: &Lane<'_>, owner: usize, what: &str) -> Result<()> {
    let make = || lane.data::<u64>(owner, 1);
    let (a, b, sum) = (make()?, make()?, make()?);
    lane.wait()?;
    let start = Instant::now();
    for _ in 0..TASKS {
        let task = lane.task((a.read(), b.read(), sum.write()));
        task.run(|(a, b, sum)| sum[0] += a[0] + b[0])?;
    }
    show(lane, what, start, TASKS);
    lane.wait()
}

/// Each task reads what another rank's task wrote just before. `chains` such chains run side by side.
fn hops(lane: &Lane<'_>, bytes: usize, chains: u32) -> Result<()> {
    let pair = |_| Ok([lane.data::<u8>(0, bytes)?, lane.data::<u8>(1, bytes)?]);
    let pairs: Vec<_> = (0..chains).map(pair).collect::<Result<_>>()?;
    lane.wait()?;
    let start = Instant::now();
    for hop in 0..HOPS as usize {
        for pair in &pairs {
            let task = lane.task((pair[hop % 2].read(), pair[1 - hop % 2].write()));
            task.run(|(from, to)| to[0] = from[0].wrapping_add(1))?;
        }
    }
    lane.wait()?;
    let what = format!("a transfer of {bytes} bytes, {chains} at a time");
    show(lane, &what, start, HOPS * chains);
    Ok(())
}

fn main() -> Result<()> {
    let mut cluster = Cluster::init(&Context::builder().workers(1).build()?)?;
    cluster.run("costs", |lane| {
        tasks(lane, 1, "a task that another rank runs")?;
        tasks(lane, 0, "a task that this rank runs")?;
        hops(lane, 8, 1)?;
        hops(lane, 8, 64)?;
        hops(lane, 512 << 10, 1)?;
        hops(lane, 512 << 10, 8)
    })?;
    cluster.close()
}
