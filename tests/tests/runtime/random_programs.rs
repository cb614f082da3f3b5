//! Random programs over the whole programming model give the results of a sequential run.
//!
//! `TASKWEFT_SEEDS=FIRST..END` runs other seeds.

use std::time::Duration;

use taskweft::device::Simulation;
use taskweft::{Frozen, Matrix, Reduction, Spread};

use crate::support::*;

const LEN: usize = 12;
const SLICES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Write,
    Overwrite,
    Commute,
    Reduce,
}

/// What a task computes. Commuters and reducers add, so their order does not show.
#[derive(Clone, Copy, Debug)]
struct Formula {
    mode: Mode,
    salt: u64,
    panics: bool,
}

impl Formula {
    fn element(self, from: &[u64], index: usize, old: u64) -> u64 {
        assert!(!self.panics, "planted");
        let new = from.iter().copied().fold(self.salt + index as u64, mix);
        match self.mode {
            Mode::Write => mix(old, new),
            Mode::Overwrite => new,
            Mode::Commute | Mode::Reduce => old.wrapping_add(new),
        }
    }

    fn apply<'a>(self, from: &[u64], to: impl IntoIterator<Item = &'a mut u64>, first: usize) {
        for (to, index) in to.into_iter().zip(first..) {
            *to = self.element(from, index, *to);
        }
    }

    /// Its scalar, if it has one, is the index of its first element.
    fn kernel(self) -> Kernel {
        Kernel::new("formula").rust(move |call| {
            let first = call.scalar::<u64>(0).unwrap_or(0) as usize;
            self.apply(call.read(0)?, call.write::<u64>(1)?, first);
            Ok(())
        })
    }
}

/// A whole or a part, and where its elements lie in the model.
struct View<T: ?Sized> {
    data: Data<T>,
    cells: Vec<usize>,
}

impl<T: ?Sized> View<T> {
    fn new(data: Data<T>, cells: impl Iterator<Item = usize>) -> Self {
        Self {
            data,
            cells: cells.collect(),
        }
    }

    fn exclusive(&self, mode: Mode) -> taskweft::access::Write<T> {
        match mode {
            Mode::Overwrite => self.data.overwrite(),
            Mode::Commute => self.data.commute(),
            _ => self.data.write(),
        }
    }
}

/// Every element as a sequential run leaves it, or `None` if it is failed or unwritten.
struct Model(Vec<Option<u64>>);

impl Model {
    fn read(&self, cells: &[usize]) -> Option<Vec<u64>> {
        cells.iter().map(|&cell| self.0[cell]).collect()
    }

    fn run(&mut self, formula: Formula, from: Option<Vec<u64>>, to: &[usize]) {
        let old = match formula.mode {
            Mode::Overwrite => Some(vec![0; to.len()]),
            _ => self.read(to),
        };
        let inputs = from.zip(old).filter(|_| !formula.panics);
        for (index, &cell) in to.iter().enumerate() {
            self.0[cell] = inputs
                .as_ref()
                .map(|(from, old)| formula.element(from, index, old[index]));
        }
    }
}

struct World {
    ctx: Context,
    places: [Place; 3],
    weights: Frozen<[u64]>,
    /// For each slice: the whole, and the parts of two splits.
    slices: Vec<Vec<View<[u64]>>>,
    /// A matrix, and the tiles of two tilings.
    tiles: Vec<View<Matrix<u64>>>,
}

/// One task between two slices.
#[derive(Clone, Copy)]
struct Step<'a> {
    from: &'a View<[u64]>,
    to: &'a View<[u64]>,
    formula: Formula,
}

/// Gives `$finish` a builder for the step, whichever type its mode makes that.
macro_rules! describe {
    ($owner:expr, $step:expr, |$task:ident| $finish:expr) => {{
        let Step { from, to, formula } = $step;
        if formula.mode == Mode::Reduce {
            let $task = $owner.task((from.data.read(), to.data.reduce(&Reduction::sum())));
            $finish;
        } else {
            let $task = $owner.task((from.data.read(), to.exclusive(formula.mode)));
            $finish;
        }
    }};
}

impl World {
    fn new(ctx: &Context, places: &[Place; 3]) -> Result<(Self, Model)> {
        let mut model = Model((0..(SLICES + 1) * LEN).map(|n| Some(n as u64)).collect());
        let initial = |whole: usize| (whole * LEN..(whole + 1) * LEN).map(|n| n as u64).collect();
        model.0[..LEN].fill(None);
        let mut slices = Vec::new();
        for whole in 0..SLICES {
            let data = match whole {
                0 => ctx.data_from_shape(&[LEN])?,
                _ => ctx.data(initial(whole)),
            };
            let mut views = vec![View::new(data.clone(), whole * LEN..(whole + 1) * LEN)];
            for size in [4, 7] {
                for (part, first) in data
                    .chunks(size)?
                    .into_iter()
                    .zip((whole * LEN..).step_by(size))
                {
                    views.push(View::new(part.clone(), first..first + part.len()));
                }
            }
            slices.push(views);
        }
        let matrix = ctx.matrix(3, 4, initial(SLICES))?;
        let mut tiles = vec![View::new(matrix.clone(), SLICES * LEN..(SLICES + 1) * LEN)];
        for (rows, cols) in [(2, 2), (3, 3)] {
            for (band, top) in matrix
                .tiles(rows, cols)?
                .into_iter()
                .zip((0..).step_by(rows))
            {
                for (tile, left) in band.into_iter().zip((0..).step_by(cols)) {
                    let (height, width) = (tile.shape()[0], tile.shape()[1]);
                    let cell = |n| SLICES * LEN + (top + n / width) * 4 + left + n % width;
                    tiles.push(View::new(tile, (0..height * width).map(cell)));
                }
            }
        }
        let weights = ctx.data(vec![3, 1, 4]).freeze()?;
        Ok((
            Self {
                ctx: ctx.clone(),
                places: places.clone(),
                weights,
                slices,
                tiles,
            },
            model,
        ))
    }

    fn draw(&self, dice: &mut Dice) -> Step<'_> {
        let from = dice.below(SLICES);
        let to = (from + 1 + dice.below(SLICES - 1)) % SLICES;
        let [from, to] = [from, to].map(|whole| &self.slices[whole][dice.below(6)]);
        let mode = [Mode::Write, Mode::Overwrite, Mode::Commute, Mode::Reduce][dice.below(4)];
        let formula = Formula {
            mode,
            salt: dice.below(1000) as u64,
            panics: dice.below(100) == 0,
        };
        Step { from, to, formula }
    }

    /// Submits one random statement, and runs it on the model.
    fn act(&self, dice: &mut Dice, model: &mut Model) -> Result<()> {
        let (ctx, mut step) = (&self.ctx, self.draw(dice));
        let (place, choice) = (&self.places[dice.below(3)], dice.below(24));
        let exclusive = [Mode::Write, Mode::Overwrite, Mode::Commute][dice.below(3)];
        let mut input = model.read(&step.from.cells);
        match choice {
            0..=2 => step.formula.mode = exclusive,
            3 => step.formula.mode = Mode::Write,
            4 => (step.formula.mode, step.to) = (Mode::Overwrite, self.whole_of(step.to)),
            5..=9 => (step.formula.mode, input) = (Mode::Overwrite, Some(self.weights.to_vec())),
            _ => {}
        }
        let Step { from, to, formula } = step;
        let body = move |(from, to): (&[u64], &mut [u64])| formula.apply(from, to, 0);
        match choice {
            0 => {
                let copy = ctx.task(from.data.read()).run(<[u64]>::to_vec);
                let copy = ctx.flatten(ctx.task(()).run(|()| copy));
                ctx.task((copy, to.exclusive(exclusive)))
                    .run(move |(from, to)| body((&from, to)));
            }
            1 => {
                let (group, intact) = (ctx.group(), dice.below(4) > 0);
                group.cancel();
                let access = to.exclusive(exclusive);
                let task = group.task((
                    from.data.read(),
                    if intact {
                        access.intact_if_skipped()
                    } else {
                        access
                    },
                ));
                match dice.below(2) {
                    0 => task.run(body),
                    _ => task.on(place).launch(&formula.kernel()),
                };
                if intact {
                    return Ok(());
                }
                input = None;
            }
            2 => {
                let tile = &self.tiles[dice.below(self.tiles.len())];
                let task = ctx.task((from.data.read(), tile.exclusive(exclusive)));
                match dice.below(2) {
                    0 => task.run(move |(from, tile)| {
                        formula.apply(from, tile.iter_rows_mut().flatten(), 0)
                    }),
                    _ => task.on(place).launch(&formula.kernel()),
                };
                model.run(formula, input, &tile.cells);
                return Ok(());
            }
            3 => {
                let task = ctx.task((from.data.read(), to.data.write()));
                task.parallel_for(0..to.cells.len(), move |i, (from, to)| {
                    *to = formula.element(from, i, *to)
                });
            }
            4 => {
                let task = ctx
                    .task((from.data.read(), to.data.overwrite()))
                    .on_any(&self.places);
                task.parallel_for(0..LEN, Spread::Blocked, &formula.kernel());
            }
            5..=7 => drop(
                ctx.task((self.weights.read(), to.data.overwrite()))
                    .run(body),
            ),
            8 | 9 => drop(
                ctx.task((self.weights.read(), to.data.overwrite()))
                    .on(place)
                    .launch(&formula.kernel()),
            ),
            10 => return self.replay(dice, model),
            11 => {
                drop(from.data.prefetch(place));
                return Ok(());
            }
            12 => {
                drop(ctx.scope(|scope| describe!(scope, step, |task| task.run(|refs| body(refs)))))
            }
            13 => {
                let group = ctx.group();
                describe!(group, step, |task| task.on(place).launch(&formula.kernel()));
                group.detach();
            }
            14 => describe!(ctx, step, |task| drop(block_on(
                task.prepare(body).submit_async()
            ))),
            15 => describe!(ctx, step, |task| task
                .priority(dice.below(5) as i32 - 2)
                .memory(60)
                .run(body)),
            16 => describe!(ctx, step, |task| task
                .on_any(&self.places)
                .launch(&formula.kernel())),
            17..=20 => describe!(ctx, step, |task| task.on(place).launch(&formula.kernel())),
            _ => describe!(ctx, step, |task| task.run(body)),
        }
        model.run(formula, input, &to.cells);
        Ok(())
    }

    fn whole_of(&self, view: &View<[u64]>) -> &View<[u64]> {
        &self.slices[view.cells[0] / LEN][0]
    }

    fn replay(&self, dice: &mut Dice, model: &mut Model) -> Result<()> {
        let steps: Vec<_> = (0..=dice.below(4)).map(|_| self.draw(dice)).collect();
        let mut graph = self.ctx.graph_builder();
        for &step in &steps {
            let formula = step.formula;
            match self.places.get(dice.below(5)) {
                Some(place) => describe!(self.ctx, step, |task| task
                    .on(place)
                    .record(&mut graph, &formula.kernel())),
                None => describe!(self.ctx, step, |task| task
                    .record(&mut graph, move |(from, to)| formula.apply(from, to, 0))),
            }
        }
        let graph = graph.build()?;
        for _ in 0..=dice.below(2) {
            graph.replay();
            for step in &steps {
                model.run(step.formula, model.read(&step.from.cells), &step.to.cells);
            }
        }
        Ok(())
    }
}

/// Returns how many of the copies that it compared held good contents.
fn run_program(ctx: &Context, places: &[Place; 3], seed: u64) -> Result<usize> {
    let (world, mut model) = World::new(ctx, places)?;
    let (mut dice, mut copies) = (Dice(seed), Vec::new());
    for statement in 0..100 {
        world.act(&mut dice, &mut model)?;
        // Copies bring data home, so most statements go without.
        if dice.below(4) == 0 {
            let (view, tile) = (
                world.draw(&mut dice).to,
                &world.tiles[dice.below(world.tiles.len())],
            );
            copies.push((statement, view.data.to_vec_async(), model.read(&view.cells)));
            copies.push((statement, tile.data.to_vec_async(), model.read(&tile.cells)));
        }
    }
    for view in world.slices.iter().flatten() {
        copies.push((100, view.data.to_vec_async(), model.read(&view.cells)));
    }
    let mut good = 0;
    for (statement, copy, expected) in copies {
        let copy = copy.wait();
        assert_eq!(
            copy.as_ref().ok(),
            expected.as_ref(),
            "seed {seed}, statement {statement}: {copy:?}"
        );
        good += usize::from(copy.is_ok());
    }
    Ok(good)
}

#[test]
fn random_programs_of_three_threads_equal_their_sequential_runs() {
    watchdog(|| {
        let range = std::env::var("TASKWEFT_SEEDS").unwrap_or_else(|_| "0..60".into());
        let (first, end) = range.split_once("..").expect("FIRST..END");
        let seeds: std::ops::Range<u64> = first.parse().unwrap()..end.parse().unwrap();
        let ctx = Context::builder()
            .workers(3)
            .max_pending_tasks(96)
            .memory_budget(100)
            .build()?;
        // Small enough for evictions.
        let small = Simulation::new().memory(5 * LEN * size_of::<u64>());
        let open = |name, simulation| {
            ctx.place_builder(name)
                .streams(2)
                .simulate(simulation)
                .open()
        };
        let places = [
            ctx.place("cpu:0")?,
            open("cpu:1", small.clone().jitter(Duration::from_micros(20), 7))?,
            open("cpu:2", small.separate_driver())?,
        ];
        let good = Log::new();
        on_threads(3, |thread| {
            for seed in seeds.clone().filter(|seed| seed % 3 == thread) {
                good.push(run_program(&ctx, &places, seed)?);
            }
            Ok(())
        })?;
        let good = good.entries();
        assert!(
            good.iter().sum::<usize>() > 15 * good.len(),
            "failures spread too far to test much"
        );
        Ok(())
    });
}
