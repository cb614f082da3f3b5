//! `weft bench`: the cost per task, on a workload that other runtimes can run too.
//!
//! Each submitter owns two buffers of cells. In step `t`, task `i` reads some cells of buffer `t % 2`
//! and writes cell `i` of the other.

mod pattern;

use std::time::Instant;

use pattern::Pattern;
use taskweft::access::Read;
use taskweft::{Context, Data};

use crate::common::{
    Failure, MOST_THREADS, Outcome, Output, Report, check_fits, hex, number, on_threads,
    open_place, peak_rss_kb,
};
use crate::kernels::bench::{Computer, compute, mix};

const WARM_UP_STEPS: u32 = 8;
/// Generous estimates, to refuse a run that cannot fit.
const BYTES_PER_CELL: u64 = 1024;
const BYTES_PER_ACCESS: u64 = 128;
const PENDING_TASKS: u64 = 4096;
/// More reads and mixes than this take days.
const MOST_OPERATIONS: u64 = 1 << 48;

/// Measure the cost per task; always prints JSON
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// The cells that task i reads
    pattern: Pattern,
    /// Tasks per step and submitter
    #[arg(value_parser = number(1, u32::MAX))]
    width: u32,
    /// Steps
    #[arg(value_parser = number(1, u32::MAX))]
    steps: u32,
    /// Extra multiplications per task
    #[arg(value_parser = number(0, u32::MAX))]
    grain: u32,
    /// Threads that submit, each on cells of its own
    #[arg(value_parser = number(1, MOST_THREADS))]
    submitters: u32,
    /// Workers
    #[arg(value_parser = number(1, MOST_THREADS))]
    threads: u32,
    /// Run device tasks on this place instead of host tasks
    #[arg(long, value_name = "P")]
    place: Option<String>,
    /// Read each task's result on the host before submitting the next
    #[arg(long)]
    read_back: bool,
}

impl Args {
    /// Refuses what cannot run, and gives the number of tasks.
    fn check(&self) -> Outcome<u64> {
        if self.pattern == Pattern::Fft && (self.width < 2 || !self.width.is_power_of_two()) {
            return Err(Failure::input(format!(
                "fft needs a WIDTH that is a power of two and at least 2, not {}",
                self.width
            )));
        }
        let cells = u64::from(self.submitters) * u64::from(self.width);
        check_fits("SUBMITTERS x WIDTH cells", &[2, cells, BYTES_PER_CELL])?;
        let tasks = cells.saturating_mul(self.steps.into());
        let inputs = self.pattern.most_inputs(self.width as usize) as u64;
        check_fits(
            "the pending tasks, with WIDTH inputs each,",
            &[tasks.min(PENDING_TASKS), inputs, BYTES_PER_ACCESS],
        )?;
        if tasks.saturating_mul(256 + inputs + u64::from(self.grain)) > MOST_OPERATIONS {
            return Err(Failure::input(
                "SUBMITTERS x WIDTH x STEPS tasks of this GRAIN would take days",
            ));
        }
        Ok(tasks)
    }
}

pub fn run(args: &Args) -> Outcome {
    let tasks = args.check()?;
    let ctx = Context::builder().workers(args.threads as usize).build()?;
    let place = args.place.as_deref().map(|name| open_place(&ctx, name));
    let bench = Bench {
        args,
        device: place.transpose()?.map(Computer::new),
        ctx,
    };
    bench.measure(args.steps.min(WARM_UP_STEPS))?;
    let (seconds, checksum) = bench.measure(args.steps)?;
    bench.ctx.close()?;
    let report = Report::new()
        .with("runtime", "taskweft")
        .with("tasks", tasks)
        .with("seconds", seconds)
        .with("ns_per_task", seconds * 1e9 / tasks as f64)
        .with("checksum", hex(checksum))
        .with("peak_rss_kb", peak_rss_kb());
    Output::new(true).report(&report)
}

/// One submitter's two buffers.
type Row = [Vec<Data<u64>>; 2];

struct Bench<'a> {
    args: &'a Args,
    ctx: Context,
    device: Option<Computer>,
}

impl Bench<'_> {
    /// The seconds from the first submission to the end of the wait, and the checksum.
    fn measure(&self, steps: u32) -> Outcome<(f64, u64)> {
        let rows: Vec<Row> = (0..self.args.submitters).map(|s| self.row(s)).collect();
        if let Some(device) = &self.device {
            let most = self.args.pattern.most_inputs(self.args.width as usize);
            (1..=most).try_for_each(|inputs| device.load(inputs))?;
            for cell in rows.iter().flatten().flatten() {
                cell.prefetch(device.place());
            }
            self.ctx.wait_all()?;
        }
        let starts = on_threads(rows.len(), |submitter| {
            let start = Instant::now();
            (0..steps).try_for_each(|step| self.submit_step(&rows[submitter], step))?;
            Ok(start)
        })?;
        self.ctx.wait_all()?;
        let end = Instant::now();
        let starts: taskweft::Result<Vec<Instant>> = starts.into_iter().collect();
        let start = starts?.into_iter().fold(end, Instant::min);

        let mut checksum: u64 = 0;
        for cell in rows.iter().flat_map(|row| &row[steps as usize % 2]) {
            checksum = mix(checksum.wrapping_add(cell.get()?));
        }
        Ok(((end - start).as_secs_f64(), checksum))
    }

    fn row(&self, submitter: u32) -> Row {
        let width = u64::from(self.args.width);
        let first = (0..width).map(|i| self.ctx.value(mix(!(u64::from(submitter) * width + i))));
        let second = (0..width).map(|_| self.ctx.value(0));
        [first.collect(), second.collect()]
    }

    fn submit_step(&self, row: &Row, step: u32) -> taskweft::Result<()> {
        let (from, to) = (&row[step as usize % 2], &row[1 - step as usize % 2]);
        for (i, out) in to.iter().enumerate() {
            let seed = mix(u64::from(step) * to.len() as u64 + i as u64 + 1);
            let few = self.args.pattern.inputs(to.len(), step, i, seed);
            let read = |cell: usize| from[cell].read();
            let work = (seed, self.args.grain);
            match few.as_ref().map(|few| few.cells()) {
                Some(&[a]) => self.submit([read(a)], out, work),
                Some(&[a, b]) => self.submit([read(a), read(b)], out, work),
                Some(&[a, b, c]) => self.submit([read(a), read(b), read(c)], out, work),
                _ => self.submit_list(from, out, work),
            }
            if self.args.read_back {
                out.get()?;
            }
        }
        Ok(())
    }

    fn submit<const N: usize>(
        &self,
        inputs: [Read<u64>; N],
        out: &Data<u64>,
        (seed, grain): (u64, u32),
    ) {
        if let Some(device) = &self.device {
            return device.submit(&self.ctx, inputs, out, (seed, grain));
        }
        (self.ctx.task((inputs, out.overwrite())))
            .run(move |(inputs, out)| *out = compute(seed, inputs, grain));
    }

    fn submit_list(&self, cells: &[Data<u64>], out: &Data<u64>, (seed, grain): (u64, u32)) {
        let inputs = cells.iter().map(Data::read);
        if let Some(device) = &self.device {
            return device.submit_list(&self.ctx, inputs, out, (seed, grain));
        }
        (self.ctx.task((inputs.collect::<Vec<_>>(), out.overwrite())))
            .run(move |(inputs, out)| *out = compute(seed, inputs, grain));
    }
}
