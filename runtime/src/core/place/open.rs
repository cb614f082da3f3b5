//! An open place: its side of the engine, its driver and the kernels that it has loaded.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU16, AtomicUsize};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwapOption;
use dashmap::DashMap;
use taskweft_compilers::caller::Resident;
use taskweft_compilers::plan::Residents;
use taskweft_places::{Device, Fault};
use taskweft_scheduler::device::{KernelCost, Settings};
use taskweft_scheduler::sync::Mutex;

use super::info::PlaceInfo;
use crate::base::error::{Error, Result};
use crate::base::promise::Promise;
use crate::base::semaphore::Semaphore;
use crate::core::costs::{CostTable, PlaceCosts};
use crate::core::engine::Dispatcher;
use crate::core::kernel::{Definition, Kernel, Loaded, LoadedList, Reservation};

/// A kernel's load, under way or over.
pub(crate) type Load = Arc<Promise<Result<Arc<Loaded>>>>;

/// The latest load of one implementation on a place.
pub(crate) struct KernelLoad {
    pub kernel: Weak<Definition>,
    pub load: Load,
    /// There has been a warning that tasks go elsewhere.
    pub has_warned: bool,
}

/// Once closed it owns nothing of the driver, so holding it keeps no thread or memory alive.
pub(crate) struct OpenPlace {
    pub dispatcher: Arc<Dispatcher>,
    pub info: PlaceInfo,
    pub settings: Settings,
    pub costs: Arc<PlaceCosts>,
    /// Whether its command lists become graphs of the driver's. `None` if that depends on their times.
    pub driver_graphs: Option<bool>,
    /// What kernels know it by.
    pub token: Arc<()>,
    /// By the address of a kernel's definition and the index of the implementation. A launch comes here
    /// only if its kernel does not know the place yet.
    pub programs: DashMap<(usize, usize), KernelLoad>,
    /// The size at which that table is next swept of dropped kernels.
    pub sweep_at: AtomicUsize,
    /// The command lists of recorded graphs, by their addresses.
    pub lists: DashMap<usize, Arc<LoadedList>>,
    /// The host memory of loaded functions that its budget counts.
    pub reservations: Mutex<HashMap<Resident, Weak<Reservation>>>,
    /// The weights and globals of loaded functions, where those are in a device's memory.
    pub residents: Mutex<Residents>,
    /// Loads add to either in turn, or two would bring what they share.
    pub reserving: Arc<Semaphore>,
    /// A bit for each kernel of the built-in reductions that it could not load, and so does not try again.
    pub missing_reductions: AtomicU16,
    /// What clearing and combining an accumulator take, if it does those in Rust.
    pub reduction_cost: Arc<KernelCost>,
    /// Limits the launches that have large accumulators in the host's memory.
    pub host_accumulators: Arc<Semaphore>,
    device: ArcSwapOption<Arc<dyn Device>>,
}

impl OpenPlace {
    pub(super) fn new(
        dispatcher: Arc<Dispatcher>,
        device: Arc<dyn Device>,
        settings: Settings,
        costs: &CostTable,
        driver_graphs: Option<bool>,
    ) -> Self {
        let info = PlaceInfo::new(device.info().clone());
        Self {
            costs: costs.add(info.name(), info.description(), dispatcher.links().clone()),
            dispatcher,
            info,
            settings,
            // Such graphs always save the host its calls. Others may only stand for the same calls.
            driver_graphs: driver_graphs.or(device.overlaps_in_graphs().then_some(true)),
            token: Arc::default(),
            programs: DashMap::new(),
            sweep_at: AtomicUsize::new(0),
            lists: DashMap::new(),
            reservations: Mutex::default(),
            residents: Mutex::default(),
            reserving: Semaphore::new(1),
            missing_reductions: AtomicU16::new(0),
            reduction_cost: Arc::default(),
            host_accumulators: Semaphore::new(2 * settings.kernel_streams),
            device: ArcSwapOption::from_pointee(device),
        }
    }

    pub fn device(&self) -> Result<Arc<dyn Device>> {
        self.device
            .load()
            .as_deref()
            .cloned()
            .ok_or_else(Error::closed)
    }

    #[inline]
    pub fn check_open(&self) -> Result<()> {
        self.device
            .load()
            .as_ref()
            .map(drop)
            .ok_or_else(Error::closed)
    }

    pub fn error(&self, fault: Fault, doing: &str) -> Error {
        Error::from_fault(fault, format_args!("{doing} on {}", self.info.name()))
    }

    /// Whether the latest load of this implementation has failed.
    pub fn has_failed_to_load(&self, kernel: &Kernel, index: usize) -> bool {
        (self.programs.get(&kernel.key(index)))
            .is_some_and(|own| matches!(own.load.peek(), Some(Err(_))))
    }

    /// Says once why the kernel's tasks go elsewhere, since none of them fails.
    pub fn warn_left_out(&self, kernel: &Kernel, unchecked: bool, why: &Error) {
        let is_first = (kernel.best(self.info.device.kind, unchecked))
            .and_then(|index| self.programs.get_mut(&kernel.key(index)))
            .is_some_and(|mut own| !std::mem::replace(&mut own.has_warned, true));
        if is_first {
            let (kernel, place) = (kernel.name(), self.info.name());
            tracing::warn!(
                kernel,
                place,
                "the kernel's tasks will run elsewhere: {why}"
            );
        }
    }

    /// Unloads the programs of the kernels that `unused` picks.
    fn unload(&self, unused: impl Fn(&Weak<Definition>) -> bool) {
        // Unloading is a driver call, so it waits until the table's locks are free.
        let mut loads = Vec::new();
        self.programs.retain(|_, own| {
            let goes = unused(&own.kernel);
            loads.extend(goes.then(|| own.load.clone()));
            !goes
        });
    }

    /// Unloads those of the kernels that have been dropped.
    pub fn unload_dropped(&self) {
        self.unload(|kernel| kernel.strong_count() == 0);
    }

    /// Frees what its kernels keep and do not need.
    pub fn trim_kernels(&self) {
        self.unload_dropped();
        for own in &self.programs {
            if let Some(Ok(loaded)) = own.load.peek()
                && let Loaded::Mlir(program, _) = &**loaded
            {
                program.trim();
            }
        }
    }

    pub(super) fn unload_all(&self) {
        self.unload(|_| true);
    }

    pub(super) fn close(&self) {
        let device = self.device.swap(None);
        // Destroying a driver's graph is a call too.
        let lists = Vec::from_iter(self.lists.iter().map(|entry| entry.value().clone()));
        self.lists.clear();
        drop(lists);
        self.unload_all();
        drop(device);
    }
}
