//! A loop on the host's workers.
//!
//! The task's job and its helpers take chunks of indices from one counter. The job then suspends
//! until the helpers have left, so no worker waits for another for more than a moment.

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;
use std::task::Poll;

use taskweft_scheduler::{JobContext, RawAccess, Recycled, RecycledArc, discard};

use super::chunks::{Chunks, Pace};
use super::crew::{Crew, Share};
use super::items::LoopAccess;
use super::range::{Bounds, LoopRange};
use super::strips::{Code, STRIP};
use super::tree::MergeTree;
use crate::api::task::{Prepared, TaskBuilder};
use crate::base::error::{Error, Result, catch};
use crate::core::access::{Declare, Lender, data_accesses};
use crate::core::shared::Shared;
use crate::core::task::{Body, BodyKind, Task, TaskContext, TaskPermit, TaskSpec, TaskState};
use crate::layers::graph::{GraphBuilder, HostJob, RepeatJob};

impl<'a, 'body, A> TaskBuilder<'a, 'body, A> {
    /// Submits the task as a loop that calls the body once for each index, on all free workers.
    ///
    /// Each index gets all of the data that the task reads, its own element of the data that it writes,
    /// and an accumulator for each reduction: see [`LoopAccess`]. The task is refused if the range does
    /// not fit the written data. A panic, or its group's cancellation or deadline, ends the loop early
    /// and fails the task.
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

impl<A> TaskBuilder<'_, '_, A> {
    /// Adds the [loop](Self::parallel_for) to a [`Graph`](crate::Graph) instead of submitting it. If the
    /// range does not fit, [`build`](GraphBuilder::build) fails.
    pub fn record_parallel_for<R, F>(mut self, graph: &mut GraphBuilder, range: R, body: F)
    where
        R: LoopRange,
        A: LoopAccess<R>,
        F: for<'r> Fn(R::Index, A::Item<'r>) + Send + Sync + 'static,
    {
        let recipe = Recipe::<R, A, F>::new(&mut self.spec, range.bounds(), body);
        graph.add_loop(&self.spec.state, &self.spec.accesses, recipe);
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
    let body = LoopBody::Due(Recipe::<R, A, F>::new(&mut spec, bounds, body));
    // SAFETY: the caller's promise.
    unsafe { spec.submit_unchecked(permit, |_| body) }
}

/// What is the same each time that a loop runs.
struct Recipe<R, A, F> {
    accesses: A,
    body: RecycledArc<F>,
    bounds: Bounds,
    count: usize,
    is_ordered: bool,
    _range: PhantomData<fn(R)>,
}

impl<R: LoopRange, A: LoopAccess<R>, F> Recipe<R, A, F> {
    /// Refuses the task if the range does not fit.
    fn new(spec: &mut TaskSpec<'_, A>, bounds: Bounds, body: F) -> Self {
        let count = (spec.accesses.fit(&bounds)).and_then(|()| bounds.count());
        let count = count.unwrap_or_else(|error| {
            spec.state.refuse(error);
            0
        });
        let mut is_ordered = false;
        spec.accesses.visit_ordinals(&mut |_| is_ordered = true);
        Self {
            accesses: spec.accesses.clone(),
            body: RecycledArc::new(body),
            bounds,
            count,
            is_ordered,
            _range: PhantomData,
        }
    }
}

impl<R, A, F> RepeatJob for Recipe<R, A, F>
where
    R: LoopRange,
    A: LoopAccess<R>,
    F: for<'r> Fn(R::Index, A::Item<'r>) + Send + Sync + 'static,
{
    fn again(&self) -> Box<dyn HostJob> {
        let copy = Self {
            accesses: self.accesses.clone(),
            body: self.body.clone(),
            bounds: self.bounds.clone(),
            ..*self
        };
        Box::new(LoopBody::Due(copy))
    }
}

/// A loop that has started.
struct Loop<R, A: Declare, F> {
    recipe: Recipe<R, A, F>,
    chunks: Chunks,
    /// The accumulators of its blocks, if it has an ordered reduction.
    tree: Option<MergeTree<A::Kept>>,
    crew: Crew,
    /// These two are the task's, and outlast the loop.
    raw_accesses: NonNull<[RawAccess]>,
    shared: NonNull<Shared>,
    context: TaskContext,
    priority: i32,
}

// SAFETY: the pointers are only read through, and what they point to is `Sync`.
unsafe impl<R, A: Declare, F> Send for Loop<R, A, F> where Recipe<R, A, F>: Send {}
// SAFETY: as for `Send`. The tree hands its accumulators, which are `Send`, from thread to thread.
unsafe impl<R, A: Declare, F> Sync for Loop<R, A, F> where Recipe<R, A, F>: Sync {}

impl<R, A, F> Share for Loop<R, A, F>
where
    R: LoopRange,
    A: LoopAccess<R>,
    F: for<'r> Fn(R::Index, A::Item<'r>) + Send + Sync,
{
    fn help(&self) {
        if self.chunks.has_more() {
            (0..2).for_each(|_| self.call_helper());
        } else if self.chunks.is_idle() {
            return self.crew.vacate();
        }
        // SAFETY: H1.
        self.context.enter(|| unsafe { self.work() });
    }
}

impl<R, A, F> Loop<R, A, F>
where
    R: LoopRange,
    A: LoopAccess<R>,
    F: for<'r> Fn(R::Index, A::Item<'r>) + Send + Sync,
{
    fn new(recipe: Recipe<R, A, F>, state: &TaskState, job: &JobContext<'_>) -> Self {
        // A body that writes no data works through atomics, locks and calls, which are not vectorised.
        // SAFETY: the accesses of a task that is being polled are granted.
        let writes = unsafe { data_accesses(job.accesses()) }.any(|access| access.writes());
        let code = writes.then_some(Code(Self::sweep as *const () as usize));
        let chunks = Chunks::new(recipe.count, state.shared().workers, code);
        let waits_for_all = state.claim().is_none() && state.priority() == 0;
        Self {
            tree: recipe.is_ordered.then(|| MergeTree::new(chunks.blocks())),
            crew: Crew::new(chunks.workers.saturating_sub(1), waits_for_all),
            recipe,
            chunks,
            raw_accesses: job.accesses().into(),
            shared: state.shared().into(),
            context: state.context(),
            priority: state.priority(),
        }
    }

    fn call_helper(&self) {
        // SAFETY: only the job and its helpers have the loop, which stays in its box until the crew's end.
        unsafe { self.crew.call(self.shared.as_ref(), self.priority, self) };
    }

    /// Runs chunks until none is left.
    ///
    /// # Safety
    /// The task has started (V2), and does not end before this returns.
    unsafe fn work(&self) {
        let group = self.context.membership().and_then(|own| own.group());
        let mut pace = self.chunks.enter(group.map(|group| &**group));
        let accumulate = |pace: &mut Pace<'_>| {
            let first = self.chunks.take(pace)?;
            let mut kept = self.recipe.accesses.again();
            // SAFETY: the caller's promise.
            unsafe { self.sweep(&self.recipe.body, &mut kept, first, pace) };
            (!self.chunks.is_stopped()).then_some(kept)
        };
        let outcome = catch(|| {
            let Some(tree) = &self.tree else {
                return accumulate(&mut pace).map_or(Ok(()), |mut kept| A::conclude(&mut kept));
            };
            while let Some(block) = self.chunks.take_block(&mut pace)
                && let Some(kept) = accumulate(&mut pace)
            {
                if let Some(mut all) = tree.add(block, kept, A::merge) {
                    return A::conclude(&mut all);
                }
            }
            Ok(())
        });
        outcome.unwrap_or_else(|error| self.chunks.fail(error));
        // First, so that whoever is asked for work can call for a helper.
        self.crew.vacate();
        self.chunks.leave();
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
        mut chunk: Range<usize>,
        pace: &mut Pace<'_>,
    ) {
        let (
            Recipe {
                accesses, bounds, ..
            },
            chunks,
        ) = (&self.recipe, &self.chunks);
        // SAFETY: the caller's promise.
        let mut cursor =
            unsafe { accesses.open(kept, &mut Lender(self.raw_accesses.as_ref().iter())) };
        loop {
            let ([i, j, first], length) = bounds.stretch(chunk.start, chunk.end);
            let mut run = |indices: Range<usize>| {
                for k in indices {
                    // SAFETY: the point is in the range (P1), and in this worker's chunk (P2).
                    body(R::index([i, j, k]), unsafe {
                        A::item(&mut cursor, [i, j, k])
                    });
                }
            };
            let (mut next, end) = (first, first + length);
            let (has_strips, mut is_asked) = (pace.has_strips, false);
            while has_strips && end - next > STRIP && !is_asked {
                run(next..next + STRIP);
                (next, is_asked) = (next + STRIP, chunks.is_asked());
            }
            if !is_asked {
                run(next..end);
                (next, is_asked) = (end, has_strips && chunks.is_asked());
            }
            chunk.start += next - first;
            if is_asked && !chunk.is_empty() {
                chunks.give_back(chunk.clone(), pace);
                chunk.start = chunk.end;
                self.call_helper();
            }
            if chunk.is_empty() {
                let Some(next) = chunks.take(pace) else {
                    break;
                };
                chunk = next;
            }
        }
        // SAFETY: `kept` is still borrowed.
        unsafe { A::close(cursor) };
    }
}

/// It holds the user's values, which are dropped before the task counts as finished.
enum LoopBody<R, A: Declare, F> {
    Due(Recipe<R, A, F>),
    /// The job has done its own part.
    Started(Recycled<Loop<R, A, F>>),
    Over,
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
        matches!(self, Self::Due(_))
    }

    fn skip(&mut self, _: &Error, state: &TaskState) {
        state.enter(|| discard(std::mem::replace(self, Self::Over)));
    }

    unsafe fn poll(&mut self, state: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<()>> {
        let mut work = match std::mem::replace(self, Self::Over) {
            Self::Due(recipe) => {
                let work = Recycled::new(|| Loop::new(recipe, state, job));
                work.call_helper();
                // SAFETY: the caller saw to V2, and the crew's end is awaited below.
                state.enter(|| unsafe { work.work() });
                work
            }
            Self::Started(work) => work,
            Self::Over => unreachable!("a job is not polled after it ends"),
        };
        if work.crew.poll_end(|| job.waker()).is_pending() {
            *self = Self::Started(work);
            return Poll::Pending;
        }
        let failure = work.chunks.take_failure();
        let dropped = state.enter(|| {
            catch(|| {
                drop(work);
                Ok(())
            })
        });
        Poll::Ready(failure.map_or(dropped, Err))
    }
}

/// A graph keeps the user's values, so a recorded loop that is skipped has none to drop.
impl<R, A, F> HostJob for LoopBody<R, A, F>
where
    R: LoopRange,
    A: LoopAccess<R>,
    F: for<'r> Fn(R::Index, A::Item<'r>) + Send + Sync,
{
    fn has_yet_to_start(&self) -> bool {
        self.is_starting()
    }

    unsafe fn resume(&mut self, state: &TaskState, job: &mut JobContext<'_>) -> Poll<Result<()>> {
        // SAFETY: the caller's promise.
        unsafe { self.poll(state, job) }
    }
}
