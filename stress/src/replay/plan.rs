//! Turns a workflow's tasks into launches.

use crate::kernels::replay::{Launch, Start, Table};
use crate::workflow::{Task, Workflow, fnv1a};

pub struct Plan {
    pub table: Table,
    /// For each task, its one launch, or a chain if it has more files than a kernel has parameters.
    pub launches: Vec<Vec<Launch>>,
    /// The data that follow the files: one for each chain, to carry its state.
    pub carries: usize,
}

impl Plan {
    pub fn new(workflow: &Workflow, capacity: usize, hints: bool) -> Self {
        let mut plan = Self {
            table: Table::default(),
            launches: Vec::new(),
            carries: 0,
        };
        let files = workflow.files();
        for task in workflow.tasks() {
            let masked = |&file: &usize| (file, fnv1a(&files[file]));
            let outputs: Vec<(usize, u64)> = task.outputs.iter().map(masked).collect();
            let mut launches = if task.read_only().len() + outputs.len() <= capacity {
                let (name, seed) = (task.id.clone(), Start::Seed(fnv1a(&task.id)));
                vec![plan.table.add(name, seed, &task.inputs, &outputs)]
            } else {
                plan.chain(task, &outputs, files.len(), capacity - 1)
            };
            let count = launches.len() as u32;
            let share = task.runtime.filter(|_| hints).map(|time| time / count);
            launches.iter_mut().for_each(|launch| launch.cost = share);
            plan.launches.push(launches);
        }
        plan
    }

    /// All inputs go into the carry before any output is written, since a file can be both.
    fn chain(
        &mut self,
        task: &Task,
        outputs: &[(usize, u64)],
        files: usize,
        per_launch: usize,
    ) -> Vec<Launch> {
        let carry = files + self.carries;
        self.carries += 1;
        let to_carry = [(carry, 0)];
        let gathers = (task.inputs.chunks(per_launch)).map(|inputs| (inputs, &to_carry[..]));
        let scatters = outputs.chunks(per_launch).map(|outputs| (&[][..], outputs));
        let links: Vec<_> = gathers.chain(scatters).collect();
        let mut start = Start::Seed(fnv1a(&task.id));
        let mut launches = Vec::new();
        for (index, (inputs, outputs)) in links.iter().enumerate() {
            let name = format!("{} ({}/{})", task.id, index + 1, links.len());
            launches.push(self.table.add(name, start, inputs, outputs));
            if !inputs.is_empty() {
                start = Start::Resume(carry);
            }
        }
        launches
    }
}
