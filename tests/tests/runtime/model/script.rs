//! Carries out one script's statements, and notes what each gave.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use taskweft::{Bindings, Error, Graph, Group, Result, Scope, Task};

use super::body::initial;
use super::program::*;
use super::submit::{AnyData, AnyTask, BoundStep, Owner, Tools, submit_prepared};

/// What was seen of one statement.
#[derive(Debug, Default)]
pub struct Seen {
    /// `None` if its handle was dropped or given away, or it has none.
    pub outcome: Option<Result<Value>>,
    /// Its group's deadline had passed before it was submitted.
    pub late: bool,
    /// The outcome is that of the task that was to submit it.
    pub unsubmitted: bool,
    /// What a scope left in the slice that it borrowed.
    pub returned: Vec<u64>,
}

#[derive(Debug)]
pub enum Value {
    Unit,
    Digest(u64),
    Contents(Vec<u64>),
    Cleared(Option<Error>),
}

fn wait(task: AnyTask) -> Result<Value> {
    match task {
        AnyTask::Unit(task) => task.wait().map(|()| Value::Unit),
        AnyTask::Digest(task) => task.wait().map(Value::Digest),
        AnyTask::Contents(task) => task.wait().map(Value::Contents),
        AnyTask::Cleared(task) => task.wait().map(Value::Cleared),
    }
}

/// Evaluates the expression with a view's `Data`, whichever its type.
macro_rules! with_data {
    ($any:expr, |$data:ident| $then:expr) => {
        match $any.clone() {
            AnyData::Slice($data) => $then,
            AnyData::Matrix($data) => $then,
            AnyData::Volume($data) => $then,
            AnyData::Frozen(_) => unreachable!("only steps use frozen data"),
        }
    };
}

pub struct Interpreter {
    pub tools: Arc<Tools>,
    /// One for each statement that has begun.
    pub seen: Vec<Seen>,
    data: HashMap<usize, AnyData>,
    /// The number of views made so far.
    views: usize,
    graphs: HashMap<usize, Graph>,
    groups: HashMap<usize, Group>,
    /// By statement.
    kept: Vec<(usize, AnyTask)>,
    /// By step, each with its statement.
    results: HashMap<usize, (usize, Task<u64>)>,
}

impl Interpreter {
    pub fn new(tools: Arc<Tools>) -> Self {
        Self {
            tools,
            seen: Vec::new(),
            data: HashMap::new(),
            views: 0,
            graphs: HashMap::new(),
            groups: HashMap::new(),
            kept: Vec::new(),
            results: HashMap::new(),
        }
    }

    fn script(&self) -> &Script {
        self.tools.bodies.script()
    }

    pub fn awaits_close(&self) -> bool {
        self.seen.len() == self.script().closes_at
    }

    /// Carries out the rest, and takes every handle that is left.
    pub fn finish(&mut self) -> Result<()> {
        while self.seen.len() < self.script().statements.len() {
            self.advance()?;
        }
        let unused = self
            .results
            .drain()
            .map(|(_, (at, task))| (at, AnyTask::Digest(task)));
        self.kept.extend(unused);
        self.settle();
        Ok(())
    }

    fn settle(&mut self) {
        for (at, task) in self.kept.drain(..) {
            self.seen[at].outcome = Some(wait(task));
        }
    }

    fn next(&mut self) -> Statement {
        self.seen.push(Seen::default());
        self.script().statements[self.seen.len() - 1]
    }

    fn current(&mut self) -> &mut Seen {
        self.seen.last_mut().expect("a statement has begun")
    }

    fn report(&mut self, report: Result<()>) {
        self.current().outcome = Some(report.map(|()| Value::Unit));
    }

    fn keep(&mut self, task: AnyTask) {
        self.kept.push((self.seen.len() - 1, task));
    }

    fn add_view(&mut self, data: AnyData) {
        self.data.insert(self.views, data);
        self.views += 1;
    }

    fn initial(&self, view: usize) -> Vec<u64> {
        self.script().views[view]
            .cells
            .iter()
            .copied()
            .map(initial)
            .collect()
    }

    /// Carries out one statement, or one whole scope.
    pub fn advance(&mut self) -> Result<()> {
        let statement = self.next();
        self.execute(statement)
    }

    fn execute(&mut self, statement: Statement) -> Result<()> {
        let tools = self.tools.clone();
        let (ctx, places) = (&tools.ctx, &tools.places);
        match statement {
            Statement::Create { view, written } => {
                let values = self.initial(view);
                let View { form, extents, .. } = self.script().views[view];
                let [planes, rows, cols] = extents;
                self.add_view(match (form, written) {
                    (Form::Slice, true) => AnyData::Slice(ctx.data(values)),
                    (Form::Slice, false) => AnyData::Slice(ctx.data_from_shape(&[LEN])?),
                    (Form::Matrix, true) => AnyData::Matrix(ctx.matrix(rows, cols, values)?),
                    (Form::Matrix, false) => AnyData::Matrix(ctx.matrix_from_shape(rows, cols)?),
                    (Form::Volume, true) => {
                        AnyData::Volume(ctx.volume(planes, rows, cols, values)?)
                    }
                    (Form::Volume, false) => {
                        AnyData::Volume(ctx.volume_from_shape(planes, rows, cols)?)
                    }
                    (Form::Frozen, _) => AnyData::Frozen(ctx.data(values).freeze()?),
                });
            }
            Statement::Split { parent, rows, cols } => {
                let parts: Vec<AnyData> = match &self.data[&parent] {
                    AnyData::Slice(data) => {
                        data.chunks(cols)?.into_iter().map(AnyData::Slice).collect()
                    }
                    AnyData::Matrix(data) => (data.tiles(rows, cols)?.concat().into_iter())
                        .map(AnyData::Matrix)
                        .collect(),
                    _ => unreachable!("only slices and matrices are split"),
                };
                parts.into_iter().for_each(|part| self.add_view(part));
            }
            Statement::View { parent, ends } => {
                let [planes, rows, cols] = ends.map(|[start, end]| start..end);
                self.add_view(match &self.data[&parent] {
                    AnyData::Slice(data) => AnyData::Slice(data.view(cols)?),
                    AnyData::Matrix(data) => AnyData::Matrix(data.view(rows, cols)?),
                    AnyData::Volume(data) => AnyData::Volume(data.view(planes, rows, cols)?),
                    AnyData::Frozen(_) => unreachable!("only steps use frozen data"),
                });
            }
            Statement::Forget(view) => drop(self.data.remove(&view)),
            Statement::Discard(graph) => drop(self.graphs.remove(&graph)),
            Statement::Record(graph) => _ = self.graphs.insert(graph, self.build(graph)?),
            Statement::Bind {
                graph,
                bound,
                wholes,
                views,
            } => {
                let bindings = self.bindings(bound, wholes.into_iter().flatten());
                let graph = self.graphs[&graph].bind(&bindings)?;
                self.graphs.insert(bound, graph);
                self.views += views;
            }
            Statement::Submit(submission) => match submission.group {
                None => self.submit(submission, ctx, None),
                Some(id) => {
                    let group = self.groups.remove(&id).expect("the group is open");
                    self.current().late = group.is_cancelled();
                    self.submit(submission, &group, Some(&group));
                    self.groups.insert(id, group);
                }
            },
            Statement::Copy(view, fate) => {
                let task =
                    AnyTask::Contents(with_data!(self.data[&view], |data| data.to_vec_async()));
                match fate {
                    Fate::Wait => self.current().outcome = Some(wait(task)),
                    _ => self.keep(task),
                }
            }
            Statement::Take(view) => self
                .keep(AnyTask::Contents(
                    with_data!(self.data[&view], |data| data.into_vec_async())
                )),
            Statement::ClearFailure(view) => self
                .keep(AnyTask::Cleared(
                    with_data!(self.data[&view], |data| data.clear_failure())
                )),
            Statement::Prefetch { view, place } => self
                .keep(AnyTask::Unit(
                    with_data!(self.data[&view], |data| data.prefetch(&places[place]))
                )),
            Statement::Pin { view, place } => self
                .keep(AnyTask::Unit(
                    with_data!(self.data[&view], |data| data.pin(&places[place]))
                )),
            Statement::Unpin { view, place } => self
                .keep(AnyTask::Unit(
                    with_data!(self.data[&view], |data| data.unpin(&places[place]))
                )),
            Statement::Hold(place) => places[place].hold()?,
            Statement::Release(place) => places[place].release(),
            Statement::Open(id) => self.open(id)?,
            Statement::Cancel(id) => self.groups[&id].cancel(),
            Statement::End(id) => {
                let group = self.groups.remove(&id).expect("the group is open");
                match self.script().groups[id].ending {
                    Ending::Wait => self.report(group.wait()),
                    Ending::Detach => group.detach(),
                    _ => drop(group),
                }
            }
            Statement::Settle => self.settle(),
            Statement::WaitAll => self.report(ctx.wait_all()),
        }
        Ok(())
    }

    fn open(&mut self, id: usize) -> Result<()> {
        let (plan, ctx) = (self.script().groups[id], self.tools.ctx.clone());
        if let Ending::Scope(view) = plan.ending {
            let (mut values, mut done) = (self.initial(view), Ok(()));
            let report = ctx.scope(|scope| {
                self.add_view(AnyData::Slice(scope.data(&mut values)));
                done = self.inside(scope);
            });
            self.report(report);
            self.current().returned = values;
            return done;
        }
        let mut builder = ctx.group_builder().max_pending_tasks(plan.limit);
        if let Some(deadline) = plan.deadline {
            builder = builder.deadline(Instant::now() + deadline);
        }
        self.groups.insert(id, builder.build()?);
        Ok(())
    }

    /// The only group that a scope's statements name is the scope.
    fn inside<'scope>(&mut self, scope: &'scope Scope<'scope, '_>) -> Result<()> {
        loop {
            match self.next() {
                Statement::End(_) => return Ok(()),
                Statement::Cancel(_) => scope.cancel(),
                Statement::Submit(submission) if submission.group.is_some() => {
                    self.submit(submission, scope, None)
                }
                other => self.execute(other)?,
            }
        }
    }

    fn build(&self, graph: usize) -> Result<Graph> {
        let (ctx, graphs) = (&self.tools.ctx, &self.graphs);
        let mut builder = ctx.graph_builder();
        match self.script().graphs[graph].clone() {
            GraphPlan::Steps(steps) => steps.for_each(|step| self.bind(step).record(&mut builder)),
            GraphPlan::Nest(parts) => parts.iter().for_each(|own| builder.nest(&graphs[own])),
            GraphPlan::Repeat { body, passes } => return graphs[&body].repeat(passes as u64),
            GraphPlan::While { test, body, passes } => {
                // The model knows nothing of the count, so setting it fails as one with the loop.
                let (tests, (accesses, visit)) = (ctx.value(0), self.bind(test).condition());
                ctx.task(tests.overwrite()).record(&mut builder, |n| *n = 0);
                let counted =
                    graphs[&body].repeat_while((accesses, tests.write()), move |(refs, n)| {
                        visit(refs);
                        *n += 1;
                        *n <= passes
                    });
                builder.nest(&counted?);
                return builder.build()?.repeat(1);
            }
            GraphPlan::Branch {
                test,
                holds,
                then,
                otherwise,
            } => {
                let (accesses, visit) = self.bind(test).condition();
                let (then, otherwise) = (&graphs[&then], otherwise.map(|own| &graphs[&own]));
                return Graph::branch(
                    accesses,
                    move |refs| {
                        visit(refs);
                        holds
                    },
                    then,
                    otherwise,
                );
            }
        }
        builder.build()
    }

    fn bindings(&self, bound: usize, wholes: impl Iterator<Item = [usize; 2]>) -> Bindings {
        let mut bindings = Bindings::new();
        for wholes in wholes {
            bindings = match wholes.map(|whole| &self.data[&whole]) {
                [AnyData::Slice(old), AnyData::Slice(new)] => bindings.data(old, new),
                [AnyData::Matrix(old), AnyData::Matrix(new)] => bindings.data(old, new),
                [AnyData::Volume(old), AnyData::Volume(new)] => bindings.data(old, new),
                _ => unreachable!("they are of one form"),
            };
        }
        for id in self.script().step_numbers(Work::Replay(bound)) {
            let step = &self.script().steps[id];
            if !step.kind.on_host() {
                bindings = bindings.scalar(&self.tools.numbers[step.origin], id as u64);
            }
        }
        bindings
    }

    fn bind(&self, id: usize) -> BoundStep {
        let uses = self.script().steps[id].uses.iter();
        BoundStep {
            tools: self.tools.clone(),
            id,
            data: uses.map(|used| self.data[&used.view].clone()).collect(),
        }
    }

    fn submit<'a, 'body: 'a>(
        &mut self,
        submission: Submission,
        owner: impl Owner<'a, 'body>,
        group: Option<&Group>,
    ) {
        let Submission {
            work,
            way,
            nested,
            fate,
            ..
        } = submission;
        // Waiting for the parent fixes the child's place in the order. The child inherits the group.
        let submitted = match work {
            Work::Step(id) if nested => {
                let step = self.bind(id);
                let parent = owner
                    .describe(())
                    .run(move |()| step.submit(&step.tools.ctx, Vec::new(), way));
                parent.wait()
            }
            Work::Step(id) => {
                let inputs = self.script().steps[id].inputs.clone();
                let inputs = inputs
                    .iter()
                    .map(|input| self.results.remove(input).expect("it is used once").1);
                let inputs = inputs.collect();
                Ok(self.bind(id).submit(owner, inputs, way))
            }
            Work::Replay(graph) if nested => {
                let graph = self.graphs[&graph].clone();
                owner
                    .describe(())
                    .run(move |()| replay(&graph, None, way))
                    .wait()
            }
            Work::Replay(graph) => Ok(replay(&self.graphs[&graph], group, way)),
        };
        match (submitted, fate, work) {
            (Err(error), ..) => {
                self.current().unsubmitted = true;
                self.report(Err(error));
            }
            (Ok(task), Fate::Wait, _) => self.current().outcome = Some(wait(task)),
            (Ok(task), Fate::Drop, _) => drop(task),
            (Ok(AnyTask::Digest(mut task)), Fate::Input { flattened }, Work::Step(id)) => {
                if flattened {
                    let ctx = &self.tools.ctx;
                    task = ctx.flatten(ctx.task(()).run(|()| task));
                }
                self.results.insert(id, (self.seen.len() - 1, task));
            }
            (Ok(task), ..) => self.keep(task),
        }
    }
}

fn replay(graph: &Graph, group: Option<&Group>, way: Way) -> AnyTask {
    AnyTask::Unit(match (group, way) {
        (None, Way::Direct) => graph.replay(),
        (Some(group), Way::Direct) => graph.replay_in(group),
        (None, _) => submit_prepared(graph.prepare(), way),
        (Some(group), _) => submit_prepared(graph.prepare_in(group), way),
    })
}
