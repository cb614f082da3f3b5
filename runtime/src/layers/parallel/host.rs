//! A loop on the host's workers.
//!
//! The task's job and its helpers take chunks of indices from one counter. The job then suspends
//! until the helpers have left, so no worker ever waits for another.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use taskweft_scheduler::sync::{AtomicUsize, Mutex, Ordering};
use taskweft_scheduler::{JobContext, RawAccess, discard};

use super::items::LoopAccess;
use super::range::{Bounds, LoopRange};
use crate::api::task::{Prepared, TaskBuilder};
use crate::base::error::{Error, Result, catch};
use crate::core::access::Lender;
use crate::core::task::{Body, BodyKind, Task, TaskPermit, TaskSpec, TaskState, spawn_helper};

/// Chunks grow until they take about this long, which hides the cost of taking one.
const CHUNK_TIME: Duration = Duration::from_micros(100);
/// No chunk is more than this part of one worker's share of what is left, so all end together.
const SHARES: usize = 4;

impl<'a, 'body, A> TaskBuilder<'a, 'body, A> {
    /// Submits the task as a loop that calls the body once for each index, on all free workers.
    ///
    /// Each index gets all of the data that the task reads, its own element of the data that it writes,
    /// and an accumulator for each reduction: see [`LoopAccess`]. The task is refused if the range does
    /// not fit the written data. A panic ends the loop early and fails the task.
    ///
    /// ```
    /// use taskweft::Reduction;
    ///
    /// # let ctx = taskweft::Context::new()?;
    /// let x = ctx.data(vec![1, 4, 9, 16]);
    /// let (steps, total) = (ctx.data(vec![0; 4]), ctx.value(0));
    /// ctx.task((x.read(), steps.write(), total.reduce(&Reduction::sum())))
    ///     .parallel_for(1..4, |i, (x, step, total)| {
    ///         *step = x[i] - x[i - 1];
    ///         *total += *step;
    ///     });
    /// assert_eq!(steps.to_vec()?, [0, 3, 5, 7]);
    /// assert_eq!(total.get()?, 15);
    /// # Ok::<(), taskweft::Error>(())
    /// ```
    ///
    /// A written value has no element for each index, so this does not compile:
    ///
    /// ```compile_fail,E0277
    /// # let ctx = taskweft::Context::new().unwrap();
    /// let total = ctx.value(0usize);
    /// ctx.task(total.write()).parallel_for(0..4, |_, _| {});
    /// ```
    pub fn parallel_for<R, F>(self, range: R, body: F) -> Task<()>
    where
        R: LoopRange,
        A: LoopAccess<R>,
        F: for<'r> Fn(R::Index, A::Item<'r>) + Send + Sync + 'body,
    {
        let permit = self.spec.admit();
        // SAFETY: `'body` is `'static`, or that of a scope, which waits for the task's group.
        unsafe { submit::<R, A, F>(self.spec, permit, range.bounds(), body) }
    }

    /// Like [`parallel_for`](Self::parallel_for), but leaves the submission to the caller, who need
    /// not block.
    pub fn prepare_parallel_for<R, F>(self, range: R, body: F) -> Prepared<'a, ()>
    where
        R: LoopRange,
        A: LoopAccess<R>,
        F: for<'r> Fn(R::Index, A::Item<'r>) + Send + Sync + 'body,
        'body: 'a,
    {
        let bounds = range.bounds();
        // SAFETY: as in `parallel_for`.
        Prepared::new(self.spec, move |spec, permit| unsafe {
            submit::<R, A, F>(spec, permit, bounds, body)
        })
    }
}

/// # Safety
/// What the body borrows outlives the task's group's wait.
unsafe fn submit<'a, R, A, F>(
    mut spec: TaskSpec<'a, A>,
    permit: TaskPermit<'a>,
    bounds: Bounds,
    body: F,
) -> Task<()>
where
    R: LoopRange,
    A: LoopAccess<R>,
    F: for<'r> Fn(R::Index, A::Item<'r>) + Send + Sync,
{
    let count = (spec.accesses.fit(&bounds)).and_then(|()| bounds.count());
    let count = count.unwrap_or_else(|error| {
        spec.state.refuse(error);
        0
    });
    let work = Arc::new(Loop::<R, A, F> {
        accesses: spec.accesses.clone(),
        body,
        chunks: Chunks {
            bounds,
            count,
            taken: AtomicUsize::new(0),
            workers: spec.shared.workers.min(count),
            failure: Mutex::default(),
        },
        _range: PhantomData,
    });
    // SAFETY: the caller's promise.
    unsafe {
        spec.submit_unchecked(permit, |_| LoopBody {
            work: Some(work),
            helpers: None,
        })
    }
}

struct Chunks {
    bounds: Bounds,
    count: usize,
    /// The indices before this one, in row-major order, are given out (P2).
    taken: AtomicUsize,
    workers: usize,
    failure: Mutex<Option<Error>>,
}

/// How much one worker takes next.
struct ChunkSize {
    indices: usize,
    since: Instant,
}

impl Chunks {
    #[inline(never)]
    fn take(&self, chunk_size: &mut ChunkSize) -> Option<Range<usize>> {
        let now = Instant::now();
        let took = now - std::mem::replace(&mut chunk_size.since, now);
        let scaled = chunk_size.indices as u128 * CHUNK_TIME.as_nanos() / took.as_nanos().max(1);
        let wanted = scaled.min(chunk_size.indices.saturating_mul(4) as u128) as usize;
        let size = |first: usize| {
            wanted
                .min((self.count - first) / (SHARES * self.workers))
                .max(1)
        };
        let first = (self.taken)
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |first| {
                (first < self.count).then(|| first + size(first))
            })
            .ok()?;
        chunk_size.indices = size(first);
        Some(first..first + chunk_size.indices)
    }

    fn fail(&self, error: Error) {
        self.taken.store(self.count, Ordering::Relaxed);
        self.failure.lock().get_or_insert_with(|| error.clone());
    }
}

struct Loop<R, A, F> {
    accesses: A,
    body: F,
    chunks: Chunks,
    _range: PhantomData<fn(R)>,
}

impl<R, A, F> Loop<R, A, F>
where
    R: LoopRange,
    A: LoopAccess<R>,
    F: for<'r> Fn(R::Index, A::Item<'r>),
{
    /// Runs chunks until none is left.
    ///
    /// # Safety
    /// The accesses are the task's, which has started (V2) and does not end before this returns.
    unsafe fn work(&self, raw_accesses: &[RawAccess]) {
        let mut chunk_size = ChunkSize {
            indices: 0,
            since: Instant::now(),
        };
        let Some(first) = self.chunks.take(&mut chunk_size) else {
            return;
        };
        let outcome = catch(|| {
            let mut kept = self.accesses.again();
            // SAFETY: the caller's promise.
            unsafe { self.sweep(&self.body, &mut kept, raw_accesses, first, &mut chunk_size) };
            A::conclude(&mut kept)
        });
        outcome.unwrap_or_else(|error| self.chunks.fail(error));
    }

    /// The body is a parameter of its own so that the compiler knows its captures to be constant.
    ///
    /// # Safety
    /// As for [`Loop::work`], and the chunk is the caller's.
    #[inline(never)]
    unsafe fn sweep(
        &self,
        body: &F,
        kept: &mut A::Kept,
        raw_accesses: &[RawAccess],
        mut chunk: Range<usize>,
        chunk_size: &mut ChunkSize,
    ) {
        // SAFETY: the caller's promise.
        let mut cursor = unsafe { self.accesses.open(kept, &mut Lender(raw_accesses.iter())) };
        loop {
            let ([i, j, first], length) = self.chunks.bounds.stretch(chunk.start, chunk.end);
            for k in first..first + length {
                // SAFETY: the point is in the range (P1), and in this worker's chunk (P2).
                body(R::index([i, j, k]), unsafe {
                    A::item(&mut cursor, [i, j, k])
                });
            }
            chunk.start += length;
            if chunk.is_empty() {
                let Some(next) = self.chunks.take(chunk_size) else {
                    break;
                };
                chunk = next;
            }
        }
        // SAFETY: `kept` is still borrowed.
        unsafe { A::close(cursor) };
    }
}

struct LoopBody<R, A, F> {
    /// The user's values, which are dropped before the task counts as finished.
    work: Option<Arc<Loop<R, A, F>>>,
    /// Those that still hold the work. `None` until the loop starts.
    helpers: Option<Arc<AtomicUsize>>,
}

impl<R, A, F> LoopBody<R, A, F>
where
    R: LoopRange,
    A: LoopAccess<R>,
    F: for<'r> Fn(R::Index, A::Item<'r>) + Send + Sync,
{
    /// # Safety
    /// V2 is seen to, and the job does not end before the returned count is zero.
    unsafe fn start(
        work: &Arc<Loop<R, A, F>>,
        state: &TaskState,
        job: &JobContext<'_>,
    ) -> Arc<AtomicUsize> {
        let count = work.chunks.workers.saturating_sub(1);
        let helpers = Arc::new(AtomicUsize::new(count));
        for _ in 0..count {
            let (work, raw_accesses, waker) = (work.clone(), job.accesses().to_vec(), job.waker());
            let (helpers, context) = (helpers.clone(), state.context());
            let share = move || {
                // SAFETY: the job waits for the count below.
                context.enter(|| unsafe { work.work(&raw_accesses) });
                drop((work, context));
                if helpers.fetch_sub(1, Ordering::AcqRel) == 1 {
                    waker.wake();
                }
            };
            // SAFETY: the body's borrows outlive the job, and so this use of them.
            unsafe { spawn_helper(state.shared(), state.priority(), share) };
        }
        // SAFETY: the caller's promise.
        state.enter(|| unsafe { work.work(job.accesses()) });
        helpers
    }
}

impl<R, A, F> Body for LoopBody<R, A, F>
where
    R: LoopRange,
    A: LoopAccess<R>,
    F: for<'r> Fn(R::Index, A::Item<'r>) + Send + Sync,
{
    type Output = ();

    const KIND: BodyKind = BodyKind::Host;

    fn is_starting(&self) -> bool {
        self.helpers.is_none()
    }

    fn skip(&mut self, _: &Error, state: &TaskState) {
        state.enter(|| discard(self.work.take()));
    }

    unsafe fn poll(&mut self, state: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<()>> {
        let work = (self.work.as_ref()).expect("a job is not polled after it ends");
        // SAFETY: the caller saw to V2, and the count is awaited below.
        let start = || unsafe { Self::start(work, state, job) };
        if self
            .helpers
            .get_or_insert_with(start)
            .load(Ordering::Acquire)
            > 0
        {
            return Poll::Pending;
        }
        let failure = work.chunks.failure.lock().take();
        let dropped = state.enter(|| {
            catch(|| {
                self.work = None;
                Ok(())
            })
        });
        Poll::Ready(failure.map_or(dropped, Err))
    }
}
