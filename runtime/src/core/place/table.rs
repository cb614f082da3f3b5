//! Opens each place once, and finds it with no lock.

use std::sync::Arc;

use arc_swap::ArcSwap;
use taskweft_places::{Device, Kind, Stream};
use taskweft_scheduler::device::{MOST_DEVICES, Settings};
use taskweft_scheduler::sync::{Mutex, MutexGuard};

use super::open::OpenPlace;
use crate::base::error::{Error, Result};
use crate::base::log::{Event, StreamName};
use crate::base::threads::Threads;
use crate::core::costs::CostTable;
use crate::core::engine::{Dispatcher, Engine, stream_number};

#[derive(Default)]
pub(crate) struct Places {
    /// A thread that does not find a place here looks again under `opening`, so no order rests on this.
    open: ArcSwap<Vec<Arc<OpenPlace>>>,
    opening: Mutex<()>,
}

/// The right to open a place.
pub(crate) struct Opening<'a> {
    places: &'a Places,
    _guard: MutexGuard<'a, ()>,
}

impl Places {
    pub fn find(&self, kind: Kind, index: usize) -> Option<Arc<OpenPlace>> {
        let is_it = |place: &&Arc<OpenPlace>| {
            (place.info.device.kind, place.info.device.index) == (kind, index)
        };
        self.open.load().iter().find(is_it).cloned()
    }

    pub fn opening(&self) -> Opening<'_> {
        Opening {
            places: self,
            _guard: self.opening.lock(),
        }
    }

    /// Lets go of the programs that no command list holds. No task is left.
    pub fn unload(&self) {
        self.open.load().iter().for_each(|place| place.unload_all());
    }

    /// Lets go of the rest, and of the devices. The engine is closed.
    pub fn close(&self) {
        self.open
            .swap(Arc::default())
            .iter()
            .for_each(|place| place.close());
    }
}

impl Opening<'_> {
    /// Gives the engine a device, and starts its threads.
    pub fn add(
        self,
        engine: &Arc<Engine>,
        threads: &Threads,
        costs: &CostTable,
        (device, streams): (Arc<dyn Device>, Vec<Stream>),
        settings: Settings,
        driver_graphs: Option<bool>,
    ) -> Result<Arc<OpenPlace>> {
        let count = streams.len();
        let dispatcher =
            (engine.add_device(device.clone(), streams, settings)).ok_or_else(|| {
                Error::invalid(format!("a context can open at most {MOST_DEVICES} places"))
            })?;
        let place = Arc::new(OpenPlace::new(
            dispatcher,
            device,
            settings,
            costs,
            driver_graphs,
        ));
        let index = place.dispatcher.index();
        for stream in 0..count {
            let name = StreamName {
                place: place.info.name().to_owned(),
                role: match stream.checked_sub(settings.kernel_streams) {
                    None => format!("stream {stream}"),
                    Some(copies) => format!("copy stream {copies}"),
                },
                is_thread: place.info.device.kind == Kind::Cpu,
            };
            let stream = stream_number(index, stream);
            engine
                .client()
                .log
                .emit(Event::StreamOpened { stream, name });
        }

        let start = |role: &str, work: fn(&Engine, &Dispatcher)| {
            let (engine, dispatcher) = (engine.clone(), place.dispatcher.clone());
            threads.spawn(format!("weft-{role}-{index}"), move || {
                work(&engine, &dispatcher)
            })
        };
        start("retire", Engine::serve)?;
        if place.info.device.stages_copies {
            start("stage", Engine::stage)?;
        }
        let mut open = Vec::clone(&self.places.open.load());
        open.push(place.clone());
        self.places.open.store(Arc::new(open));
        Ok(place)
    }
}
