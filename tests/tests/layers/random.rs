//! Threads replay random graphs between loops and ordinary tasks. The result must be that of a
//! sequential run, failures included.

use std::ops::Range;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use taskweft::{Context, Data, Graph, Kernel, Reduction, Result};
use taskweft_tests::watchdog;

use crate::graphs::context;

const ARRAYS: usize = 5;
const LEN: usize = 6;
/// The whole, its halves and its thirds.
const VIEWS: [Range<usize>; 6] = [0..6, 0..3, 3..6, 0..2, 2..4, 4..6];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Write,
    Overwrite,
    Commute,
    Reduce,
    Kernel,
    Fail,
}

#[derive(Clone, Copy)]
struct Step {
    kind: Kind,
    /// An array and one of its views.
    source: (usize, usize),
    target: (usize, usize),
    slow: bool,
}

impl Step {
    fn random(random: &mut Rng, seed: u64) -> Self {
        let source = random.usize(..ARRAYS);
        let target = (source + random.usize(1..ARRAYS)) % ARRAYS;
        let kind = match random.usize(..40) {
            0 if seed % 4 == 3 => Kind::Fail,
            1..8 if seed % 3 == 2 => Kind::Kernel,
            8..16 => Kind::Overwrite,
            16..22 => Kind::Commute,
            22..28 => Kind::Reduce,
            _ => Kind::Write,
        };
        // A kernel may run although its input fails later, which the model does not follow.
        let kind = if kind == Kind::Kernel && seed % 4 == 3 {
            Kind::Write
        } else {
            kind
        };
        let mut view = || {
            if seed.is_multiple_of(2) && random.bool() {
                0
            } else {
                random.usize(..VIEWS.len())
            }
        };
        Self {
            kind,
            source: (source, view()),
            target: (target, view()),
            slow: random.usize(..12) == 0,
        }
    }

    fn apply(self, source: &[u64], target: &mut [u64]) {
        let start = Instant::now();
        while self.slow && start.elapsed() < Duration::from_micros(30) {
            thread::yield_now();
        }
        target
            .iter_mut()
            .for_each(|own| combine(self.kind, source, own));
    }
}

fn combine(kind: Kind, source: &[u64], own: &mut u64) {
    let mix =
        |hash: u64, value: &u64| (hash ^ value ^ (hash >> 29)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let hash = source.iter().fold(1, mix);
    *own = match kind {
        Kind::Overwrite => hash,
        Kind::Commute | Kind::Reduce => own.wrapping_add(hash),
        _ => mix(*own, &hash),
    };
}

/// Failed elements are `None`.
struct Model([[Option<u64>; LEN]; ARRAYS]);

impl Model {
    fn view(&mut self, (array, view): (usize, usize)) -> &mut [Option<u64>] {
        &mut self.0[array][VIEWS[view].clone()]
    }

    fn run(&mut self, step: Step) {
        let source: Option<Vec<u64>> = self.view(step.source).iter().copied().collect();
        let target = self.view(step.target);
        let usable = step.kind == Kind::Overwrite || target.iter().all(Option::is_some);
        match source.filter(|_| usable && step.kind != Kind::Fail) {
            Some(source) => (target.iter_mut())
                .for_each(|own| combine(step.kind, &source, own.get_or_insert(0))),
            None => target.fill(None),
        }
    }
}

struct Program {
    ctx: Context,
    views: Vec<Vec<Data<[u64]>>>,
    kernel: Kernel,
}

impl Program {
    fn data(&self, step: Step) -> [&Data<[u64]>; 2] {
        [step.source, step.target].map(|(array, view)| &self.views[array][view])
    }

    fn record(&self, steps: &[Step]) -> Result<Graph> {
        let (ctx, mut graph) = (&self.ctx, self.ctx.graph_builder());
        for (index, &step) in steps.iter().enumerate() {
            let [source, target] = self.data(step);
            let body = move |(source, target): (&[u64], &mut [u64])| step.apply(source, target);
            let task = |target| ctx.task((source.read(), target));
            match step.kind {
                Kind::Write => task(target.write()).record(&mut graph, body),
                Kind::Overwrite => task(target.overwrite()).record(&mut graph, body),
                Kind::Commute => task(target.commute()).record(&mut graph, body),
                Kind::Fail => task(target.write()).try_record(&mut graph, |_| Err("planned")),
                Kind::Reduce => (ctx.task((source.read(), target.reduce(&Reduction::sum()))))
                    .record(&mut graph, body),
                Kind::Kernel => (task(target.write())
                    .on(&ctx.place(["cpu:0", "cpu:1"][index % 2])?))
                .record(&mut graph, &self.kernel),
            }
        }
        graph.build()
    }

    /// Submits a step on its own, and returns what it did.
    fn submit(&self, mut step: Step, as_loop: bool) -> Step {
        let [source, target] = self.data(step);
        let target_access = if step.kind == Kind::Overwrite {
            target.overwrite()
        } else {
            step.kind = Kind::Write;
            target.write()
        };
        let task = self.ctx.task((source.read(), target_access));
        if as_loop {
            task.parallel_for(0..target.len(), move |_, (source, own)| {
                combine(step.kind, source, own)
            });
        } else {
            task.run(move |(source, target)| step.apply(source, target));
        }
        step
    }
}

fn compare(seed: u64) -> Result<()> {
    let ctx = context(1 + seed as usize % 5)?;
    let mut views = Vec::new();
    for _ in 0..ARRAYS {
        let whole = ctx.data(vec![1u64; LEN]);
        views.push([vec![whole.clone()], whole.chunks(3)?, whole.chunks(2)?].concat());
    }
    let kernel = Kernel::new("combine").rust(|call| {
        let source = call.read(0)?;
        (call.write(1)?.iter_mut()).for_each(|own| combine(Kind::Kernel, source, own));
        Ok(())
    });
    let program = Program { ctx, views, kernel };
    let mut random = Rng::with_seed(seed);
    let mut graphs = Vec::new();
    for most in [3, 12, 80] {
        let steps: Vec<Step> = (0..random.usize(1..most))
            .map(|_| Step::random(&mut random, seed))
            .collect();
        graphs.push((program.record(&steps)?, steps));
    }
    // The lock fixes the order of the submissions. What they start still races.
    let model = Mutex::new(Model([[Some(1); LEN]; ARRAYS]));
    let submit = |mut random: Rng| {
        for _ in 0..12 {
            let mut model = model.lock().unwrap();
            if let Some((graph, steps)) = graphs.get(random.usize(..6)) {
                graph.replay();
                steps.iter().for_each(|&step| model.run(step));
            } else {
                model.run(program.submit(Step::random(&mut random, seed), random.bool()));
            }
        }
    };
    thread::scope(|threads| {
        for random in [random.fork(), random.fork(), random.fork()] {
            threads.spawn(move || submit(random));
        }
    });
    let mut model = model.into_inner().unwrap();
    for (array, view) in
        (0..ARRAYS).flat_map(|array| (0..VIEWS.len()).map(move |view| (array, view)))
    {
        let expected: Option<Vec<u64>> = model.view((array, view)).iter().copied().collect();
        assert_eq!(
            program.views[array][view].to_vec().ok(),
            expected,
            "seed {seed}"
        );
    }
    let reported = program.ctx.wait_all();
    if seed % 4 == 3 { Ok(()) } else { reported }
}

#[test]
fn random_programs_match_a_sequential_run() {
    for seed in 0..120 {
        watchdog(move || compare(seed));
    }
}
