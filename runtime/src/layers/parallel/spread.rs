//! A loop over several places: a graph of one launch per block, replayed once.

use std::ops::Range;

use super::cutter::Cutter;
use super::items::LoopAccess;
use super::range::{Bounds, LoopRange};
use crate::api::device::{Cut, DeviceTaskBuilder, SubmitLoop};
use crate::base::error::{Error, Result};
use crate::core::access::{Access, DeviceAccess, Sink, data_accesses, refusal};
use crate::core::device::{Block, RepeatLaunch};
use crate::core::kernel::Kernel;
use crate::core::membership::Membership;
use crate::core::task::{Task, TaskState};
use crate::layers::graph::{Blocks, GraphBuilder, submit_replay};

/// A loop is cut into no more launches than this, since all are described before any is sent.
const MOST_BLOCKS: usize = 1 << 16;

/// A loop that can be cancelled issues this many blocks for each stream: one runs, and one is ready.
const BLOCKS_PER_STREAM: usize = 2;

/// How a [loop](DeviceTaskBuilder::over)'s outermost axis is shared among places.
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
    /// Makes the task a loop whose outermost axis is cut into blocks, which are shared among all the
    /// places given to [`on_any`](crate::TaskBuilder::on_any). [`launch`](Self::launch),
    /// [`prepare`](Self::prepare), [`record`](Self::record) and their unchecked forms then launch the
    /// kernel once for each block.
    ///
    /// A launch gets only its block's rows of the data that the task writes, all of the data that it
    /// reads unless the read has a [halo](crate::access::Read::halo), and an accumulator for each
    /// reduction. After the task's own scalars come two `u64`s for each axis, outermost first: the
    /// launch's first index and its number of indices. Those numbers, innermost first, are also its
    /// [items](Self::items).
    ///
    /// ```
    /// use taskweft::{Kernel, Spread};
    ///
    /// # let ctx = taskweft::Context::new()?;
    /// let twice = Kernel::new("twice").rust(|call| {
    ///     call.write::<u32>(0)?.iter_mut().for_each(|x| *x *= 2);
    ///     Ok(())
    /// });
    /// let places = [ctx.place("cpu:0")?, ctx.place("cpu:1")?];
    /// let (x, mut step) = (ctx.data(vec![1u32, 2, 3]), ctx.graph_builder());
    /// ctx.task(x.write()).on_any(&places).over(0..3, Spread::Blocked).record(&mut step, &twice);
    /// let step = step.build()?;
    /// step.replay();
    /// step.replay();
    /// assert_eq!(x.to_vec()?, [4, 8, 12]);
    /// # Ok::<(), taskweft::Error>(())
    /// ```
    pub fn over<R>(mut self, range: R, spread: Spread) -> Self
    where
        R: LoopRange,
        A: LoopAccess<R>,
    {
        self.forgo_host("a loop or a graph");
        let (state, places) = (&mut self.spec.state, self.launch.places.len());
        // A task with no place is refused already.
        let made = (state.check_refusal())
            .and_then(|()| cut(&self.spec.accesses, &range.bounds(), spread, places));
        self.cut = made.map_err(|why| state.refuse(why)).ok().map(Box::new);
        self
    }

    /// Submits the task as a loop: it is short for [`over`](Self::over) and [`launch`](Self::launch).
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
        self.over(range, spread).launch(kernel)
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
        // SAFETY: the caller's promise.
        unsafe { self.over(range, spread).launch_unchecked(kernel) }
    }
}

fn cut<R: LoopRange, A: LoopAccess<R>>(
    accesses: &A,
    bounds: &Bounds,
    spread: Spread,
    places: usize,
) -> Result<Cut> {
    let spares_data = examine(accesses)?;
    accesses.fit(bounds)?;
    let outermost = if bounds.count()? == 0 {
        &(0..0)
    } else {
        &bounds.axes()[0]
    };
    let mut cutter = Cutter::new(bounds);
    accesses.cut(&mut cutter)?;
    let block = |(number, rows): (usize, &Range<usize>)| {
        let axes = || [rows].into_iter().chain(&bounds.axes()[1..]);
        let mut items = [1; 3];
        for (item, axis) in items.iter_mut().zip(axes().rev()) {
            *item = axis.len();
        }
        let scalars = axes().flat_map(|axis| [axis.start as u64, axis.len() as u64]);
        Block {
            accesses: cutter.accesses_of(rows),
            place: number % places,
            items,
            scalars: scalars.collect(),
        }
    };
    let rows = spread.blocks(outermost, places)?;
    Ok(Cut {
        blocks: rows.iter().enumerate().map(block).collect(),
        spares_data,
        join,
    })
}

fn join(state: &TaskState, launch: &RepeatLaunch, blocks: &[Block]) -> Result<SubmitLoop> {
    // The nodes have the loop's options, but not its group.
    let mut node_state = TaskState::new(state.shared());
    node_state.set_options(&state.copy_options());
    let mut graph = GraphBuilder::new(state.shared());
    graph.add_blocks(&node_state, launch, blocks);
    let count = blocks.len();
    let ahead = match state.own_group().is_some() || Membership::is_inherited() {
        true => BLOCKS_PER_STREAM * launch.most_streams() * launch.places(),
        false => count,
    };
    let definition = graph.build_loop(Blocks { count, ahead })?.into_definition();
    Ok(Box::new(|state, permit| {
        submit_replay(definition, state, permit)
    }))
}

/// Refuses data that is named twice, which no single block need show. True if some is `intact_if_skipped`.
fn examine(accesses: &impl Access) -> Result<bool> {
    let mut raw_accesses = Vec::new();
    accesses.declare(&mut Sink {
        push: |access| raw_accesses.push(access),
        on_device: true,
        in_order: false,
    });
    // SAFETY: T3, by the accesses' handles.
    let (why, mut data) = unsafe { (refusal(&raw_accesses), data_accesses(&raw_accesses)) };
    why.map_or(Ok(()), Err)?;
    Ok(data.any(|access| access.poisons(true) && !access.poisons(false)))
}
