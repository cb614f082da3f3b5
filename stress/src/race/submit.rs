//! Hands drafts to the runtime.

use std::sync::Arc;

use fastrand::Rng;
use taskweft::{Access, Group, Result, Task, TaskBuilder};

use super::accesses::{Extra, Plain, declare, loans};
use super::block::{Block, View};
use super::body::Side;
use super::draw::{Artist, Brief, Draft, one_in};
use super::layout::ALL_WORDS;
use super::pending::{Handle, Notebook, Pending, copied};
use super::record::{Fate, Kind, Op};
use super::world::World;
use crate::kernels::race::{Mode, Receipt};

/// Where one step's tasks go.
#[derive(Clone, Copy)]
pub struct Counter<'a> {
    pub world: &'a Arc<World>,
    pub own: &'a [Block],
    pub group: Option<&'a Group>,
    pub fate: Fate,
}

/// A copy of a block's whole contents, once nobody else submits to it.
pub fn last_look(world: &World, block: &Block) -> Pending {
    let op = Op::single(Kind::Upkeep, block.id, ALL_WORDS, Mode::Read);
    Pending::new(op, world.timed(|| copy(&op, block.whole())))
}

fn copy(op: &Op, view: &View) -> Handle {
    match view {
        View::Slice(data) => Handle::Copy(data.to_vec_async()),
        View::Grid(data) => Handle::Copy(data.to_vec_async()),
        View::Frozen(data) => Handle::Ended(Box::new(copied(op, data))),
    }
}

impl Counter<'_> {
    /// Submits a random task that brings `tasks - 1` more with it, as its input or its descendants.
    pub fn step(self, rng: &mut Rng, tasks: u64) -> Result<Pending> {
        if tasks == 1 {
            let brief = Brief::random(rng, self.world, self.fate);
            return self.submit(rng, brief, None, 0);
        }
        let sure = Brief::sure_to_run(Kind::Host);
        if self.fate == Fate::Spared && rng.bool() {
            return self.submit(rng, sure, None, tasks - 1);
        }
        let outside = Self {
            group: None,
            ..self
        };
        let mut producer = outside.submit(rng, sure, None, tasks - 2)?;
        let input = match &mut producer.handle {
            Handle::Host(task, _) => task.take(),
            _ => None,
        };
        let mut brief = Brief::random(rng, self.world, self.fate);
        // Neither a copy nor a receipt that gets lost could show the input.
        if brief.kind != Kind::Device {
            brief.kind = Kind::Host;
        }
        Ok(Pending {
            producer: Some(Box::new(producer)),
            ..self.submit(rng, brief, input, 0)?
        })
    }

    fn submit(
        self,
        rng: &mut Rng,
        brief: Brief,
        input: Option<Task<u64>>,
        descendants: u64,
    ) -> Result<Pending> {
        let priority = one_in(rng, 16).then(|| rng.i32(-2..=2));
        let Self { world, own, .. } = self;
        let draft: Draft<'_> = Artist {
            rng,
            world,
            own,
            brief,
        }
        .draw();
        let op = draft.op;
        if op.kind == Kind::Copy {
            return Ok(Pending::new(op, world.timed(|| copy(&op, draft.views[0]))));
        }
        let (plain, reducers) = declare(&draft);
        let order = Order {
            counter: self,
            op,
            priority,
            descendants,
        };
        match input {
            Some(input) => order.place(plain, (reducers, input)),
            None if reducers.is_empty() => order.place(plain, ()),
            None => order.place(plain, reducers),
        }
    }
}

/// One task on its way to the runtime.
struct Order<'a> {
    counter: Counter<'a>,
    op: Op,
    priority: Option<i32>,
    descendants: u64,
}

impl Order<'_> {
    fn place<E: Extra>(&self, plain: Plain, extra: E) -> Result<Pending> {
        match self.op.kind.is_kernel() {
            true => self.on_device(plain, extra),
            false => Ok(self.on_host(plain, extra)),
        }
    }

    fn task<A: Access>(&self, accesses: A) -> TaskBuilder<'_, 'static, A> {
        let task = match self.counter.group {
            Some(group) => group.task(accesses),
            None => self.counter.world.ctx.task(accesses),
        };
        self.priority.into_iter().fold(task, TaskBuilder::priority)
    }

    fn on_host<E: Extra>(&self, plain: Plain, extra: E) -> Pending {
        let (program, descendants) = (self.op.program, self.descendants);
        let notebook = Notebook::default();
        let (world, own_notebook) = (self.counter.world.clone(), notebook.clone());
        let (time, task) = self.counter.world.timed(|| {
            self.task((plain, extra)).run(move |(plain, extra)| {
                let child = (descendants > 0).then(|| beget(&world, program.seed, descendants));
                let mut loans = loans(plain);
                let input = E::unpack(extra, &mut loans);
                let receipt = world.stage.perform(Side::Host, &program, input, &mut loans);
                let mut notes = own_notebook.open();
                (notes.receipt, notes.child) = (Some(receipt), child.flatten());
                program.result(&receipt)
            })
        });
        Pending::new(self.op, (time, Handle::Host(Some(task), notebook)))
    }

    fn on_device<E: Extra>(&self, plain: Plain, extra: E) -> Result<Pending> {
        let world = self.counter.world;
        let unreliable = world.unreliable.as_ref();
        let place = unreliable.filter(|_| self.op.kind == Kind::Unreliable);
        let receipt = world.ctx.data_from_shape::<u64>(&[Receipt::LEN])?;
        let spare = world.spare_slots(&self.op);
        let task = self.task((receipt.overwrite(), plain, extra, spare));
        let mut task = task.on(place.unwrap_or(&world.place));
        if !E::HAS_INPUT {
            task = task.arg(0u64);
        }
        let (task, kernel) = (
            self.op.program.pass_to(task),
            world.kernels.of(&self.op.program),
        );
        let (time, launch) = world.timed(|| task.launch(kernel));
        let handle = Handle::Logged(launch, receipt.into_vec_async());
        Ok(Pending::new(self.op, (time, handle)))
    }
}

/// Submits from inside a task.
fn beget(world: &Arc<World>, seed: u64, tasks: u64) -> Option<Box<Pending>> {
    let counter = Counter {
        world,
        own: &[],
        group: None,
        fate: Fate::Spared,
    };
    let child = counter.step(&mut Rng::with_seed(!seed), tasks);
    child
        .map_err(|error| world.findings.add(error))
        .ok()
        .map(Box::new)
}
