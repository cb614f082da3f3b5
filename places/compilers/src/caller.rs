//! What passes between the runtime and a function on a `cpu` place, besides its arguments.

/// Host memory that a function keeps for as long as it is loaded. Its place should count that once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Resident {
    /// Equal for the same memory, and for no other while the function is loaded.
    pub identity: usize,
    /// Its size.
    pub bytes: usize,
}

/// The task behind a call. Only the thread that makes the call uses it.
pub trait Caller {
    /// Whether the call should stop, and fail. It is asked before each dispatch.
    fn is_cancelled(&self) -> bool;

    /// The most threads that a dispatch should use now, counting this one.
    fn threads(&self) -> usize {
        1
    }

    /// Runs `work` so many times, on this thread and on any others that are idle, and waits for them.
    fn spread(&self, threads: usize, work: &(dyn Fn() + Sync)) {
        (0..threads).for_each(|_| work());
    }
}

/// A caller with one thread, which sees every call to its end.
pub(crate) struct Alone;

impl Caller for Alone {
    fn is_cancelled(&self) -> bool {
        false
    }
}
