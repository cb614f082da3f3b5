//! Device tasks on `opencl:0` beside the same launches on one raw in-order queue:
//! `cargo bench -p taskweft --bench opencl`. The workload is that of `weft bench stencil 16 STEPS 0 1 2`.

mod raw;

use std::time::{Duration, Instant};

use taskweft::{BoxError, Context, Data, Kernel};

const WIDTH: usize = 16;
const TASKS: usize = WIDTH * 500;
const ROUNDS: usize = 11;
const ENTRY: &str = "advance";
const SOURCE: &str = "
__kernel void advance(__global ulong* out, __global ulong* a, __global ulong* b, __global ulong* c, ulong seed) {
    ulong x = seed + *a + 3 * *b + 5 * *c;
    *out = (x ^ (x >> 32)) * 0x9E3779B97F4A7C15UL;
}";

/// The cell that a task writes, and then those that it reads.
fn cells_of(task: usize) -> [usize; 4] {
    let (from, cell) = (task / WIDTH % 2 * WIDTH, task % WIDTH);
    [
        WIDTH - from + cell,
        from + cell.saturating_sub(1),
        from + cell,
        from + (cell + 1).min(WIDTH - 1),
    ]
}

/// The processor time of this thread, which leaves out the time that it is descheduled.
fn thread_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The submitting thread's time and the whole run's.
fn time(submit: impl Fn(usize), wait: impl FnOnce()) -> [Duration; 2] {
    let (start, busy) = (Instant::now(), thread_time());
    (0..TASKS).for_each(submit);
    let submitting = thread_time() - busy;
    wait();
    [submitting, start.elapsed()]
}

fn main() -> Result<(), BoxError> {
    let ctx = Context::new()?;
    let place = ctx.place("opencl:0")?;
    let kernel = Kernel::new(ENTRY).opencl(SOURCE);
    let cells: Vec<Data<u64>> = (0..2 * WIDTH).map(|_| ctx.value(0)).collect();
    let queue = raw::Queue::new(place.raw_context(), SOURCE, ENTRY, cells.len())?;
    let submit = |task: usize| {
        let [out, inputs @ ..] = cells_of(task).map(|cell| &cells[cell]);
        let task = ctx
            .task((out.overwrite(), inputs.map(Data::read)))
            .on(&place)
            .arg(task as u64);
        // SAFETY: these are the parameters of `SOURCE`, which writes only its first buffer.
        unsafe { task.launch_unchecked(&kernel) };
    };
    let round = |_| {
        let theirs = time(
            |task| queue.launch(cells_of(task), task as u64),
            || queue.finish(),
        );
        [
            theirs,
            time(submit, || ctx.wait_all().expect("no task fails")),
        ]
    };
    let rounds: Vec<[[Duration; 2]; 2]> = (0..=ROUNDS).map(round).collect();
    for (cell, data) in cells.iter().enumerate() {
        assert_eq!(data.get()?, queue.read(cell), "the two ways disagree");
    }
    println!(
        "{}: ns per task, medians of {ROUNDS} runs",
        place.info().description()
    );
    for (figure, name) in ["submitting thread", "whole run"].into_iter().enumerate() {
        let [theirs, ours] = [0, 1].map(|way| {
            let mut times: Vec<Duration> =
                rounds[1..].iter().map(|round| round[way][figure]).collect();
            times.sort();
            times[ROUNDS / 2].as_secs_f64() * 1e9 / TASKS as f64
        });
        println!(
            "  {name:<18} raw {theirs:>8.0}   taskweft {ours:>8.0} ({:.2}x)",
            ours / theirs
        );
    }
    Ok(())
}
