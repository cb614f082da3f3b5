//! A *stretch*: recorded launches on one place, which the engine plans as one launch of a command list.
//!
//! Its accesses are its *slots*, one for each datum that a step names. No slot that is written overlaps
//! another, so no step needs a copy from another's replica.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use smallvec::SmallVec;
use taskweft_places::{CommandList, Dimensions, ListBuffer};
use taskweft_scheduler::RawAccess;
use taskweft_scheduler::device::KernelCost;

use super::repeat::RepeatLaunch;
use crate::base::label::Label;
use crate::core::access::{DataAccess, data_accesses};
use crate::core::data::DeviceUse;
use crate::core::kernel::{Code, Loaded, LoadedList, Resolved};
use crate::core::place::OpenPlace;
use crate::core::task::TaskOptions;

/// A driver's graph is given up if the steps alone take less than this share of its time.
const WORTH_CHANGING: f64 = 0.85;

/// A recorded launch.
#[derive(Clone, Copy)]
pub(crate) struct Recorded<'a> {
    launch: &'a RepeatLaunch,
    raw_accesses: &'a [RawAccess],
    names: &'a [RawAccess],
    options: &'a TaskOptions,
}

pub(crate) struct Stretch {
    pub(super) place: Arc<OpenPlace>,
    pub(super) loaded: Weak<LoadedList>,
    pub(super) slots: Vec<Slot>,
    pub(super) steps: Vec<Step>,
    pub(super) uses: Vec<Use>,
    /// What its steps were expected to take, together.
    pub expected: f64,
    /// What it takes as a driver's graph, and step by step.
    costs: [Arc<KernelCost>; 2],
    /// The driver has turned out to have no graph for it.
    pub(super) has_no_graph: AtomicBool,
    pub(super) has_run_as_graph: AtomicBool,
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    /// The step that names it first, and which of that step's accesses does.
    pub first_use: (usize, usize),
    /// That step relies on the contents, or must leave them as they are if it never starts.
    pub fetches: bool,
    pub writes: bool,
}

pub(super) struct Step {
    pub label: Label,
    pub resolved: Arc<Resolved>,
    /// The caller asked for no items, so a Rust kernel does not run.
    pub no_items: bool,
    pub uses: Range<usize>,
}

/// One access of a step.
#[derive(Clone, Copy)]
pub(super) struct Use {
    pub slot: usize,
    pub needs: bool,
    pub writes: bool,
    /// It is poisoned even if the step never starts.
    pub is_spoilt_if_skipped: bool,
}

/// What a stretch that is being built knows of a slot.
struct Named {
    slot: usize,
    /// Among the buffers, which leave out tokens.
    position: usize,
    writer: Option<usize>,
    readers: Vec<usize>,
}

impl<'a> Recorded<'a> {
    /// `None` if it can never be a step. Accesses whose `names` have one address share a slot.
    ///
    /// # Safety
    /// The accesses are the launch's, and their data lasts for `'a`.
    pub unsafe fn new(
        launch: &'a RepeatLaunch,
        raw_accesses: &'a [RawAccess],
        names: &'a [RawAccess],
        options: &'a TaskOptions,
    ) -> Option<Self> {
        let (spec, recorded) = (
            &launch.spec,
            Self {
                launch,
                raw_accesses,
                names,
                options,
            },
        );
        let is_plain = spec.places.len() == 1
            && spec.scratch.is_empty()
            && spec.after.is_empty()
            && spec.reducers.0.is_empty()
            && options.demand.is_light()
            // The blocks of a loop share replicas, and the engine orders them by that too.
            && recorded.accesses().all(|access| access.datum.room().is_none());
        is_plain.then_some(recorded)
    }

    pub fn named_accesses(self) -> impl Iterator<Item = (usize, DataAccess<'a>)> {
        (self.names.iter().map(|name| name.address())).zip(self.accesses())
    }

    fn accesses(self) -> impl Iterator<Item = DataAccess<'a>> + Clone {
        // SAFETY: the promise of `new`.
        unsafe { data_accesses(self.raw_accesses) }
    }

    pub fn place(self) -> &'a Arc<OpenPlace> {
        &self.launch.spec.places[0]
    }

    pub fn priority(self) -> i32 {
        self.options.priority
    }

    fn dimensions(self) -> Dimensions {
        let accesses: SmallVec<[_; 8]> = self.accesses().map(DeviceUse::from).collect();
        self.launch.spec.dimensions(&accesses)
    }

    fn resolved(self) -> Option<Arc<Resolved>> {
        (self.launch.kernel).resolved(self.place(), self.launch.unchecked, Arc::clone)
    }

    /// How long it takes, if its kernel is loaded, needs no memory of its own and has a known time.
    pub fn seconds(self) -> Option<f64> {
        let (spec, resolved) = (&self.launch.spec, self.resolved()?);
        if let Code::Loaded(loaded) = &resolved.code
            && matches!(&*loaded.upgrade()?, Loaded::Mlir(program, _) if program.needs_stages())
        {
            return None;
        }
        let items = self.dimensions().items;
        let items = items.into_iter().fold(1, usize::saturating_mul);
        let bytes = self.accesses().map(|access| access.datum.bytes());
        (resolved.cost).settled_seconds(bytes.fold(items, usize::saturating_add), spec.cost)
    }
}

impl Stretch {
    /// `None` if a kernel is not loaded. The launches are in their recorded order, on one place, and no
    /// datum that one writes overlaps another datum of theirs. The caller is a task, so closing comes later.
    pub fn new(launches: &[Recorded<'_>], expected: f64) -> Option<Self> {
        let mut stretch = Self {
            place: launches.first()?.place().clone(),
            loaded: Weak::new(),
            slots: Vec::new(),
            steps: Vec::with_capacity(launches.len()),
            uses: Vec::new(),
            expected,
            costs: Default::default(),
            has_no_graph: AtomicBool::new(false),
            has_run_as_graph: AtomicBool::new(false),
        };
        let mut loaded = LoadedList {
            list: CommandList::default(),
            programs: Vec::with_capacity(launches.len()),
        };
        let (mut named, mut buffers) = (HashMap::new(), 0);
        for (step, &recorded) in launches.iter().enumerate() {
            let first_use = stretch.uses.len();
            let mut arguments = SmallVec::<[ListBuffer; 8]>::new();
            let mut after = SmallVec::<[usize; 8]>::new();
            for (index, (name, access)) in recorded.named_accesses().enumerate() {
                let is_buffer = access.datum.element.size() > 0;
                let own = named.entry(name).or_insert_with(|| {
                    stretch.slots.push(Slot {
                        first_use: (step, index),
                        fetches: access.fetches(),
                        writes: false,
                    });
                    buffers += usize::from(is_buffer);
                    Named {
                        slot: stretch.slots.len() - 1,
                        position: buffers.saturating_sub(1),
                        writer: None,
                        readers: Vec::new(),
                    }
                });
                own.order(step, access.writes(), &mut after);
                stretch.slots[own.slot].writes |= access.writes();
                stretch.uses.push(Use {
                    slot: own.slot,
                    needs: access.needs(),
                    writes: access.writes(),
                    is_spoilt_if_skipped: access.poisons(false),
                });
                arguments.extend(is_buffer.then_some(ListBuffer {
                    position: own.position,
                    reads: access.needs(),
                    writes: access.writes(),
                }));
            }
            after.sort_unstable();
            after.dedup();
            let Recorded {
                launch, options, ..
            } = recorded;
            let (spec, resolved) = (&launch.spec, recorded.resolved()?);
            let dimensions = recorded.dimensions();
            (loaded.list).push(arguments, spec.scalars.0.len(), dimensions, &after);
            loaded.programs.push(match &resolved.code {
                Code::Rust(_) => None,
                Code::Loaded(code) => Some(code.upgrade()?),
            });
            stretch.steps.push(Step {
                label: Label {
                    name: Some(
                        options
                            .name
                            .clone()
                            .unwrap_or_else(|| launch.kernel.label()),
                    ),
                    location: options.location.clone()?,
                },
                resolved,
                no_items: spec.has_no_items(),
                uses: first_use..stretch.uses.len(),
            });
        }
        let loaded = Arc::new(loaded);
        stretch.loaded = Arc::downgrade(&loaded);
        (stretch.place.lists).insert(Arc::as_ptr(&loaded).addr(), loaded);
        Some(stretch)
    }

    pub fn place(&self) -> &OpenPlace {
        &self.place
    }

    /// For each slot, the step that names it first and which of that step's accesses does.
    pub fn slots(&self) -> impl Iterator<Item = (usize, usize)> {
        self.slots.iter().map(|slot| slot.first_use)
    }

    /// How long it takes, as measured once it has run a few times.
    pub fn seconds(&self) -> f64 {
        let cost = self.cost(self.is_for_graph());
        (cost.settled_seconds(0, Some(self.expected))).unwrap_or(self.expected)
    }

    pub(super) fn cost(&self, as_graph: bool) -> &Arc<KernelCost> {
        &self.costs[usize::from(!as_graph)]
    }

    /// Whether its next launch should ask for a driver's graph. Left the choice, it times both ways.
    pub(super) fn is_for_graph(&self) -> bool {
        let is_faster = || match self.costs.each_ref().map(|cost| cost.settled_hint_scale()) {
            [Some(graph), Some(steps)] => steps >= WORTH_CHANGING * graph,
            [graph, _] => graph.is_none(),
        };
        !self.has_no_graph() && self.place.driver_graphs.unwrap_or_else(is_faster)
    }

    /// Whether its steps have turned out to run one at a time.
    pub fn has_no_graph(&self) -> bool {
        self.has_no_graph.load(Ordering::Relaxed)
    }
}

impl Drop for Stretch {
    fn drop(&mut self) {
        self.place.lists.remove(&self.loaded.as_ptr().addr());
    }
}

impl Named {
    /// Notes a step's use, and adds the steps that it must follow for that.
    fn order(&mut self, step: usize, writes: bool, after: &mut SmallVec<[usize; 8]>) {
        if writes && !self.readers.is_empty() {
            after.extend(self.readers.drain(..));
        } else {
            after.extend(self.writer);
        }
        match writes {
            true => self.writer = Some(step),
            false => self.readers.push(step),
        }
    }
}
