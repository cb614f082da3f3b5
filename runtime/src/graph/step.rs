//! What a graph stores.
//!
//! - **G1.** A replay holds, on every datum, an access that covers those of all its steps, until each
//!   has finished or, on a device, is planned.
//! - **G2.** Within a replay a step starts only after its predecessors, which are the earlier steps
//!   that it conflicts with. With G1 its untracked links are then as good as due.

use std::sync::Arc;

use taskweft_scheduler::{Link, discard};

use super::{Handles, RepeatAccess};
use crate::Result;
use crate::access::sealed::{Declare, Lender, Side, Sink};
use crate::data::Datum;
use crate::device::RepeatLaunch;
use crate::error::{Label, catch};
use crate::throttle::Demand;

pub(crate) struct Recording {
    /// In the recorded order, which every edge follows.
    pub(super) steps: Box<[Step]>,
    /// The replay's own accesses (G1). They have no tag, so they never mark anything.
    pub(super) links: Links,
    /// Runners can run every step themselves, as long as its data is good and on the host.
    pub(super) is_light: bool,
    /// No two steps can run at once.
    pub(super) is_chain: bool,
    /// Keeps the data of all the links alive.
    pub(super) handles: Handles,
}

/// A replay's assistant may hold the last share, and a user's `Drop` must not unwind its worker.
impl Drop for Recording {
    fn drop(&mut self) {
        let steps = std::mem::take(&mut self.steps);
        steps.into_iter().for_each(discard);
        discard(std::mem::take(&mut self.handles));
    }
}

pub(super) struct Step {
    pub work: Work,
    pub links: Links,
    pub successors: Vec<usize>,
    /// It needs a job of its own, for a device, a priority or a throttle.
    pub is_separate: bool,
    pub settings: Box<Settings>,
}

pub(super) struct Settings {
    pub label: Label,
    pub priority: i32,
    pub demand: Demand,
}

pub(super) enum Work {
    Host(Box<dyn Body>),
    Device(Box<RepeatLaunch>),
    /// Only joins many predecessors for many successors.
    Joint,
}

pub(super) trait Body: Send + Sync {
    /// Runs the user's code, and catches its panic.
    ///
    /// # Safety
    /// The links are the step's, and the caller has seen to G2 and V2.
    unsafe fn call(&self, links: &[Link]) -> Result<()>;
}

pub(super) struct Typed<A, F>(pub A, pub F);

impl<A: RepeatAccess, F> Body for Typed<A, F>
where
    F: for<'r> Fn(A::Ref<'r>) -> Result<()> + Send + Sync,
{
    unsafe fn call(&self, links: &[Link]) -> Result<()> {
        catch(|| {
            let mut kept = self.0.again();
            // SAFETY: the caller's promise.
            self.1(unsafe { A::lend(&mut kept, &mut Lender(links.iter())) })?;
            if A::ACTIVE {
                A::conclude(&mut kept)?;
            }
            Ok(())
        })
    }
}

impl Step {
    /// Whether no flag stands between the body and its data (V2).
    #[inline]
    pub fn is_plain(&self) -> bool {
        // SAFETY: T3, by the recording's handles.
        let flags = |link: &Link| unsafe { link.slot::<Datum>() }.flags();
        self.links.0.iter().all(|link| flags(link) == 0)
    }
}

/// Ready-made links, for a job that holds the recording.
#[derive(Clone, Default)]
pub(super) struct Links(pub Arc<[Link]>);

impl Declare for Links {
    type Kept = ();

    fn count(&self, _: Side) -> usize {
        self.0.len()
    }

    fn declare(&self, sink: &mut Sink<impl FnMut(Link)>) {
        self.0.iter().copied().for_each(&mut sink.push);
    }

    fn keep(self) {}
}
