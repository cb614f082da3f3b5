//! A launch that is described once and made many times, for graphs and loops.

use taskweft_scheduler::Job;

use super::launch::{Action, DeviceJob, LaunchSpec};
use crate::base::report::Outcome;
use crate::base::scalar::erase;
use crate::core::access::Scalars;
use crate::core::kernel::Kernel;
use crate::core::task::TaskState;

pub(crate) struct RepeatLaunch {
    /// It has no body.
    spec: LaunchSpec,
    kernel: Kernel,
    unchecked: bool,
}

// SAFETY: a `LaunchSpec` is `Sync` but for its body, and this one has none.
unsafe impl Sync for RepeatLaunch {}

impl RepeatLaunch {
    pub fn new(spec: LaunchSpec, kernel: &Kernel, unchecked: bool) -> Self {
        Self {
            spec: LaunchSpec { body: None, ..spec },
            kernel: kernel.clone(),
            unchecked,
        }
    }

    fn copy(&self) -> Self {
        let spec = &self.spec;
        Self {
            spec: LaunchSpec {
                ports: spec.ports.clone(),
                scalars: Scalars(spec.scalars.0.clone()),
                scratch: spec.scratch.clone(),
                after: spec.after.clone(),
                body: None,
                ..*spec
            },
            kernel: self.kernel.clone(),
            unchecked: self.unchecked,
        }
    }

    pub fn job(&self, state: TaskState) -> impl Job<Output = Outcome<()>> + use<> {
        let mut launch = self.copy();
        launch.spec.body = Some(Action::Kernel(launch.kernel, launch.unchecked));
        DeviceJob::<()>::new((), state, launch.spec)
    }

    /// The number of places that it may run on.
    pub fn places(&self) -> usize {
        self.spec.ports.len()
    }

    /// The launch on one of its places, with these items and further scalars.
    pub fn narrowed(
        &self,
        place: usize,
        items: [usize; 3],
        scalars: impl Iterator<Item = u64>,
    ) -> Self {
        let mut launch = self.copy();
        launch.spec.ports = smallvec::smallvec![self.spec.ports[place].clone()];
        launch.spec.items = Some(items);
        launch.spec.scalars.0.extend(scalars.map(erase));
        launch
    }
}
