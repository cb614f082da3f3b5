//! `weft replay`: a workflow as device tasks, with one datum per file.

mod frontier;
mod plan;
mod schedule;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Instant;

use frontier::Frontier;
use plan::Plan;
use taskweft::{Context, Data, Task};

use crate::common::{
    Failure, MOST_THREADS, Outcome, Output, PlaceFlag, Report, check_fits, hex, number, on_threads,
    peak_rss_kb,
};
use crate::kernels::replay::Mixer;
use crate::workflow::{Workflow, digest_of, fnv1a};

/// A generous estimate for a file or a task, to refuse a run that cannot fit.
const BYTES_PER_ITEM: u64 = 2048;
/// More than any workflow within the limits has launches.
const NO_LIMIT: usize = 1 << 30;

/// Run a WfFormat workflow, or a built-in one, as device tasks
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// A WfFormat 1.3 to 1.6 file [default: a built-in sky survey]
    file: Option<PathBuf>,
    #[command(flatten)]
    place: PlaceFlag,
    /// Streams that run kernels
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = number(1usize, 256))]
    streams: usize,
    /// Threads that submit
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = number(1, MOST_THREADS))]
    submitters: u32,
    /// Pass the recorded run times as cost hints
    #[arg(long)]
    hints: bool,
    /// Make the data resident, lift the limits, and hold the place until all is submitted
    #[arg(long)]
    hold: bool,
    /// Write what the device was told, one JSON object per launch
    #[arg(long, value_name = "OUT")]
    schedule: Option<PathBuf>,
}

fn cannot_write(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::input(format!("{}: cannot write it: {cause}", path.display()))
}

impl Args {
    fn workflow(&self) -> Outcome<Workflow> {
        let workflow = match &self.file {
            Some(path) => Workflow::open(path).map_err(Failure::input)?,
            None => Workflow::built_in(),
        };
        let items = workflow.tasks().len() + workflow.files().len();
        check_fits("the workflow", &[items as u64, BYTES_PER_ITEM])?;
        Ok(workflow)
    }

    fn context(&self) -> taskweft::Result<Context> {
        let mut builder = Context::builder();
        if self.hold {
            builder = builder.max_pending_tasks(NO_LIMIT);
        }
        builder.build()
    }

    /// Made before the run, so that a bad path wastes no time.
    fn schedule_file(&self) -> Outcome<Option<(&Path, File)>> {
        let Some(path) = &self.schedule else {
            return Ok(None);
        };
        let resolved = |path: &Path| fs::canonicalize(path).ok();
        if resolved(path).is_some_and(|out| Some(out) == self.file.as_deref().and_then(resolved)) {
            return Err(cannot_write(path, "it is the workflow itself"));
        }
        let file = File::create(path).map_err(|error| cannot_write(path, error))?;
        Ok(Some((path, file)))
    }
}

pub fn run(args: &Args, output: Output) -> Outcome {
    let workflow = args.workflow()?;
    let ctx = args.context()?;
    let place = (ctx.place_builder(&args.place.place).streams(args.streams))
        .open()
        .map_err(Failure::input)?;
    let schedule_file = args.schedule_file()?;

    let mixer = Mixer::new(place.clone());
    let plan = Plan::new(&workflow, mixer.capacity(), args.hints);
    let (table, launches) = (plan.table.freeze(&ctx)?, plan.launches);
    let contents = (workflow.files().iter().map(|id| fnv1a(id))).chain(vec![0; plan.carries]);
    let data: Vec<Data<u64>> = contents.map(|value| ctx.value(value)).collect();
    mixer.load(&table, launches.iter().flatten())?;
    // A schedule names launches alone, so none of them should have a copy to wait for.
    if args.hold || schedule_file.is_some() {
        data.iter().for_each(|datum| drop(datum.prefetch(&place)));
        ctx.wait_all()?;
    }

    let frontier = Frontier::new(&workflow.prerequisites());
    let progress = output.progress(launches.len() as u64, "tasks");
    place.start_trace(usize::MAX);
    if args.hold {
        place.hold()?;
    }
    let start = Instant::now();
    on_threads(args.submitters as usize, |_| {
        frontier.drain(|task| {
            for launch in &launches[task] {
                // SAFETY: the plan added the launch to this table.
                unsafe { mixer.submit(&ctx, &table, &data, launch) };
            }
            progress.inc(1);
        });
    })?;
    place.release();
    ctx.wait_all()?;
    let seconds = start.elapsed().as_secs_f64();
    let trace = place.take_trace();
    drop(progress);

    let files = data[..workflow.files().len()].iter();
    let copies: Vec<Task<u64>> = files.map(Data::get_async).collect();
    let values: taskweft::Result<Vec<u64>> = copies.into_iter().map(Task::wait).collect();
    let (digest, expected) = (digest_of(values?), workflow.sequential_digest());
    ctx.close()?;
    if let Some((path, file)) = schedule_file {
        schedule::write(&trace, file).map_err(|error| cannot_write(path, error))?;
    }
    output.report(
        &Report::new()
            .with("place", place.name())
            .with("tasks", launches.len())
            .with("files", workflow.files().len())
            .with("launches", launches.iter().map(Vec::len).sum::<usize>())
            .with("streams", args.streams)
            .with("submitters", args.submitters)
            .with("waits", schedule::count_waits(&trace))
            .with("seconds", seconds)
            .with("peak_rss_kb", peak_rss_kb())
            .with("digest", hex(digest))
            .with("verified", digest == expected),
    )?;
    if digest != expected {
        return Err(Failure::wrong(format!(
            "the digest is {digest:016x}, but a sequential run gives {expected:016x}"
        )));
    }
    Ok(())
}
