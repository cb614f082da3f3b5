//! Makes graphs of graphs: nesting, loops and branches.

use std::sync::Arc;

use super::handle::Graph;
use super::node::{Control, GraphDefinition};
use super::record::GraphBuilder;
use super::repeat::RepeatAccess;
use crate::base::error::{Error, Result};
use crate::core::task::TaskState;

impl GraphBuilder {
    /// Adds a whole graph, which runs once in each replay. It starts when all its data is available, as a
    /// replay does. Graphs nest 64 deep at most.
    #[track_caller]
    pub fn nest(&mut self, graph: &Graph) {
        let body = graph.definition.clone();
        let state = graph.state_named("nest", body.top_priority());
        self.add_control(&state, Control::Repeat { passes: 1, body });
    }
}

impl Graph {
    /// A graph that runs this one so many times, each being a *pass*. It fails if graphs nest too deep.
    ///
    /// A failure in a pass ends the loop, and so does its group's cancellation or deadline. What the
    /// other passes would have written is then poisoned, as if they had been skipped.
    ///
    /// ```
    /// # let ctx = taskweft::Context::new()?;
    /// let (x, mut double) = (ctx.value(1u32), ctx.graph_builder());
    /// ctx.task(x.write()).record(&mut double, |x| *x *= 2);
    /// double.build()?.repeat(10)?.replay();
    /// assert_eq!(x.get()?, 1024);
    /// # Ok::<(), taskweft::Error>(())
    /// ```
    #[track_caller]
    pub fn repeat(&self, passes: u64) -> Result<Self> {
        let body = self.definition.clone();
        self.controlled(
            "repeat",
            body.top_priority(),
            Control::Repeat { passes, body },
        )
    }

    /// A graph that runs this one for as long as the condition holds, as a `while` loop does. It ends
    /// early as [`repeat`](Self::repeat) does.
    ///
    /// The condition is a host task with these accesses, and runs before each pass. Only its data is
    /// copied from a place. To test it every `k` passes, call this on `repeat(k)`.
    ///
    /// A replay holds its data until the loop ends, so no task outside it can change what the condition
    /// reads. To stop it from outside, cancel its [group](Self::replay_in), or capture an atomic flag.
    /// Closing or dropping the context waits for the loop.
    ///
    /// It fails if graphs nest too deep, or if [`GraphBuilder::build`] would refuse the condition.
    ///
    /// ```
    /// # let ctx = taskweft::Context::new()?;
    /// let (x, mut halve) = (ctx.value(100u32), ctx.graph_builder());
    /// ctx.task(x.write()).record(&mut halve, |x| *x /= 2);
    /// halve.build()?.repeat_while(x.read(), |x| *x > 10)?.replay();
    /// assert_eq!(x.get()?, 6);
    /// # Ok::<(), taskweft::Error>(())
    /// ```
    #[track_caller]
    pub fn repeat_while<A, F>(&self, accesses: A, condition: F) -> Result<Self>
    where
        A: RepeatAccess,
        F: for<'r> Fn(A::Ref<'r>) -> bool + Send + Sync + 'static,
    {
        let body = self.definition.clone();
        let priority = body.top_priority();
        let test = self.test(accesses, condition, priority)?;
        self.controlled("repeat while", priority, Control::While { test, body })
    }

    /// A graph that runs `then` if the condition holds, and `otherwise` if it does not. It is ordered as
    /// if it ran both. If the condition fails, the tasks of both are skipped.
    ///
    /// The condition and the errors are as for [`repeat_while`](Self::repeat_while). It also fails if
    /// the graphs belong to different contexts.
    ///
    /// ```
    /// use taskweft::Graph;
    ///
    /// # let ctx = taskweft::Context::new()?;
    /// let (n, mut even, mut odd) = (ctx.value(3u32), ctx.graph_builder(), ctx.graph_builder());
    /// ctx.task(n.write()).record(&mut even, |n| *n /= 2);
    /// ctx.task(n.write()).record(&mut odd, |n| *n = 3 * *n + 1);
    /// let step = Graph::branch(n.read(), |n| n % 2 == 0, &even.build()?, Some(&odd.build()?))?;
    /// step.repeat(3)?.replay();
    /// assert_eq!(n.get()?, 16);
    /// # Ok::<(), taskweft::Error>(())
    /// ```
    #[track_caller]
    pub fn branch<A, F>(
        accesses: A,
        condition: F,
        then: &Self,
        otherwise: Option<&Self>,
    ) -> Result<Self>
    where
        A: RepeatAccess,
        F: for<'r> Fn(A::Ref<'r>) -> bool + Send + Sync + 'static,
    {
        if otherwise.is_some_and(|other| other.shared.id() != then.shared.id()) {
            return Err(Error::invalid(
                "the graphs of a branch belong to different contexts",
            ));
        }
        let sides = [then].into_iter().chain(otherwise);
        let priority = (sides.map(|side| side.definition.top_priority())).fold(0, i32::max);
        let control = Control::Branch {
            test: then.test(accesses, condition, priority)?,
            then: then.definition.clone(),
            otherwise: otherwise.map(|other| other.definition.clone()),
        };
        then.controlled("branch", priority, control)
    }

    /// An urgent task would gain nothing if what starts it had to queue, so that takes its `priority`.
    #[track_caller]
    fn state_named(&self, name: &'static str, priority: i32) -> TaskState {
        let mut state = TaskState::new(&self.shared);
        state.set_name(name);
        state.set_priority(priority);
        state
    }

    /// A graph of one task, which gives its replay the answer.
    #[track_caller]
    fn test<A: RepeatAccess>(
        &self,
        accesses: A,
        condition: impl for<'r> Fn(A::Ref<'r>) -> bool + Send + Sync + 'static,
        priority: i32,
    ) -> Result<Arc<GraphDefinition>> {
        let (mut graph, state) = (
            GraphBuilder::new(&self.shared),
            self.state_named("condition", priority),
        );
        graph.add_body(&state, accesses, move |refs, answer| {
            answer.set(condition(refs));
            Ok(())
        });
        graph.build().map(Self::into_definition)
    }

    #[track_caller]
    fn controlled(&self, name: &'static str, priority: i32, control: Control) -> Result<Self> {
        let mut graph = GraphBuilder::new(&self.shared);
        graph.add_control(&self.state_named(name, priority), control);
        graph.build()
    }
}
