//! Finds the measurements of a kernel on a place, and keeps them beyond the life of either.

use std::collections::{BTreeMap, HashMap};
// Estimates order nothing, so models need not see these locks.
use std::sync::{Arc, Mutex, Weak};

use taskweft_places::locking::lock;
use taskweft_scheduler::device::{KernelCost, Links};

use super::model::{CostModel, KernelModel, LINKS, PlaceKey, PlaceModel, figure};
use crate::core::kernel::{Definition, Kernel};

/// A place looks for dropped kernels when it knows so many, and then whenever that number has doubled.
const FIRST_SWEEP: usize = 16;
/// It remembers the times of so many of those, since a program may make up names without end.
const MOST_DROPPED: usize = 1024;

pub(crate) struct CostTable {
    /// What the context started from.
    loaded: CostModel,
    places: Mutex<Vec<Arc<PlaceCosts>>>,
    pub host: PlaceCosts,
}

/// Those of one place, or of the host.
pub(crate) struct PlaceCosts {
    key: PlaceKey,
    loaded: BTreeMap<String, KernelModel>,
    links: Arc<Links>,
    kernels: Mutex<Kernels>,
}

#[derive(Default)]
struct Kernels {
    /// By the address of a definition and the index of an implementation. Namesakes learn apart, since
    /// their code may differ.
    known: HashMap<(usize, usize), Known>,
    made: u64,
    sweep_at: usize,
    dropped: BTreeMap<String, KernelModel>,
}

struct Known {
    definition: Weak<Definition>,
    name: String,
    /// Of namesakes, the latest has the last word in a model.
    order: u64,
    cost: Arc<KernelCost>,
}

/// Adds what the kernels have measured to the models of their names, of which it makes up to `most`.
fn fold<'a>(
    models: &mut BTreeMap<String, KernelModel>,
    kernels: impl Iterator<Item = &'a Known>,
    most: usize,
) {
    let mut kernels: Vec<_> = kernels.collect();
    kernels.sort_by_key(|known| known.order);
    for known in kernels {
        if (models.len() < most || models.contains_key(&known.name))
            && let Some(model) = KernelModel::of(&known.cost)
        {
            models.entry(known.name.clone()).or_default().update(model);
        }
    }
}

impl PlaceCosts {
    fn new(loaded: &CostModel, name: &str, device: &str, links: Arc<Links>) -> Self {
        let key = PlaceKey {
            name: name.to_owned(),
            device: device.to_owned(),
        };
        let loaded = loaded.places.get(&key).cloned().unwrap_or_default();
        for (&(_, kind, _), bandwidth) in LINKS.iter().zip(loaded.links) {
            if let Some(bandwidth) = bandwidth {
                links.set_bandwidth(kind, bandwidth.into());
            }
        }
        Self {
            key,
            loaded: loaded.kernels,
            links,
            kernels: Mutex::default(),
        }
    }

    /// Where the times of one of a kernel's implementations are kept.
    pub fn of(&self, kernel: &Kernel, implementation: usize) -> Arc<KernelCost> {
        let kernels = &mut *lock(&self.kernels);
        let key = kernel.key(implementation);
        if let Some(known) = kernels.known.get(&key) {
            return known.cost.clone();
        }
        if kernels.known.len() >= kernels.sweep_at.max(FIRST_SWEEP) {
            let is_dropped = |_: &_, known: &mut Known| known.definition.strong_count() == 0;
            let dropped: Vec<_> = kernels.known.extract_if(is_dropped).collect();
            let dropped = dropped.iter().map(|(_, known)| known);
            fold(&mut kernels.dropped, dropped, MOST_DROPPED);
            kernels.sweep_at = 2 * kernels.known.len();
        }
        let loaded = self.loaded.get(kernel.name());
        let cost = Arc::new(loaded.map_or_else(KernelCost::default, KernelModel::to_cost));
        kernels.made += 1;
        let known = Known {
            definition: Arc::downgrade(&kernel.0),
            name: kernel.name().to_owned(),
            order: kernels.made,
            cost: cost.clone(),
        };
        kernels.known.insert(key, known);
        cost
    }

    fn add_to(&self, model: &mut PlaceModel) {
        model.links = LINKS.map(|(_, kind, _)| self.links.bandwidth(kind).map(figure));
        let kernels = lock(&self.kernels);
        for (name, dropped) in &kernels.dropped {
            (model.kernels.entry(name.clone()).or_default()).update(dropped.clone());
        }
        fold(&mut model.kernels, kernels.known.values(), usize::MAX);
    }
}

impl CostTable {
    pub fn new(loaded: CostModel) -> Self {
        let device = format!("workers ({})", std::env::consts::ARCH);
        Self {
            host: PlaceCosts::new(&loaded, "host", &device, Arc::default()),
            places: Mutex::default(),
            loaded,
        }
    }

    /// Adds a place that has just been opened, and gives its links their starting values.
    pub fn add(&self, name: &str, device: &str, links: Arc<Links>) -> Arc<PlaceCosts> {
        let costs = Arc::new(PlaceCosts::new(&self.loaded, name, device, links));
        lock(&self.places).push(costs.clone());
        costs
    }

    /// What was loaded, brought up to date.
    pub fn model(&self) -> CostModel {
        let (mut model, places) = (self.loaded.clone(), lock(&self.places).clone());
        for place in places.iter().map(Arc::as_ref).chain([&self.host]) {
            place.add_to(model.places.entry(place.key.clone()).or_default());
        }
        (model.places).retain(|_, place| *place != PlaceModel::default());
        model
    }
}
