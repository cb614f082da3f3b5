//! Records a graph of random tasks, and binds it to other data and scalars.

use fastrand::Rng;
use taskweft::access::{Read, Write};
use taskweft::{Access, Bindings, Context, Data, Graph, GraphBuilder, Result};

use super::accesses::{Plain, declare, loans};
use super::block::{Block, View};
use super::body::Side;
use super::draw::{Artist, Brief, one_in};
use super::layout::{FRAGILE, ROBUST};
use super::outline::{Condition, Outline, Run, Step, holds};
use super::record::{Fate, Kind, Op};
use super::world::World;
use crate::kernels::race::{Journal, Mishap, Mode, Parameters, Program};

/// A graph before it is recorded.
pub struct Sketch {
    pub outline: Outline,
    /// Its tasks may name fragile blocks. It has no control flow, since a journal that has failed would
    /// not tell in which pass.
    pub is_exposed: bool,
    pub ops: Vec<Op>,
    accesses: Vec<Plain>,
    parameters: Vec<Parameters>,
}

/// A graph's tasks as they were recorded or bound, and the data that is theirs alone.
pub struct Cast {
    pub ops: Vec<Op>,
    pub journals: Vec<Data<[u64]>>,
    /// A host task's program is data, so that it can be bound.
    programs: Vec<Data<Program>>,
}

impl Cast {
    /// Each task has room for so many runs. The `fuse` is a run that panics.
    pub fn new(ctx: &Context, ops: Vec<Op>, runs: &[u64], fuse: Option<Run>) -> Self {
        let journal = |(task, &runs): (usize, &u64)| {
            let fuse = fuse.filter(|run| run.task == task).map(|run| run.entry);
            ctx.data(Journal::empty(runs, fuse))
        };
        Self {
            journals: runs.iter().enumerate().map(journal).collect(),
            programs: ops.iter().map(|op| ctx.value(op.program)).collect(),
            ops,
        }
    }
}

impl Sketch {
    pub fn draw(rng: &mut Rng, world: &World, own: &[Block]) -> Self {
        let is_exposed = world.faults && one_in(rng, 3);
        let has_control = !is_exposed && !one_in(rng, 4);
        let outline = Outline::draw(rng, has_control);
        let draw = |&kind: &Kind| {
            let brief = Brief {
                kind,
                // So that it leaves robust blocks intact if it never starts.
                fate: match world.faults {
                    true => Fate::MayBeCancelled,
                    false => Fate::Spared,
                },
                exposed: is_exposed && one_in(rng, 3),
                recorded: true,
            };
            let mut draft = Artist {
                rng,
                world,
                own,
                brief,
            }
            .draw();
            (draft.op.kind, draft.op.fate) = (kind, Fate::Spared);
            let program = &mut draft.op.program;
            program.has_journal = true;
            // Failures within a run of launches would be too rare. Only a reader may panic in a loop.
            if world.faults && one_in(rng, 5) {
                if !is_exposed {
                    (program.operands.iter_mut()).for_each(|operand| operand.mode = Mode::Read);
                } else if brief.exposed && kind.is_kernel() && world.runs_rust(kind) {
                    program.mishap = Mishap::Panic;
                }
            }
            // Its journal will not tell whether it panicked or was skipped, so both must do the same.
            for operand in &mut program.operands {
                let is_fragile = FRAGILE.contains(&operand.block.into());
                operand.intact &= !(is_fragile && program.mishap == Mishap::Panic);
            }
            (draft.op, declare(&draft).0)
        };
        let (ops, accesses): (Vec<Op>, _) = outline.kinds.iter().map(draw).unzip();
        Self {
            parameters: ops.iter().map(|op| Parameters::new(&op.program)).collect(),
            outline,
            is_exposed,
            ops,
            accesses,
        }
    }

    /// The same tasks with other seeds, and perhaps with each robust block in the place of another.
    pub fn vary(&self, rng: &mut Rng) -> Vec<Op> {
        // Blocks two apart have the same shape.
        let shift = 2 * rng.usize(..ROBUST.len() / 2) * usize::from(rng.bool());
        let mut ops = self.ops.clone();
        for Op { program, .. } in &mut ops {
            program.seed = rng.u64(..);
            for operand in &mut program.operands {
                let block = usize::from(operand.block);
                if operand.mask != 0 && ROBUST.contains(&block) {
                    operand.block = (ROBUST.start + (block + shift) % ROBUST.len()) as u16;
                }
            }
        }
        ops
    }

    pub fn record(&self, world: &World, cast: &Cast) -> Result<Graph> {
        let recorder = Recorder {
            sketch: self,
            world,
            cast,
        };
        recorder.graph(&self.outline.steps)
    }

    /// What puts a [variation](Self::vary) in the place of the cast that was recorded.
    pub fn bindings(&self, world: &World, recorded: &Cast, new: &Cast) -> Bindings {
        let (mut bindings, mut is_bound) = (Bindings::new(), [false; ROBUST.end]);
        for (task, (old, op)) in recorded.ops.iter().zip(&new.ops).enumerate() {
            bindings = bindings.data(&recorded.journals[task], &new.journals[task]);
            bindings = match op.kind {
                Kind::Device => self.parameters[task].bind(bindings, &op.program),
                _ => bindings.data(&recorded.programs[task], &new.programs[task]),
            };
            for ((_, from), (_, to)) in old.operands().zip(op.operands()) {
                let [from, to] = [from.block, to.block].map(usize::from);
                if from != to && !std::mem::replace(&mut is_bound[from], true) {
                    bindings = match (world.blocks[from].whole(), world.blocks[to].whole()) {
                        (View::Slice(from), View::Slice(to)) => bindings.data(from, to),
                        (View::Grid(from), View::Grid(to)) => bindings.data(from, to),
                        _ => unreachable!("robust blocks are never frozen, and these are alike"),
                    };
                }
            }
        }
        bindings
    }
}

/// A condition's journal, operands and program, and the journal that it watches.
type Tested = (Write<[u64]>, Plain, Read<Program>, Read<[u64]>);

struct Recorder<'a> {
    sketch: &'a Sketch,
    world: &'a World,
    cast: &'a Cast,
}

impl Recorder<'_> {
    fn graph(&self, steps: &[Step]) -> Result<Graph> {
        let mut graph = self.world.ctx.graph_builder();
        for step in steps {
            let nested = match step {
                Step::Task(task) => {
                    self.task(*task, &mut graph);
                    continue;
                }
                Step::Nest(body) => self.graph(body)?,
                Step::Repeat(passes, body) => self.graph(body)?.repeat(*passes)?,
                Step::While(condition, body) => {
                    let (accesses, test) = self.condition(*condition);
                    self.graph(body)?.repeat_while(accesses, test)?
                }
                Step::Branch(condition, then, otherwise) => {
                    let (accesses, test) = self.condition(*condition);
                    let otherwise = otherwise.as_ref().map(|own| self.graph(own)).transpose()?;
                    Graph::branch(accesses, test, &self.graph(then)?, otherwise.as_ref())?
                }
            };
            if steps.len() == 1 && !matches!(step, Step::Nest(_)) {
                return Ok(nested);
            }
            graph.nest(&nested);
        }
        graph.build()
    }

    fn condition(
        &self,
        Condition { task, watches }: Condition,
    ) -> (Tested, impl Fn(<Tested as Access>::Ref<'_>) -> bool + use<>) {
        let accesses = (
            self.journal(task),
            self.sketch.accesses[task].clone(),
            self.cast.programs[task].read(),
            self.cast.journals[watches].read(),
        );
        let stage = self.world.stage.clone();
        let test = move |(journal, plain, program, watched): <Tested as Access>::Ref<'_>| {
            let (tests, watched) = (Journal::runs(journal), Journal::runs(watched));
            Journal::add(journal, program, |program| {
                stage.perform(Side::Host, program, watched, &mut loans(plain))
            });
            holds(program.seed, tests, watched)
        };
        (accesses, test)
    }

    /// Where tasks can be skipped one by one, a journal fails with its task.
    fn journal(&self, task: usize) -> Write<[u64]> {
        let access = self.cast.journals[task].write();
        match self.sketch.is_exposed {
            true => access,
            false => access.intact_if_skipped(),
        }
    }

    fn task(&self, task: usize, graph: &mut GraphBuilder) {
        let (world, op) = (self.world, &self.cast.ops[task]);
        let (journal, plain) = (self.journal(task), self.sketch.accesses[task].clone());
        if op.kind == Kind::Device {
            let launch = world.ctx.task((journal, plain, world.spare_slots(op)));
            let launch = launch.on(&world.place).arg(0u64);
            let launch = self.sketch.parameters[task].pass_to(launch, &op.program);
            return launch.record(graph, world.kernels.of(&op.program));
        }
        let (stage, program) = (world.stage.clone(), self.cast.programs[task].read());
        let task = world.ctx.task((journal, plain, program));
        task.record(graph, move |(journal, plain, program)| {
            Journal::add(journal, program, |program| {
                stage.perform(Side::Host, program, 0, &mut loans(plain))
            });
        });
    }
}
