//! Keeps heavy work within a memory budget and within the limits of named classes.
//!
//! Work asks only when it is otherwise ready, and waits without a worker: see [`claim`](super::claim).

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use taskweft_scheduler::Scheduler;
use taskweft_scheduler::sync::{AtomicBool, Ordering};

use crate::base::claim::Claim;
use crate::base::error::{Error, Result};
use crate::base::memory_budget::MemoryBudget;
use crate::base::semaphore::Semaphore;
use crate::base::timer::Timer;

/// The bytes that this process may expect to get: its cgroup's limit, or the machine's free memory if
/// that is less. It is the default [memory budget](crate::ContextBuilder::memory_budget).
pub fn available_memory() -> usize {
    taskweft_places::available_memory()
}

struct Class {
    name: String,
    slots: Arc<Semaphore>,
    used: AtomicBool,
}

pub(crate) struct Throttle {
    /// Reading the machine's limits waits for the first task that declares memory.
    memory: OnceLock<Arc<MemoryBudget>>,
    classes: Vec<Class>,
    scheduler: Weak<Scheduler>,
    timer: Arc<Timer>,
}

/// What a task declared.
#[derive(Clone, Debug, Default)]
pub(crate) struct Demand {
    pub memory: usize,
    pub result_memory: usize,
    pub class: Option<Cow<'static, str>>,
}

impl Demand {
    /// What it needs of the budget to start.
    pub fn bytes(&self) -> usize {
        self.memory.saturating_add(self.result_memory)
    }

    pub fn is_light(&self) -> bool {
        self.bytes() == 0 && self.class.is_none()
    }
}

impl Throttle {
    pub fn new(
        budget: Option<usize>,
        classes: BTreeMap<String, usize>,
        scheduler: &Arc<Scheduler>,
        timer: &Arc<Timer>,
    ) -> Self {
        let scheduler = Arc::downgrade(scheduler);
        let class = |(name, limit)| Class {
            name,
            slots: Semaphore::new(limit),
            used: AtomicBool::new(false),
        };
        Self {
            memory: budget
                .map(|bytes| MemoryBudget::new(bytes, scheduler.clone(), timer.clone()))
                .map_or_else(OnceLock::new, OnceLock::from),
            classes: classes.into_iter().map(class).collect(),
            scheduler,
            timer: timer.clone(),
        }
    }

    /// Adds what a task declared to its claim.
    pub fn add_to(&self, claim: &mut Claim, demand: &Demand) -> Result<()> {
        if let Some(name) = &demand.class {
            claim.add(self.class(name)?, 1);
        }
        if demand.bytes() > 0 {
            claim.add(self.memory().bytes.clone(), demand.bytes());
        }
        Ok(())
    }

    pub fn memory(&self) -> &Arc<MemoryBudget> {
        let budget = || {
            MemoryBudget::new(
                available_memory(),
                self.scheduler.clone(),
                self.timer.clone(),
            )
        };
        self.memory.get_or_init(budget)
    }

    fn class(&self, name: &str) -> Result<Arc<Semaphore>> {
        let Some(class) = self.classes.iter().find(|class| class.name == name) else {
            let known: Vec<&str> = self
                .classes
                .iter()
                .map(|class| class.name.as_str())
                .collect();
            return Err(Error::invalid(format!(
                "there is no class {name:?}; the context has {known:?}"
            )));
        };
        class.used.store(true, Ordering::Relaxed);
        Ok(class.slots.clone())
    }

    /// A limit that matched nothing is usually a misspelt name.
    pub fn warn_of_unused_classes(&self) {
        for class in self
            .classes
            .iter()
            .filter(|class| !class.used.load(Ordering::Relaxed))
        {
            tracing::warn!(
                class = class.name,
                "no task was in this class, so its limit had no effect"
            );
        }
    }
}
