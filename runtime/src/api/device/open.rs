//! Finding and opening places.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use taskweft_places::{Device, Kind, Stream};
use taskweft_scheduler::device::{COPY_STREAMS, Settings};

use super::place::Place;
use super::simulation::Simulation;
use crate::api::context::Context;
use crate::base::error::{Error, Result};
use crate::core::costs::CostModel;
use crate::core::engine::Engine;
use crate::core::place::{Driver, PlaceInfo};

const DEFAULT_STREAMS: usize = 4;
const MOST_STREAMS: usize = 256;
const DEFAULT_IN_FLIGHT: usize = 256;

/// The places that this machine has, and why it has no others.
#[derive(Clone, Debug)]
pub struct Survey {
    places: Vec<PlaceInfo>,
    missing: Vec<(Driver, Error)>,
}

impl Survey {
    /// The places found. Of `cpu:0` to `cpu:63`, which share one processor, it lists the first.
    pub fn places(&self) -> &[PlaceInfo] {
        &self.places
    }

    /// Each driver that offers no place, with what was looked for.
    pub fn missing(&self) -> &[(Driver, Error)] {
        &self.missing
    }
}

/// Loads each driver that is installed and lists its devices.
pub fn survey() -> Survey {
    let mut survey = Survey {
        places: Vec::new(),
        missing: Vec::new(),
    };
    for kind in Kind::ALL {
        match taskweft_places::list(kind) {
            Ok(devices) => survey
                .places
                .extend(devices.into_iter().map(PlaceInfo::new)),
            Err(fault) => survey
                .missing
                .push((Driver::of(kind), Error::from_fault(fault, kind.prefix()))),
        }
    }
    survey
}

fn parse(name: &str) -> Result<(Kind, usize)> {
    let parsed = name.split_once(':').and_then(|(prefix, index)| {
        Some((
            Kind::ALL.into_iter().find(|kind| kind.prefix() == prefix)?,
            index.parse().ok()?,
        ))
    });
    parsed.ok_or_else(|| {
        Error::invalid(format!(
            "{name:?} is not a place; write cpu:N, cuda:N, hip:N, opencl:N or wgpu:N"
        ))
    })
}

/// The settings of a [`Place`], which are fixed when it is first opened.
///
/// ```
/// # let ctx = taskweft::Context::new()?;
/// let place = ctx.place_builder("cpu:0").streams(8).memory_budget(1 << 20).open()?;
/// assert_eq!(ctx.place("cpu:0")?.streams(), place.streams());
/// # Ok::<(), taskweft::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct PlaceBuilder<'a> {
    context: &'a Context,
    name: &'a str,
    streams: usize,
    adopted: Vec<*mut c_void>,
    budget: Option<usize>,
    max_in_flight: Option<usize>,
    driver_graphs: Option<bool>,
    simulation: Option<Simulation>,
    /// Opened early, so that the handles that the caller was given stay the place's.
    device: Option<Arc<dyn Device>>,
}

impl Context {
    /// The place of this name: `cpu:N`, `cuda:N`, `hip:N`, `opencl:N` or `wgpu:N`. The first call opens it
    /// with the default settings. A missing driver or device is an error that says what was looked for.
    pub fn place(&self, name: &str) -> Result<Place> {
        self.place_builder(name).finish(true)
    }

    /// The kernels' times and the places' bandwidths as they are known now, with those that the context
    /// [started from](crate::ContextBuilder::cost_model). It also works once the context is closed.
    pub fn cost_model(&self) -> CostModel {
        self.shared().costs.model()
    }

    /// Starts to describe a place that is not open yet.
    pub fn place_builder<'a>(&'a self, name: &'a str) -> PlaceBuilder<'a> {
        PlaceBuilder {
            context: self,
            name,
            streams: DEFAULT_STREAMS,
            adopted: Vec::new(),
            budget: None,
            max_in_flight: None,
            driver_graphs: None,
            simulation: None,
            device: None,
        }
    }
}

impl PlaceBuilder<'_> {
    /// The number of streams that run kernels, from 1 to 256. The default is 4.
    pub fn streams(mut self, streams: usize) -> Self {
        self.streams = streams;
        self.adopted.clear();
        self
    }

    /// Runs the kernels on the caller's streams. Copies still use streams of the place's own.
    ///
    /// # Safety
    /// Each is a distinct in-order stream (`CUstream`, `hipStream_t`, `cl_command_queue`) of this device,
    /// in CUDA's primary context or in the OpenCL context that [`raw_context`](Self::raw_context) gives. Each stays
    /// valid until the context is closed.
    pub unsafe fn adopt_streams(mut self, streams: &[*mut c_void]) -> Self {
        self.streams = streams.len();
        self.adopted = streams.to_vec();
        self
    }

    /// Makes a `wgpu` place of the caller's `wgpu::Device` and `wgpu::Queue`, with that device's features
    /// and limits. The place's number is then only a name. Any other type is an error, as are those of
    /// another major version of wgpu than Taskweft's.
    pub fn adopt_device(mut self, device: &dyn Any, queue: &dyn Any) -> Result<Self> {
        let (kind, index) = parse(self.name)?;
        let adopted = taskweft_places::adopt(kind, index, device, queue);
        self.device = Some(adopted.map_err(|fault| self.failed(fault))?);
        Ok(self)
    }

    /// What [`Place::raw_context`] will be, for making the streams to adopt. It starts the driver.
    pub fn raw_context(&mut self) -> Result<*mut c_void> {
        Ok(self.early_device()?.raw_context())
    }

    /// What [`Place::raw_device`] will be. It starts the driver.
    pub fn raw_device(&mut self) -> Result<*mut c_void> {
        Ok(self.early_device()?.raw_device())
    }

    fn early_device(&mut self) -> Result<&Arc<dyn Device>> {
        let (kind, index) = parse(self.name)?;
        let device = self
            .real_device(kind, index)
            .map_err(|fault| self.failed(fault))?;
        Ok(self.device.insert(device))
    }

    fn real_device(&self, kind: Kind, index: usize) -> taskweft_places::Result<Arc<dyn Device>> {
        self.device
            .clone()
            .map_or_else(|| taskweft_places::open(kind, index, self.stack_size()), Ok)
    }

    fn stack_size(&self) -> Option<usize> {
        self.context.shared().threads.stack_size()
    }

    fn failed(&self, fault: taskweft_places::Fault) -> Error {
        Error::from_fault(fault, format_args!("cannot open {}", self.name))
    }

    /// The bytes of device memory that the place may hold. Past it, data is moved to the host, first
    /// that which no submitted task names. The default is nine tenths of the device's memory.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.budget = Some(bytes);
        self
    }

    /// The number of tasks sent ahead of their completion. Only those not yet sent can be cancelled or
    /// overtaken by a higher priority.
    ///
    /// By default a place sends up to 256, and only as many as keep each stream busy for a few
    /// milliseconds. With this call the number alone decides, however long the tasks take.
    pub fn max_in_flight(mut self, tasks: usize) -> Self {
        self.max_in_flight = Some(tasks);
        self
    }

    /// Whether a [replay](crate::Graph::replay) uses the driver's own graphs where it has them, or sends
    /// the same launches one by one. By default it uses those of CUDA and HIP, and OpenCL's command buffers
    /// unless they turn out slower.
    pub fn driver_graphs(mut self, are_used: bool) -> Self {
        self.driver_graphs = Some(are_used);
        self
    }

    /// Makes a `cpu` place a simulated device, for tests.
    pub fn simulate(mut self, simulation: Simulation) -> Self {
        self.simulation = Some(simulation);
        self
    }

    /// Opens the place. It fails if it is open already, because the settings would have no effect.
    pub fn open(self) -> Result<Place> {
        self.finish(false)
    }

    fn finish(self, reuse: bool) -> Result<Place> {
        let shared = self.context.shared();
        let (kind, index) = parse(self.name)?;
        self.check(kind)?;
        let existing = || {
            let open = shared.places.find(kind, index)?;
            let refusal = || {
                Error::invalid(format!(
                    "{} is open already, so its settings are fixed",
                    self.name
                ))
            };
            Some(if reuse {
                Ok(Place {
                    shared: shared.clone(),
                    open,
                })
            } else {
                Err(refusal())
            })
        };
        if let Some(outcome) = existing() {
            return outcome;
        }
        // Closing waits for this permit, so no place is opened behind its back.
        let _permit = shared
            .scheduler
            .try_admit(taskweft_scheduler::Admission::Unlimited)
            .map_err(|_| Error::closed())?;
        let opening = shared.places.opening();
        if let Some(outcome) = existing() {
            return outcome;
        }
        let (device, streams) = self
            .open_device(kind, index)
            .map_err(|fault| self.failed(fault))?;
        let simulated = self.simulation.as_ref().and_then(Simulation::memory_size);
        let budget = self
            .budget
            .or(simulated)
            .unwrap_or(device.info().memory / 10 * 9);
        let settings = Settings {
            kernel_streams: self.streams,
            // No allocation is larger, and the pool's sums then cannot overflow.
            budget: budget.min(isize::MAX.unsigned_abs()),
            max_in_flight: self.max_in_flight.unwrap_or(DEFAULT_IN_FLIGHT),
            bounds_time: self.max_in_flight.is_none(),
            // A timeline wants each completion as it happens.
            eager: shared.records,
        };
        shared
            .scheduler
            .set_wait_hook(Arc::<Engine>::downgrade(&shared.engine));
        Ok(Place {
            shared: shared.clone(),
            open: opening.add(
                &shared.engine,
                &shared.threads,
                &shared.costs,
                (device, streams),
                settings,
                self.driver_graphs,
            )?,
        })
    }

    fn check(&self, kind: Kind) -> Result<()> {
        let problem = if !(1..=MOST_STREAMS).contains(&self.streams) {
            format!(
                "streams must be from 1 to {MOST_STREAMS}, not {}",
                self.streams
            )
        } else if self.max_in_flight == Some(0) {
            "max_in_flight must be at least 1".to_owned()
        } else if self.budget == Some(0) {
            "memory_budget must be at least 1".to_owned()
        } else if self.simulation.is_some() && kind != Kind::Cpu {
            "only a cpu place can be simulated".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!(
            "cannot open {}: {problem}",
            self.name
        )))
    }

    fn open_device(
        &self,
        kind: Kind,
        index: usize,
    ) -> taskweft_places::Result<(Arc<dyn Device>, Vec<Stream>)> {
        let device = match &self.simulation {
            Some(simulation) => {
                taskweft_places::open_simulated(index, simulation.settings(), self.stack_size())
            }
            None => self.real_device(kind, index),
        }?;
        let stream = |number: usize| match self.adopted.get(number) {
            // SAFETY: the promise of `adopt_streams`.
            Some(&raw) => unsafe { device.adopt_stream(raw) },
            None if number < self.streams => device.create_stream(),
            None => device.create_copy_stream(),
        };
        let streams = (0..self.streams + COPY_STREAMS)
            .map(stream)
            .collect::<taskweft_places::Result<_>>()?;
        Ok((device, streams))
    }
}
