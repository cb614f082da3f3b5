//! Holds work back until the test lets it go.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};

/// A latch that starts shut. Dropping it opens it, so a failed assertion does not hang the teardown:
/// declare it after the context.
#[derive(Debug, Default)]
pub struct Gate(Latch);

/// The waiting side of a [`Gate`].
#[derive(Clone, Debug, Default)]
pub struct Latch(Arc<(Mutex<State>, Condvar)>);

#[derive(Debug, Default)]
struct State {
    open: bool,
    arrivals: usize,
}

impl Gate {
    /// A shut gate.
    pub fn new() -> Self {
        Self::default()
    }

    /// What a task or a kernel captures.
    pub fn latch(&self) -> Latch {
        self.0.clone()
    }

    /// Lets everyone through, now and later.
    pub fn open(&self) {
        self.0.state().open = true;
        self.0.0.1.notify_all();
    }

    /// How many have come to the gate so far.
    pub fn arrivals(&self) -> usize {
        self.0.state().arrivals
    }

    /// Blocks until that many have come.
    pub fn await_arrivals(&self, arrivals: usize) {
        self.0.block_while(|state| state.arrivals < arrivals);
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.open();
    }
}

impl Latch {
    /// Blocks until the gate is open.
    pub fn pass(&self) {
        self.state().arrivals += 1;
        self.0.1.notify_all();
        self.block_while(|state| !state.open);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().expect("nothing panics under this lock")
    }

    fn block_while(&self, condition: impl FnMut(&mut State) -> bool) {
        drop(self.0.1.wait_while(self.state(), condition));
    }
}
