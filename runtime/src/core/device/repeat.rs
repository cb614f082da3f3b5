//! A launch that is described once and made many times, for graphs and loops.

use super::launch::{Action, DeviceBody, LaunchSpec};
use crate::base::scalar::erase;
use crate::core::access::Scalars;
use crate::core::kernel::Kernel;

pub(crate) struct RepeatLaunch {
    /// It has no action.
    spec: LaunchSpec,
    kernel: Kernel,
    unchecked: bool,
}

// SAFETY: a `LaunchSpec` is `Sync` but for its action, and this one has none.
unsafe impl Sync for RepeatLaunch {}

impl RepeatLaunch {
    pub fn new(spec: LaunchSpec, kernel: &Kernel, unchecked: bool) -> Self {
        Self {
            spec: LaunchSpec {
                action: None,
                ..spec
            },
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
                action: None,
                ..*spec
            },
            kernel: self.kernel.clone(),
            unchecked: self.unchecked,
        }
    }

    pub fn body(&self) -> DeviceBody<()> {
        let mut launch = self.copy();
        launch.spec.action = Some(Action::Kernel(launch.kernel, launch.unchecked));
        DeviceBody::new((), launch.spec)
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
