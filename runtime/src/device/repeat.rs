//! A launch that is described once and made many times, for graphs and loops.

use taskweft_scheduler::Job;

use super::DeviceTaskBuilder;
use super::job::{Body, DeviceJob, Spec};
use crate::access::sealed::Scalars;
use crate::report::Outcome;
use crate::scalar::erase;
use crate::task::{Life, Submission};
use crate::{DeviceAccess, Kernel};

pub(crate) struct RepeatLaunch {
    /// It has no body.
    spec: Spec,
    kernel: Kernel,
    unchecked: bool,
}

// SAFETY: a `Spec` is `Sync` but for its body, and this one has none.
unsafe impl Sync for RepeatLaunch {}

impl<'a, A: DeviceAccess> DeviceTaskBuilder<'a, A> {
    pub(crate) fn into_repeatable(
        self,
        kernel: &Kernel,
        unchecked: bool,
    ) -> (Submission<'a, A>, RepeatLaunch) {
        let Self { submission, spec } = self.with_kernel(kernel, unchecked);
        let launch = RepeatLaunch {
            spec: Spec { body: None, ..spec },
            kernel: kernel.clone(),
            unchecked,
        };
        (submission, launch)
    }
}

impl RepeatLaunch {
    fn copy(&self) -> Self {
        let spec = &self.spec;
        Self {
            spec: Spec {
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

    pub fn job(&self, life: Life) -> impl Job<Output = Outcome<()>> + use<> {
        let mut launch = self.copy();
        launch.spec.body = Some(Body::Kernel(launch.kernel, launch.unchecked));
        DeviceJob::<()>::new((), life, launch.spec)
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
