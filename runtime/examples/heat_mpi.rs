//! Heat in a plate whose bands lie on several processes, which exchange one row each step:
//! `cargo build --features mpi --example heat_mpi`, then `mpiexec -n 4 target/debug/examples/heat_mpi`.

use taskweft::distributed::{Cluster, Distributed, Lane};
use taskweft::{Context, Reduction, Result};

const BANDS: usize = 8;
/// The size of one band.
const ROWS: usize = 6;
const COLS: usize = 64;
const STEPS: usize = 100;

/// One step, between the rows `above` and `below`. The sides are at zero.
fn diffuse(above: &[f32], old: &[f32], below: &[f32], next: &mut [f32]) {
    let padded = [above, old, below].concat();
    for (at, next) in (COLS..).zip(next) {
        let left = if at % COLS > 0 { padded[at - 1] } else { 0.0 };
        let right = if (at + 1) % COLS > 0 {
            padded[at + 1]
        } else {
            0.0
        };
        *next = 0.2 * (padded[at] + padded[at - COLS] + padded[at + COLS] + left + right);
    }
}

/// A band at one moment, with copies of its outer rows for its neighbours to read.
struct Band {
    cells: Distributed<[f32]>,
    top: Distributed<[f32]>,
    bottom: Distributed<[f32]>,
}

fn bands(lane: &Lane<'_>) -> Result<Vec<Band>> {
    let band = |index: usize| {
        let owner = index * lane.ranks() / BANDS;
        Ok(Band {
            cells: lane.data(owner, ROWS * COLS)?,
            top: lane.data(owner, COLS)?,
            bottom: lane.data(owner, COLS)?,
        })
    };
    (0..BANDS).map(band).collect()
}

/// Gives rank 0 the plate, and every rank its highest temperature.
fn simulate(lane: &Lane<'_>, spot: usize) -> Result<(Option<Vec<f32>>, f32)> {
    let (mut old, mut new) = (bands(lane)?, bands(lane)?);
    let cold = lane.data::<f32>(0, COLS)?;
    let heated = old[spot / (ROWS * COLS)].cells.write();
    (lane.task(heated)).run(move |cells| cells[spot % (ROWS * COLS)] = 1000.0)?;
    for _ in 0..STEPS {
        for (index, band) in new.iter().enumerate() {
            // Reading the neighbours' rows is the whole halo exchange.
            let above = index.checked_sub(1).map_or(&cold, |up| &old[up].bottom);
            let below = old.get(index + 1).map_or(&cold, |down| &down.top);
            let inputs = [above, &old[index].cells, below].map(Distributed::read);
            let outputs = [&band.top, &band.cells, &band.bottom].map(Distributed::overwrite);
            let task = lane.task((inputs, outputs));
            task.run(|([above, old, below], [top, next, bottom])| {
                diffuse(above, old, below, next);
                top.copy_from_slice(&next[..COLS]);
                bottom.copy_from_slice(&next[(ROWS - 1) * COLS..]);
            })?;
        }
        std::mem::swap(&mut old, &mut new);
    }
    let hottest = lane.data::<f32>(0, 1)?;
    for band in &old {
        let task = lane.task((band.cells.read(), hottest.reduce(&Reduction::max())));
        task.run(|(cells, hottest)| hottest[0] = cells.iter().copied().fold(hottest[0], f32::max))?;
    }
    let plate = lane.gather(0, old.iter().map(|band| &band.cells))?;
    Ok((
        plate.map(|bands| bands.concat()),
        lane.gather_all([&hottest])?[0][0],
    ))
}

fn main() -> Result<()> {
    let mut cluster = Cluster::init(&Context::new()?)?;
    let spot = (BANDS / 2 * ROWS - 3) * COLS + COLS / 3;
    if let (Some(result), hottest) = cluster.run("heat", |lane| simulate(lane, spot))? {
        // The same plate in one piece, in this process alone.
        let mut plate = vec![0.0f32; BANDS * ROWS * COLS];
        plate[spot] = 1000.0;
        for _ in 0..STEPS {
            diffuse(&[0.0; COLS], &plate.clone(), &[0.0; COLS], &mut plate);
        }
        assert!(result == plate, "the plates differ");
        assert_eq!(hottest, plate.into_iter().fold(0.0, f32::max));
        println!("after {STEPS} steps the hottest cell is at {hottest}");
    }
    cluster.close()
}
