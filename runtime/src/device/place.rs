//! The handle to an open place.

use std::fmt;
use std::sync::{Arc, Weak};

use taskweft_places::{DeviceInfo, Kind};

use super::Port;
use crate::shared::Shared;
use crate::task::background;
use crate::{Error, Kernel, Result, Task};

/// A family of places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Driver {
    /// `cpu:N`, whose streams are threads. It needs nothing installed.
    Cpu,
    /// `cuda:N`, through NVIDIA's driver.
    Cuda,
    /// `hip:N`, through AMD's ROCm.
    Hip,
    /// `opencl:N`, through any OpenCL platform.
    OpenCl,
}

impl Driver {
    pub(super) fn of(kind: Kind) -> Self {
        match kind {
            Kind::Cpu => Self::Cpu,
            Kind::Cuda => Self::Cuda,
            Kind::Hip => Self::Hip,
            Kind::OpenCl => Self::OpenCl,
        }
    }
}

/// Writes the part of a place's name before the colon.
impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = Kind::ALL.into_iter().find(|&kind| Self::of(kind) == *self);
        f.pad(kind.map_or("", Kind::prefix))
    }
}

/// What a device says about itself.
#[derive(Clone, Debug)]
pub struct PlaceInfo {
    name: String,
    pub(crate) device: DeviceInfo,
}

impl PlaceInfo {
    pub(super) fn new(device: DeviceInfo) -> Self {
        Self {
            name: format!("{}:{}", device.kind.prefix(), device.index),
            device,
        }
    }

    /// The name that [`Context::place`](crate::Context::place) takes, such as `cuda:0`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its family.
    pub fn driver(&self) -> Driver {
        Driver::of(self.device.kind)
    }

    /// The vendor's name for the device.
    pub fn description(&self) -> &str {
        &self.device.description
    }

    /// Its memory in bytes.
    pub fn memory(&self) -> usize {
        self.device.memory
    }

    /// What compilers target for it, such as `cpu`, `sm_80` or `gfx942`.
    pub fn target(&self) -> &str {
        &self.device.target
    }
}

/// An open device of one context. Clones name the same place, and do not keep the context open.
#[derive(Clone)]
pub struct Place(pub(super) Arc<Identity>);

pub(super) struct Identity {
    pub shared: Arc<Shared>,
    /// Gone once the context is closed.
    pub port: Weak<Port>,
    pub index: usize,
    pub info: PlaceInfo,
    pub streams: usize,
    pub budget: usize,
    pub recorder: Arc<super::trace::Recorder>,
}

impl Place {
    pub(super) fn of(shared: &Arc<Shared>, port: &Arc<Port>) -> Self {
        Self(Arc::new(Identity {
            shared: shared.clone(),
            port: Arc::downgrade(port),
            index: port.index,
            info: port.info.clone(),
            streams: port.compute_streams,
            budget: port.budget,
            recorder: port.recorder.clone(),
        }))
    }

    pub(super) fn port(&self) -> Result<Arc<Port>> {
        self.0.port.upgrade().ok_or_else(Error::closed)
    }

    /// Its name, such as `cuda:0`.
    pub fn name(&self) -> &str {
        self.0.info.name()
    }

    /// What the device says about itself.
    pub fn info(&self) -> &PlaceInfo {
        &self.0.info
    }

    /// The number of streams that run kernels.
    pub fn streams(&self) -> usize {
        self.0.streams
    }

    /// The bytes of device memory that it may hold.
    pub fn memory_budget(&self) -> usize {
        self.0.budget
    }

    /// The bytes of device memory that it holds, in replicas and in its pool.
    pub fn memory_in_use(&self) -> usize {
        self.0.shared.engine.memory(self.0.index).0
    }

    /// The most bytes that it has held at once.
    pub fn peak_memory(&self) -> usize {
        self.0.shared.engine.memory(self.0.index).1
    }

    /// Compiles and loads a kernel ahead of its first launch.
    #[track_caller]
    pub fn load(&self, kernel: &Kernel) -> Task<()> {
        let shared = &self.0.shared;
        let loading = self
            .port()
            .and_then(|port| kernel.load(shared, &port, true));
        background(shared, format!("load {}", kernel.name()), async move {
            loading?.loaded().await.map(drop)
        })
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Place").field(&self.name()).finish()
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
