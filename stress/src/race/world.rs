//! What the submitters share.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use taskweft::access::FrozenRead;
use taskweft::device::{Driver, DriverCall, Fault, Simulation};
use taskweft::{Context, Frozen, Place};

use super::Args;
use super::block::{Block, View};
use super::body::{Side, Stage};
use super::findings::Findings;
use super::layout::{FROZEN, SHARED_BLOCKS};
use super::record::{Kind, Op, Record};
use crate::common::{Failure, Outcome};
use crate::kernels::bench::mix;
use crate::kernels::race::{Kernels, OPERANDS};

/// Low enough for submitters to meet the limit often, and high enough for workers to steal.
const PENDING_TASKS: usize = 512;
const WORKERS: usize = 4;
/// So small that the unreliable place evicts.
const UNRELIABLE_MEMORY: usize = 4096;
const CALLS_PER_FAULT: u64 = 200;

pub struct World {
    pub ctx: Context,
    pub place: Place,
    /// A second `cpu` place, whose driver calls fail at random.
    pub unreliable: Option<Place>,
    pub faults: bool,
    pub kernels: Kernels,
    pub blocks: Vec<Block>,
    filler: Frozen<[u64]>,
    pub stage: Arc<Stage>,
    pub findings: Arc<Findings>,
    creations: Mutex<Vec<Record>>,
    checked: AtomicU64,
    /// Grows whenever a task is seen to have ended.
    pub pulse: AtomicU64,
    epoch: Instant,
}

impl World {
    pub fn new(args: &Args) -> Outcome<Self> {
        let workers = std::thread::available_parallelism().map_or(1, usize::from);
        let ctx = Context::builder()
            .workers(workers.clamp(WORKERS, 64))
            .max_pending_tasks(PENDING_TASKS)
            .build()?;
        let place = crate::common::open_place(&ctx, &args.place.place)?;
        let index = place
            .name()
            .strip_prefix("cpu:")
            .and_then(|n| n.parse().ok());
        let unreliable = (index.filter(|_| args.faults))
            .map(|index: usize| open_unreliable(&ctx, index ^ 1, args.seed))
            .transpose()?;

        let findings = Arc::<Findings>::default();
        let stage = Arc::new(Stage::new(findings.clone()));
        let kernels = Kernels::new({
            let stage = stage.clone();
            move |program, input, loans| stage.perform(Side::Kernel, program, input, loans)
        });
        for kernel in kernels.all() {
            place.load(kernel).wait()?;
        }

        let create = |id: u16| Block::create(&ctx, id, mix(args.seed) ^ u64::from(id), 0);
        let (mut blocks, creations): (Vec<Block>, Vec<Record>) = (0..SHARED_BLOCKS as u16)
            .map(create)
            .collect::<taskweft::Result<_>>()?;
        blocks[FROZEN].freeze()?;
        let View::Frozen(filler) = blocks[FROZEN].whole().clone() else {
            return Err(Failure::wrong("the frozen block must be a slice"));
        };
        Ok(Self {
            ctx,
            place,
            unreliable,
            faults: args.faults,
            kernels,
            blocks,
            filler,
            stage,
            findings,
            creations: Mutex::new(creations),
            checked: AtomicU64::new(0),
            pulse: AtomicU64::new(0),
            epoch: Instant::now(),
        })
    }

    /// The records of the shared blocks' first contents.
    pub fn take_creations(&self) -> Vec<Record> {
        std::mem::take(
            &mut self
                .creations
                .lock()
                .unwrap_or_else(PoisonError::into_inner),
        )
    }

    /// Fills the kernel's slots that a task has no operand for.
    pub fn spare_slots(&self, op: &Op) -> Vec<FrozenRead<[u64]>> {
        vec![self.filler.read(); OPERANDS - op.operands().count()]
    }

    /// Only such a task can panic, yield or sleep.
    pub fn runs_rust(&self, kind: Kind) -> bool {
        kind != Kind::Device || self.place.info().driver() == Driver::Cpu
    }

    /// Nanoseconds, from one. A shared counter would order the submitters, and hide their races.
    pub fn now(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64 + 1
    }

    /// The times before and after a submission. Whatever starts once this has returned is later.
    pub fn timed<R>(&self, submit: impl FnOnce() -> R) -> (Range<u64>, R) {
        let start = self.now();
        let submitted = submit();
        let end = self.now();
        while self.now() == end {}
        (start..end, submitted)
    }

    pub fn checked(&self) -> u64 {
        self.checked.load(Ordering::Relaxed)
    }

    pub fn set_checked(&self, tasks: u64) {
        self.checked.store(tasks, Ordering::Relaxed);
    }
}

fn open_unreliable(ctx: &Context, index: usize, seed: u64) -> taskweft::Result<Place> {
    use DriverCall::{Allocate, CopyIn, CopyOut, CopyPeer, Launch, Record, Wait};
    let calls = AtomicU64::new(mix(seed));
    let decide = move |call: DriverCall| {
        let fault = match call {
            Allocate => Fault::OutOfMemory,
            CopyIn | CopyOut | CopyPeer | Launch | Record | Wait => Fault::Failed,
            _ => return None,
        };
        let draw = mix(mix(calls.fetch_add(1, Ordering::Relaxed))) >> 32;
        draw.is_multiple_of(CALLS_PER_FAULT).then_some(fault)
    };
    let simulation = Simulation::new()
        .memory(UNRELIABLE_MEMORY)
        .jitter(Duration::from_micros(20), seed)
        .faults(decide);
    let name = format!("cpu:{index}");
    ctx.place_builder(&name).simulate(simulation).open()
}
