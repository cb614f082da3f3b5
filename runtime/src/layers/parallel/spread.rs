//! A loop over several places: a graph of one launch per block, replayed once.

use std::ops::Range;

use super::cutter::{Cutter, node_state};
use super::items::LoopAccess;
use super::range::{Bounds, LoopRange};
use crate::api::device::DeviceTaskBuilder;
use crate::base::error::{Error, Result, catch};
use crate::core::access::{Access, DeviceAccess, Sink, refusal};
use crate::core::device::RepeatLaunch;
use crate::core::group::Membership;
use crate::core::kernel::Kernel;
use crate::core::task::{Task, TaskState};
use crate::layers::graph::{Blocks, Graph, GraphBuilder, submit_replay};

/// A loop is cut into no more launches than this, since all are described before any is sent.
const MOST_BLOCKS: usize = 1 << 16;

/// A loop that can be cancelled issues this many blocks for each stream: one runs, and one is ready.
const BLOCKS_PER_STREAM: usize = 2;

/// How a [loop](DeviceTaskBuilder::parallel_for)'s outermost axis is shared among places.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Spread {
    /// One block for each place, all about equally long.
    Blocked,
    /// Blocks of this many indices, dealt to the places in turn. There may be 65,536 blocks at most.
    Cyclic(usize),
}

impl Spread {
    fn blocks(self, axis: &Range<usize>, places: usize) -> Result<Vec<Range<usize>>> {
        let (count, length, longer) = match self {
            Self::Blocked => (places, axis.len() / places, axis.len() % places),
            Self::Cyclic(0) => return Err(Error::invalid("a block needs at least one index")),
            Self::Cyclic(length) => (axis.len().div_ceil(length), length, 0),
        };
        if count > MOST_BLOCKS {
            return Err(Error::invalid(format!(
                "it has {count} blocks, and may have {MOST_BLOCKS}; make them longer"
            )));
        }
        let edge = |block: usize| {
            let before = block.saturating_mul(length) + block.min(longer);
            axis.start + before.min(axis.len())
        };
        let blocks = (0..count).map(|block| edge(block)..edge(block + 1));
        Ok(blocks.filter(|block| !block.is_empty()).collect())
    }
}

impl<A: DeviceAccess> DeviceTaskBuilder<'_, A> {
    /// Submits the task as a loop whose outermost axis is cut into blocks, with one
    /// [launch](Self::launch) for each, shared among all the places given to
    /// [`on_any`](crate::TaskBuilder::on_any).
    ///
    /// A launch gets all of the data that the task reads, only its block's rows of the data that it
    /// writes, and its place's accumulator for each reduction. After the task's own scalars come two
    /// `u64`s for each axis, outermost first: the launch's first index and its number of indices.
    /// Those numbers, innermost first, are also its [items](Self::items).
    ///
    /// ```
    /// use taskweft::{Kernel, Spread};
    ///
    /// # let ctx = taskweft::Context::new()?;
    /// let ramp = Kernel::new("ramp").rust(|call| {
    ///     let first: u64 = call.scalar(0)?;
    ///     call.write::<u64>(0)?.iter_mut().zip(first..).for_each(|(x, i)| *x = i);
    ///     Ok(())
    /// });
    /// let places = [ctx.place("cpu:0")?, ctx.place("cpu:1")?];
    /// let x = ctx.data_from_shape::<u64>(&[5])?;
    /// ctx.task(x.overwrite()).on_any(&places).parallel_for(0..5, Spread::Blocked, &ramp);
    /// assert_eq!(x.to_vec()?, [0, 1, 2, 3, 4]);
    /// # Ok::<(), taskweft::Error>(())
    /// ```
    pub fn parallel_for<R>(self, range: R, spread: Spread, kernel: &Kernel) -> Task<()>
    where
        R: LoopRange,
        A: LoopAccess<R>,
    {
        self.submit_loop(range, spread, kernel, false)
    }

    /// Like [`parallel_for`](Self::parallel_for), with any implementation of the kernel.
    ///
    /// # Safety
    /// As for [`launch_unchecked`](Self::launch_unchecked), for each launch.
    pub unsafe fn parallel_for_unchecked<R>(
        self,
        range: R,
        spread: Spread,
        kernel: &Kernel,
    ) -> Task<()>
    where
        R: LoopRange,
        A: LoopAccess<R>,
    {
        self.submit_loop(range, spread, kernel, true)
    }

    fn submit_loop<R>(self, range: R, spread: Spread, kernel: &Kernel, unchecked: bool) -> Task<()>
    where
        R: LoopRange,
        A: LoopAccess<R>,
    {
        let (mut spec, launch) = self.into_repeatable(kernel, unchecked);
        let (state, accesses) = (&spec.state, &spec.accesses);
        // Recording calls the identity of each reduction, which is the user's code.
        let graph = catch(|| record(state, accesses, &range.bounds(), spread, &launch));
        let permit = spec.admit();
        match graph {
            Ok(graph) => submit_replay(graph.into_definition(), spec.state, permit),
            Err(error) => {
                // As a task with the loop's accesses, it poisons what the loop would have written.
                spec.state.refuse(error);
                // SAFETY: the body borrows nothing.
                unsafe { spec.submit_closure(permit, |_| Ok(())) }
            }
        }
    }
}

fn record<R: LoopRange, A: LoopAccess<R>>(
    state: &TaskState,
    accesses: &A,
    bounds: &Bounds,
    spread: Spread,
    launch: &RepeatLaunch,
) -> Result<Graph> {
    state.check_refusal()?;
    check_repeats(accesses)?;
    accesses.fit(bounds)?;
    let outermost = if bounds.count()? == 0 {
        &(0..0)
    } else {
        &bounds.axes()[0]
    };
    let blocks = spread.blocks(outermost, launch.places())?;
    let mut cutter = Cutter {
        state,
        places: launch.places().min(blocks.len()),
        launches: blocks.into_iter().map(|rows| (rows, Vec::new())).collect(),
        combines: Vec::new(),
    };
    accesses.cut(&mut cutter)?;
    let mut graph = GraphBuilder::new(state.shared());
    for (block, (rows, buffers)) in cutter.launches.iter().enumerate() {
        let axes = || [rows].into_iter().chain(&bounds.axes()[1..]);
        let mut items = [1; 3];
        for (item, axis) in items.iter_mut().zip(axes().rev()) {
            *item = axis.len();
        }
        let scalars = axes().flat_map(|axis| [axis.start as u64, axis.len() as u64]);
        let launch = launch.narrowed(block % cutter.places, items, scalars);
        graph.add_launch(&node_state(state), buffers, launch);
    }
    (cutter.combines.into_iter()).for_each(|combine| combine(&mut graph));
    let count = cutter.launches.len();
    let ahead = match state.own_group().is_some() || Membership::is_inherited() {
        true => BLOCKS_PER_STREAM * launch.most_streams() * cutter.places,
        false => count,
    };
    graph.build_loop(Blocks { count, ahead })
}

/// The launches cannot show every repeat: they get accumulators for reductions, and there may be none.
fn check_repeats(accesses: &impl Access) -> Result<()> {
    let mut raw_accesses = Vec::new();
    accesses.declare(&mut Sink {
        push: |access| raw_accesses.push(access),
        on_device: true,
        in_order: false,
    });
    // SAFETY: T3, by the accesses' handles.
    unsafe { refusal(&raw_accesses) }.map_or(Ok(()), Err)
}
