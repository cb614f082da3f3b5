//! The settings of a simulated device, and the faults that they inject.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::panics::contain;
use crate::{Fault, FaultKind, Result};

/// Decides whether a call fails. It may block, to pause the caller.
pub type FaultHook = Arc<dyn Fn(Call) -> Option<FaultKind> + Send + Sync>;

/// How a `cpu` device departs from the ordinary one, which is the default.
#[derive(Clone, Default)]
pub struct Simulation {
    /// Its memory in bytes, instead of the machine's.
    pub memory: Option<usize>,
    /// Each operation is delayed by a random time up to this.
    pub jitter: Duration,
    /// Seeds the delays.
    pub seed: u64,
    /// Behave like another driver: refuse the events and buffers of other devices.
    pub own_domain: bool,
    /// Asked before each call. The call then does nothing but return the fault, except that `Finish`
    /// still waits for its operation and `Free` still frees.
    pub faults: Option<FaultHook>,
}

impl fmt::Debug for Simulation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Simulation")
            .field("memory", &self.memory)
            .field("jitter", &self.jitter)
            .field("seed", &self.seed)
            .field("own_domain", &self.own_domain)
            .field("faults", &self.faults.is_some())
            .finish()
    }
}

/// A driver call that a [`Simulation`] can fail. A raw enqueue counts as a `Launch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Call {
    CreateStream,
    Allocate,
    Free,
    CopyIn,
    CopyOut,
    CopyPeer,
    Load,
    Launch,
    Wait,
    Record,
    Flush,
    Finish,
}

/// Whether a device works, and whether its next call does.
#[derive(Debug)]
pub(super) struct Health {
    pub name: String,
    pub simulation: Simulation,
    /// The fault that lost the device.
    loss: OnceLock<Fault>,
}

impl Health {
    pub fn new(name: String, simulation: Simulation) -> Self {
        Self {
            name,
            simulation,
            loss: OnceLock::new(),
        }
    }

    /// Fails if the device is lost or the hook says so.
    pub fn admit(&self, call: Call) -> Result<()> {
        self.check()?;
        let Some(hook) = &self.simulation.faults else {
            return Ok(());
        };
        match contain("the fault hook", || Ok(hook(call)))? {
            // The hook may have blocked while another thread lost the device.
            None => self.check(),
            Some(kind) => {
                let message = format!("simulated fault ({kind:?}) in {call:?} on {}", self.name);
                Err(self.note(Fault::new(kind, message)))
            }
        }
    }

    /// Fails if the device is lost.
    pub fn check(&self) -> Result<()> {
        if let Some(cause) = self.loss.get() {
            let message = format!("{} is lost: {cause}", self.name);
            return Err(Fault::new(FaultKind::Lost, message));
        }
        Ok(())
    }

    /// Makes a loss permanent.
    pub fn note(&self, fault: Fault) -> Fault {
        if fault.kind == FaultKind::Lost {
            self.loss.get_or_init(|| fault.clone());
        }
        fault
    }
}
