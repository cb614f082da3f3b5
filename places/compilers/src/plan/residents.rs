//! Lets the plans of one device share their weights and their globals.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use super::code::{Globals, Plan};
use super::memory::{Memory, Value};
use super::run::Run;
use crate::artifact::Key;
use crate::blob::Blob;

/// Where some bytes lie on the host, and how many they are.
type Identity = (usize, usize);

fn identity(bytes: &Blob) -> Identity {
    (bytes.as_ptr().addr(), bytes.len())
}

fn parameters(plan: &Plan) -> impl Iterator<Item = &Blob> {
    let parameters = plan.weights.iter().filter(|own| own.is_parameter);
    parameters.map(|own| &own.bytes)
}

fn key(plan: &Plan) -> (Key, Vec<Identity>) {
    (plan.module, parameters(plan).map(identity).collect())
}

/// What the loaded plans of one device hold there. It keeps none of that alive.
#[derive(Default)]
pub struct Residents {
    weights: HashMap<Identity, Weak<Memory>>,
    /// By their module and its parameters.
    globals: HashMap<(Key, Vec<Identity>), Weak<Globals>>,
}

impl Residents {
    /// Gives a new plan the globals that its module has here. If it has none yet, this returns the run of
    /// its initialisers, which goes to [`Residents::initialised`] once its last stage has completed.
    pub fn initialise(&mut self, plan: &Arc<Plan>) -> Option<Run> {
        self.weights.retain(|_, own| own.strong_count() > 0);
        self.globals.retain(|_, own| own.strong_count() > 0);
        if let Some(globals) = self.globals.get(&key(plan)).and_then(Weak::upgrade) {
            plan.globals.get_or_init(|| globals);
            return None;
        }
        let mut run = Run::new(plan, Plan::INITIALISER, "an initialiser".into(), []);
        for own in &plan.weights {
            let known = self.weights.entry(identity(&own.bytes)).or_default();
            let memory = (known.upgrade()).unwrap_or_else(|| Memory::holding(own.bytes.clone()));
            *known = Arc::downgrade(&memory);
            (run.globals).insert(own.global, Value::Range(memory.into()));
        }
        Some(run)
    }

    /// Keeps the globals that a run has made. Those that only initialisers read go with the run.
    pub fn initialised(&mut self, plan: &Plan, run: &Run) {
        let kept = |(global, &is_read): (usize, &bool)| {
            let value = run.globals.get(&global).filter(|_| is_read);
            value.cloned().unwrap_or_default()
        };
        let values: Vec<Value> = plan.is_read.iter().enumerate().map(kept).collect();
        (values.iter().filter_map(Value::memory)).for_each(|memory| memory.share());
        let globals = plan.globals.get_or_init(|| {
            Arc::new(Globals {
                values,
                _parameters: parameters(plan).cloned().collect(),
            })
        });
        self.globals.insert(key(plan), Arc::downgrade(globals));
    }
}
