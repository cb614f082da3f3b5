//! Random programs on several simulated places, against the same steps done one by one.
//!
//! `TASKWEFT_SEEDS=FIRST..END` runs other seeds than the usual few.

use std::sync::Mutex;
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use taskweft::access::{Read, Write};
use taskweft::device::{DriverCall, Fault, Simulation};
use taskweft::{BoxError, Context, Data, ErrorKind, Kernel, Matrix, Place, Result, Task};
use taskweft_tests::watchdog;

const ROWS: usize = 4;
const COLS: usize = 6;
const WHOLE_BYTES: usize = ROWS * COLS * 8;
const WHOLES: usize = 8;
const STEPS: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    None,
    /// Tasks fail, but no driver does.
    Tasks,
    Transient,
    Loss,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Write,
    Overwrite,
    Commute,
}

/// A whole or a tile, and the cells of the model that it covers.
#[derive(Clone)]
struct View {
    data: Data<Matrix<u64>>,
    cells: Vec<usize>,
}

/// What the model needs to know of a task.
#[derive(Debug, Default)]
struct Step {
    reads: Vec<Vec<usize>>,
    writes: Vec<(Mode, Vec<usize>)>,
    salt: u64,
    fails: bool,
}

enum Handle {
    Plain(Task<()>),
    Copy(Task<Vec<u64>>),
}

fn digest(salt: u64, inputs: impl Iterator<Item = u64>) -> u64 {
    inputs.fold(salt, |sum, x| {
        (sum.rotate_left(7) ^ x).wrapping_mul(0x9E37_79B9_7F4A_7C15)
    })
}

fn changed(mode: Mode, old: u64, digest: u64, index: usize) -> u64 {
    let term = digest.wrapping_add(index as u64);
    match mode {
        Mode::Write => old.wrapping_mul(3).wrapping_add(term),
        Mode::Overwrite => term,
        Mode::Commute => old.wrapping_add(term),
    }
}

/// Its scalars are the salt, whether to fail, the number of reads, and the mode of each write.
fn kernel() -> Kernel {
    Kernel::new("step").rust(|call| {
        let (reads, writes) = (
            call.scalar::<u32>(2)? as usize,
            call.scalar::<u32>(3)? as usize,
        );
        // Scratch memory that a live replica shared would spoil that replica.
        for scratch in reads + writes..call.buffers() {
            call.write::<u8>(scratch)?.fill(0xAB);
        }
        let inputs: Vec<&[u64]> = (0..reads).map(|at| call.read(at)).collect::<Result<_>>()?;
        let digest = digest(call.scalar(0)?, inputs.concat().into_iter());
        for write in 0..writes {
            let mode = [Mode::Write, Mode::Overwrite, Mode::Commute]
                [call.scalar::<u32>(4 + write)? as usize];
            for (index, x) in call.write::<u64>(reads + write)?.iter_mut().enumerate() {
                *x = changed(mode, *x, digest, index);
            }
        }
        verdict(call.scalar::<u32>(1)? != 0)
    })
}

fn verdict(fails: bool) -> Result<(), BoxError> {
    if fails { Err("planned".into()) } else { Ok(()) }
}

fn open_places(
    ctx: &Context,
    rng: &mut Rng,
    trouble: Trouble,
    budget: usize,
) -> Result<Vec<Place>> {
    let open = |index: usize| {
        let jitter = Duration::from_micros([0, 0, 30, 200][rng.usize(..4)]);
        let mut simulation = Simulation::new().memory(budget).jitter(jitter, rng.u64(..));
        if index == 2 {
            simulation = simulation.separate_driver();
        }
        let dice = Mutex::new(rng.fork());
        let simulation = simulation.faults(move |call| {
            let roll = dice.lock().unwrap().u32(..1500);
            match trouble {
                _ if matches!(call, DriverCall::CreateStream | DriverCall::Free) => None,
                Trouble::Transient if roll < 15 => Some(Fault::Failed),
                Trouble::Loss if roll < 2 && index > 0 => Some(Fault::Lost),
                _ => None,
            }
        });
        ctx.place_builder(&format!("cpu:{index}"))
            .simulate(simulation)
            .streams(rng.usize(1..4))
            .max_in_flight([1, 4, 256][rng.usize(..3)])
            .open()
    };
    (0..3).map(open).collect()
}

/// One submitter, with data of its own.
struct Program<'a> {
    ctx: &'a Context,
    places: &'a [Place],
    rng: Rng,
    trouble: Trouble,
    /// For each whole: itself, and then the tiles of two partitions.
    views: Vec<Vec<View>>,
    /// `None` where the contents have failed.
    cells: Vec<Option<u64>>,
    steps: Vec<(Step, Handle)>,
}

impl Program<'_> {
    fn new_whole(&mut self) -> Result<Vec<View>> {
        let values: Vec<u64> = (0..ROWS * COLS).map(|_| self.rng.u64(..)).collect();
        let cells = (self.cells.len()..).take(values.len()).collect();
        self.cells.extend(values.iter().copied().map(Some));
        let data = self.ctx.matrix(ROWS, COLS, values)?;
        self.split(View { data, cells })
    }

    fn split(&mut self, whole: View) -> Result<Vec<View>> {
        let mut views = vec![whole.clone()];
        for _ in 0..2 {
            let (rows, cols) = (self.rng.usize(2..=ROWS), self.rng.usize(3..=COLS));
            for (down, band) in whole.data.tiles(rows, cols)?.into_iter().enumerate() {
                for (across, data) in band.into_iter().enumerate() {
                    let first = whole.cells[0] + down * rows * COLS + across * cols;
                    let width = data.shape()[1];
                    let cells = (0..data.shape()[0] * width)
                        .map(|at| first + at / width * COLS + at % width)
                        .collect();
                    views.push(View { data, cells });
                }
            }
        }
        Ok(views)
    }

    fn view_of(&mut self, whole: usize) -> View {
        let views = &self.views[whole];
        views[if self.rng.bool() {
            0
        } else {
            self.rng.usize(..views.len())
        }]
        .clone()
    }

    fn view(&mut self) -> View {
        let whole = self.rng.usize(..WHOLES);
        self.view_of(whole)
    }

    fn task(&mut self, kernel: &Kernel) {
        let mut step = Step {
            salt: self.rng.u64(..),
            fails: self.trouble == Trouble::Tasks && self.rng.u32(..25) == 0,
            ..Step::default()
        };
        let mut reads: Vec<Read<Matrix<u64>>> = Vec::new();
        let mut writes: Vec<Write<Matrix<u64>>> = Vec::new();
        for _ in 0..self.rng.usize(1..=3) {
            let View { data, cells } = self.view();
            let clashes = |other: &Vec<usize>| other.iter().any(|cell| cells.contains(cell));
            if step.writes.iter().any(|(_, other)| clashes(other)) {
                continue;
            }
            if self.rng.u32(..5) < 2 || step.reads.iter().any(clashes) {
                reads.push(data.read());
                step.reads.push(cells);
                continue;
            }
            let (mode, access) = match (self.rng.u32(..4), self.trouble) {
                (0, Trouble::None) => (Mode::Commute, data.commute()),
                (1, _) | (2, Trouble::None) => (Mode::Write, data.write()),
                _ => (Mode::Overwrite, data.overwrite()),
            };
            writes.push(access);
            step.writes.push((mode, cells));
        }
        let modes: Vec<Mode> = step.writes.iter().map(|(mode, _)| *mode).collect();
        let task = self
            .ctx
            .task((reads, writes))
            .priority(self.rng.i32(0..8) / 6);
        let (salt, fails) = (step.salt, step.fails);
        let handle = match self.rng.usize(..10) {
            0 | 1 => task.try_run(move |(reads, mut writes)| {
                let inputs = reads
                    .iter()
                    .flat_map(|tile| tile.iter_rows().flatten().copied());
                let digest = digest(salt, inputs);
                for (tile, mode) in writes.iter_mut().zip(modes) {
                    for (index, x) in tile.iter_rows_mut().flatten().enumerate() {
                        *x = changed(mode, *x, digest, index);
                    }
                }
                verdict(fails)
            }),
            choice => {
                let mut task = match choice {
                    2 => task.on_any(self.places),
                    _ => task.on(&self.places[choice % self.places.len()]),
                };
                if self.rng.u32(..4) == 0 {
                    task = task.scratch(WHOLE_BYTES / self.rng.usize(1..3));
                }
                task = task.arg(salt).arg(u32::from(fails));
                task = task.arg(step.reads.len() as u32).arg(modes.len() as u32);
                modes
                    .into_iter()
                    .fold(task, |task, mode| task.arg(mode as u32))
                    .launch(kernel)
            }
        };
        self.steps.push((step, Handle::Plain(handle)));
    }

    fn note_read(&mut self, view: View, start: impl FnOnce(&Data<Matrix<u64>>) -> Handle) {
        let step = Step {
            reads: vec![view.cells],
            ..Step::default()
        };
        self.steps.push((step, start(&view.data)));
    }

    fn submit(&mut self, pins: bool) -> Result<()> {
        let kernel = kernel();
        for _ in 0..WHOLES {
            let views = self.new_whole()?;
            self.views.push(views);
        }
        for _ in 0..STEPS {
            let place = &self.places[self.rng.usize(..self.places.len())];
            // The first whole is the only one that is pinned, and it stays.
            let (view, pinned, other) = (self.view(), self.view_of(0), self.rng.usize(1..WHOLES));
            match self.rng.u32(..100) {
                0..8 => self.note_read(view, |data| Handle::Copy(data.to_vec_async())),
                8..14 => self.note_read(view, |data| Handle::Plain(data.prefetch(place))),
                14..17 if pins => self.note_read(pinned, |data| Handle::Plain(data.pin(place))),
                17..20 => self
                    .steps
                    .push((Step::default(), Handle::Plain(pinned.data.unpin(place)))),
                20 => self.views[other] = self.new_whole()?,
                21 | 22 => self.views[other] = self.split(self.views[other][0].clone())?,
                23 => place.hold()?,
                24..27 => place.release(),
                27..31 => self.verify(),
                _ => self.task(&kernel),
            }
        }
        self.places.iter().for_each(Place::release);
        self.verify();
        Ok(())
    }

    fn read_all(&mut self) {
        for view in self.views.concat() {
            self.note_read(view, |data| Handle::Copy(data.to_vec_async()));
        }
        self.verify();
    }

    /// Takes the steps so far, given which of them failed.
    fn verify(&mut self) {
        for (step, handle) in std::mem::take(&mut self.steps) {
            let outcome = match handle {
                Handle::Plain(task) => task.wait().map(|()| None),
                Handle::Copy(task) => task.wait().map(Some),
            };
            let inputs: Option<Vec<u64>> = step
                .reads
                .concat()
                .iter()
                .map(|&cell| self.cells[cell])
                .collect();
            let mut kept = step
                .writes
                .iter()
                .filter(|(mode, _)| *mode != Mode::Overwrite);
            let good = inputs.is_some()
                && kept.all(|(_, cells)| cells.iter().all(|&cell| self.cells[cell].is_some()));
            match &outcome {
                Ok(copy) => {
                    assert!(good && !step.fails, "a failure was lost: {step:?}");
                    assert!(
                        copy.is_none() || *copy == inputs,
                        "wrong contents: {step:?}"
                    );
                }
                Err(error) => {
                    let expected = match (error.kind(), self.trouble) {
                        (ErrorKind::Skipped, _) if !good => true,
                        (ErrorKind::Failed, _) => good && step.fails,
                        (ErrorKind::Device, Trouble::Transient) => true,
                        (
                            ErrorKind::Device | ErrorKind::DeviceLost | ErrorKind::Skipped,
                            Trouble::Loss,
                        ) => true,
                        _ => false,
                    };
                    assert!(expected, "{error} ({:?}) in {step:?}", error.kind());
                }
            }
            let digest = inputs
                .filter(|_| outcome.is_ok())
                .map(|inputs| digest(step.salt, inputs.into_iter()));
            for (mode, cells) in &step.writes {
                for (index, &cell) in cells.iter().enumerate() {
                    let old = self.cells[cell].unwrap_or(0);
                    self.cells[cell] = digest.map(|digest| changed(*mode, old, digest, index));
                }
            }
        }
    }
}

fn run(seed: u64, trouble: Trouble) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    let ctx = Context::builder().workers(2).build()?;
    let pins = rng.bool();
    // A task takes at most four wholes' worth, and pins three.
    let budget = WHOLE_BYTES * ([4, 6, 100][rng.usize(..3)] + 3 * usize::from(pins));
    let places = open_places(&ctx, &mut rng, trouble, budget)?;
    let mut programs = [(); 2].map(|()| Program {
        ctx: &ctx,
        places: &places,
        rng: rng.fork(),
        trouble,
        views: Vec::new(),
        cells: Vec::new(),
        steps: Vec::new(),
    });
    let [first, second] = &mut programs;
    thread::scope(|scope| {
        scope.spawn(|| second.submit(false).unwrap());
        first.submit(pins)
    })?;
    first.read_all();
    let closed = ctx.close();
    // Closing may fail to bring contents home, and then says so.
    assert!(
        closed.is_ok() || matches!(trouble, Trouble::Transient | Trouble::Loss),
        "{closed:?}"
    );
    if closed.is_ok() {
        second.read_all();
    }
    for place in &places {
        assert!(place.peak_memory() <= budget);
        assert_eq!(place.memory_in_use(), 0);
    }
    Ok(())
}

fn run_seeds(trouble: Trouble) {
    let seeds = env::var("TASKWEFT_SEEDS").unwrap_or_else(|_| "0..12".into());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        println!("seed {seed}");
        watchdog(move || run(seed, trouble));
    }
}

#[test]
fn results_are_those_of_the_sequential_order() {
    run_seeds(Trouble::None);
}

#[test]
fn a_failed_task_skips_exactly_those_that_need_it() {
    run_seeds(Trouble::Tasks);
}

#[test]
fn a_transient_fault_loses_no_contents() {
    run_seeds(Trouble::Transient);
}

#[test]
fn a_lost_device_gives_errors_and_never_wrong_contents() {
    run_seeds(Trouble::Loss);
}
