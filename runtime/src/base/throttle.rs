//! Keeps heavy work within a memory budget and within the limits of named classes.
//!
//! Work asks only when it is otherwise ready, and waits without a worker. It takes its class before
//! its memory, so a full class holds up no other.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use taskweft_scheduler::WaitQueue;
use taskweft_scheduler::sync::{AtomicBool, Mutex, Ordering};

use crate::base::error::{Error, Result};

/// The bytes that this process may expect to get: its cgroup's limit, or the machine's free memory if
/// that is less. It is the default [memory budget](crate::ContextBuilder::memory_budget).
pub fn available_memory() -> usize {
    taskweft_places::available_memory()
}

/// A weighted semaphore that serves in order of arrival, so that nothing starves.
pub(crate) struct Semaphore {
    total: usize,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    used: usize,
    arrivals: u64,
    waiting: WaitQueue<u64>,
}

/// A place in the queue, and then the amount held.
pub(crate) struct SemaphorePermit {
    semaphore: Arc<Semaphore>,
    arrival: u64,
    held: usize,
}

impl Semaphore {
    pub fn new(total: usize) -> Arc<Self> {
        Arc::new(Self {
            total,
            queue: Mutex::default(),
        })
    }

    /// More than the total is granted when nothing else is held.
    pub async fn acquire(self: Arc<Self>, amount: usize) -> SemaphorePermit {
        let amount = amount.min(self.total);
        let mut permit = SemaphorePermit {
            semaphore: self,
            arrival: 0,
            held: 0,
        };
        poll_fn(|cx| permit.poll(amount, cx.waker())).await;
        permit
    }
}

impl SemaphorePermit {
    fn poll(&mut self, amount: usize, waker: &Waker) -> Poll<()> {
        let mut queue = self.semaphore.queue.lock();
        if self.arrival == 0 {
            queue.arrivals += 1;
            self.arrival = queue.arrivals;
        }
        let first = queue
            .waiting
            .first()
            .is_none_or(|(&first, _)| first >= self.arrival);
        if !first || amount > self.semaphore.total - queue.used {
            let replaced = queue.waiting.remove(&self.arrival);
            queue.waiting.push(self.arrival, waker.clone());
            drop(queue);
            drop(replaced);
            return Poll::Pending;
        }
        queue.used += amount;
        self.held = amount;
        drop(queue);
        self.leave(0);
        Poll::Ready(())
    }

    fn leave(&self, returned: usize) {
        let mut queue = self.semaphore.queue.lock();
        queue.used -= returned;
        let own = queue.waiting.remove(&self.arrival);
        let next = queue.waiting.first().map(|(_, waker)| waker.clone());
        drop(queue);
        drop(own);
        next.into_iter().for_each(Waker::wake);
    }
}

impl Drop for SemaphorePermit {
    fn drop(&mut self) {
        self.leave(self.held);
    }
}

struct Class {
    name: String,
    slots: Arc<Semaphore>,
    used: AtomicBool,
}

pub(crate) struct Throttle {
    /// Reading the machine's limits waits for the first task that declares memory.
    memory: OnceLock<Arc<Semaphore>>,
    classes: Vec<Class>,
}

/// What a task declared.
#[derive(Clone, Debug, Default)]
pub(crate) struct Demand {
    pub memory: usize,
    pub class: Option<Cow<'static, str>>,
}

impl Demand {
    pub fn is_light(&self) -> bool {
        self.memory == 0 && self.class.is_none()
    }
}

/// Gives the memory and the class's slot back when dropped.
pub(crate) type ThrottlePermits = [Option<SemaphorePermit>; 2];

impl Throttle {
    pub fn new(budget: Option<usize>, classes: BTreeMap<String, usize>) -> Self {
        let class = |(name, limit)| Class {
            name,
            slots: Semaphore::new(limit),
            used: AtomicBool::new(false),
        };
        Self {
            memory: budget
                .map(Semaphore::new)
                .map_or_else(OnceLock::new, OnceLock::from),
            classes: classes.into_iter().map(class).collect(),
        }
    }

    pub fn admit(
        &self,
        demand: &Demand,
    ) -> Result<impl Future<Output = ThrottlePermits> + Send + use<>> {
        let class = demand
            .class
            .as_deref()
            .map(|name| self.class(name))
            .transpose()?;
        let bytes = demand.memory;
        let budget = || Semaphore::new(available_memory());
        let memory = (bytes > 0).then(|| self.memory.get_or_init(budget).clone());
        Ok(async move {
            let mut permits: ThrottlePermits = [None, None];
            if let Some(class) = class {
                permits[0] = Some(class.acquire(1).await);
            }
            if let Some(memory) = memory {
                permits[1] = Some(memory.acquire(bytes).await);
            }
            permits
        })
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
