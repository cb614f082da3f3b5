//! A launch that is described once and made many times, for graphs and loops.

use taskweft_scheduler::Recycled;

use super::launch::{Action, DeviceBody, LaunchSpec};
use crate::base::scalar::erase;
use crate::core::kernel::Kernel;
use crate::core::shared::Shared;

#[derive(Clone)]
pub(crate) struct RepeatLaunch {
    pub spec: LaunchSpec,
    pub kernel: Kernel,
    pub unchecked: bool,
}

impl RepeatLaunch {
    pub fn body(&self, shared: &Shared) -> DeviceBody<()> {
        let action = Action::Kernel(self.kernel.clone(), self.unchecked);
        DeviceBody::new(shared, (), Recycled::new(|| self.spec.clone()), action)
    }

    /// The number of places that it may run on.
    pub fn places(&self) -> usize {
        self.spec.places.len()
    }

    /// The most streams that any of those has for kernels.
    pub fn most_streams(&self) -> usize {
        let streams = (self.spec.places.iter()).map(|place| place.settings.kernel_streams);
        streams.max().unwrap_or(1)
    }

    /// The launch on one of its places, with these items and further scalars.
    pub fn narrowed(
        &self,
        place: usize,
        items: [usize; 3],
        scalars: impl Iterator<Item = u64>,
    ) -> Self {
        let mut launch = self.clone();
        launch.spec.places = smallvec::smallvec![self.spec.places[place].clone()];
        launch.spec.items = Some(items);
        launch.spec.scalars.0.extend(scalars.map(erase));
        launch
    }
}
