//! What the tests share.

use std::fmt::Debug;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};

use taskweft::access::{Read, Write};
pub use taskweft::{Context, Data, Error, ErrorKind, Kernel, Place, Result, Task, TaskBuilder};
pub use taskweft_tests::{Gate, alone, block_on, eventually, linger, poll_once, watchdog};

pub fn context(workers: usize) -> Result<Context> {
    Context::builder().workers(workers).build()
}

/// Runs a test on the host's workers, and again on a `cpu` place.
pub fn on_both(test: fn(&Context, &Site) -> Result<()>) {
    watchdog(move || {
        for on_device in [false, true] {
            println!("on a device: {on_device}");
            let ctx = context(4)?;
            test(&ctx, &Site::new(&ctx, on_device)?)?;
        }
        Ok(())
    });
}

/// The host or a place, taking the same bodies.
#[derive(Clone)]
pub struct Site(pub Option<Place>);

pub type Cells = (Vec<Read<u64>>, Vec<Write<u64>>);

pub fn no_data() -> Cells {
    (vec![], vec![])
}

pub fn reading(cell: &Data<u64>) -> Cells {
    (vec![cell.read()], vec![])
}

pub fn writing(access: Write<u64>) -> Cells {
    (vec![], vec![access])
}

pub fn from_to(from: &Data<u64>, to: Write<u64>) -> Cells {
    (vec![from.read()], vec![to])
}

impl Site {
    pub fn new(ctx: &Context, on_device: bool) -> Result<Self> {
        Ok(Self(on_device.then(|| ctx.place("cpu:0")).transpose()?))
    }

    /// The body gets the values that it reads, and those that it writes.
    pub fn run(
        &self,
        task: TaskBuilder<'_, '_, Cells>,
        body: impl Fn(&[u64], &mut [&mut u64]) + Send + Sync + 'static,
    ) -> Task<()> {
        let Some(place) = &self.0 else {
            return task.run(move |(reads, mut writes)| {
                body(&reads.into_iter().copied().collect::<Vec<_>>(), &mut writes);
            });
        };
        task.on(place)
            .launch(&Kernel::new("cells").rust(move |call| {
                let (mut reads, mut writes) = (Vec::new(), Vec::new());
                for buffer in 0..call.buffers() {
                    if call.is_writable(buffer) {
                        writes.push(&mut call.write::<u64>(buffer)?[0]);
                    } else {
                        reads.push(call.read::<u64>(buffer)?[0]);
                    }
                }
                body(&reads, &mut writes);
                Ok(())
            }))
    }

    pub fn add(&self, ctx: &Context, access: Write<u64>, amount: u64) -> Task<()> {
        self.run(ctx.task(writing(access)), move |_, to| *to[0] += amount)
    }

    pub fn set(&self, ctx: &Context, cell: &Data<u64>, value: u64) -> Task<()> {
        self.run(ctx.task(writing(cell.overwrite())), move |_, to| {
            *to[0] = value
        })
    }

    pub fn copy(&self, ctx: &Context, from: &Data<u64>, to: &Data<u64>) -> Task<()> {
        self.run(ctx.task(from_to(from, to.overwrite())), |from, to| {
            *to[0] = from[0]
        })
    }

    /// A task named "culprit" that panics with "boom".
    pub fn spoil(&self, ctx: &Context, access: Write<u64>) -> Task<()> {
        self.run(ctx.task(writing(access)).name("culprit"), |_, _| {
            panic!("boom")
        })
    }

    /// A task that waits at the gate, and then adds one to what it writes.
    pub fn gated(&self, task: TaskBuilder<'_, '_, Cells>, gate: &Gate) -> Task<()> {
        let latch = gate.latch();
        self.run(task, move |_, to| {
            latch.pass();
            to.iter_mut().for_each(|to| **to += 1);
        })
    }
}

pub const HOST: Site = Site(None);

/// A kernel that changes each element of its last buffer.
pub fn map_kernel(change: impl Fn(u64) -> u64 + Send + Sync + 'static) -> Kernel {
    Kernel::new("map").rust(move |call| {
        let elements = call.write::<u64>(call.buffers() - 1)?;
        elements.iter_mut().for_each(|x| *x = change(*x));
        Ok(())
    })
}

/// Fails unless this is an error of that kind, whose text has those words.
#[track_caller]
pub fn expect_error<T: Debug>(outcome: Result<T>, kind: ErrorKind, words: &str) -> Error {
    let error = outcome.expect_err("an error");
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "{error:?}"
    );
    error
}

/// Releases this many threads at once, and joins them.
pub fn on_threads(threads: u64, code: impl Fn(u64) -> Result<()> + Sync) -> Result<()> {
    let barrier = Barrier::new(threads as usize);
    let (code, barrier) = (&code, &barrier);
    std::thread::scope(|scope| {
        let start = |thread| {
            scope.spawn(move || {
                barrier.wait();
                code(thread)
            })
        };
        let running: Vec<_> = (0..threads).map(start).collect();
        running
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })
}

/// Counts the guards that are alive, and the most that ever were.
#[derive(Clone, Debug, Default)]
pub struct Census(Arc<(AtomicUsize, AtomicUsize)>);

#[derive(Debug)]
pub struct Counted(Census);

impl Census {
    pub fn enter(&self) -> Counted {
        self.0
            .1
            .fetch_max(self.0.0.fetch_add(1, SeqCst) + 1, SeqCst);
        Counted(self.clone())
    }

    pub fn alive(&self) -> usize {
        self.0.0.load(SeqCst)
    }

    pub fn peak(&self) -> usize {
        self.0.1.load(SeqCst)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.0.0.fetch_sub(1, SeqCst);
    }
}

/// What happened, in order.
#[derive(Clone)]
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Log<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    pub fn entries(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

/// Runs its closure when it is dropped.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Depends on the order of its arguments and of repeated calls.
pub fn mix(state: u64, input: u64) -> u64 {
    (state.rotate_left(23) ^ input)
        .wrapping_mul(0x9E37_79B9_7F4A_7C15)
        .wrapping_add(1)
}

/// Numbers that a seed repeats.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = mix(self.0, 0x5851_F42D);
        (self.0 >> 33) as usize % bound
    }
}

/// Never drops the value, as `mem::forget`, but keeps it reachable so that leak checkers stay quiet.
pub fn forget<T>(value: T) {
    static FORGOTTEN: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    FORGOTTEN
        .lock()
        .unwrap()
        .push(Box::into_raw(Box::new(value)).expose_provenance());
}
