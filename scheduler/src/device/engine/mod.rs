//! The engine, and the state that it keeps for each device under that device's lock.

mod close;
mod coherence;
mod completion;
mod copy;
mod encode;
mod evict;
mod forecast;
mod gather;
mod list;
mod memory;
mod placement;
mod plan;
mod retire;
mod room;
mod send;
mod snapshot;
mod waiting;

use std::ops::Range;
use std::sync::{Arc, Once, OnceLock};
use std::task::Waker;

use crossbeam_utils::CachePadded;
use taskweft_places::{Device, Fault, Kind, SMALL_COPY, Stream};

use self::forecast::Outlook;
pub use self::placement::{Candidate, Placement, Unplaced};
pub use self::plan::{Intent, Launch, Planned, Request};
use self::retire::Poller;
use self::room::{HeldBack, Refusal};
use self::send::Sender;
pub use self::snapshot::Snapshot;
use super::backlog::Booking;
use super::block::{Grant, Size};
use super::client::{Client, OperationKind};
use super::cost::{Costs, Estimate, Lesson, Links};
use super::directory::{Directory, Entry, MOST_DEVICES};
use super::doorbell::Doorbell;
use super::horizon::{Horizon, Length, Terms};
use super::lock::{DeviceGuard, DeviceLock, assert_unlocked};
use super::point::{Input, Point, Points, StreamId};
use super::pool::Pool;
use super::residency::{CellsRef, Residency};
use super::ring::{Command, Record, Ring};
use super::sync_map::SyncMap;
use super::victims::{Rank, Victims};
use crate::sync::{AtomicBool, AtomicUsize, Ordering};
use crate::wait_queue::WaitQueue;

/// After the kernels' streams come these: one for each direction that never waits, so that the two
/// overlap, and two for copies that must follow other work.
pub const COPY_STREAMS: usize = 4;
/// A device keeps this many commands for reuse beyond those that its limit in flight can need.
const SPARE_COMMANDS: usize = 64;

/// Plans, sends and retires the device work of one context.
pub struct Engine<C: Client> {
    client: Arc<C>,
    directory: Arc<Directory<C::Error>>,
    dispatchers: Box<[OnceLock<Arc<Dispatcher<C>>>]>,
    devices: AtomicUsize,
    /// Numbers the tasks in program order. Only the numbers matter, so models need not see it.
    submissions: CachePadded<std::sync::atomic::AtomicU64>,
    /// Failures that may be kept before the next sweep.
    failures_to_sweep: AtomicUsize,
    closing: AtomicBool,
}

/// How a device is used.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Its streams for kernels.
    pub kernel_streams: usize,
    /// The bytes that it may hold, at most `isize::MAX`.
    pub budget: usize,
    /// The launches that may be planned and not retired.
    pub max_in_flight: usize,
    /// Their estimated time is bounded too.
    pub bounds_time: bool,
    /// Every completion is wanted as it happens.
    pub eager: bool,
}

/// The engine's side of one device. It owns no thread and, once closed, nothing of the driver.
pub struct Dispatcher<C: Client> {
    index: usize,
    budget: usize,
    entry: Arc<Entry<C::Error>>,
    staging_doorbell: Arc<Doorbell>,
    /// An operation's task has not learnt of its end, or the device is held. Only a hint without the lock.
    busy: AtomicBool,
    /// Short launches have filled its limit in flight. Only a hint without the lock.
    congested: AtomicBool,
    state: CachePadded<DeviceLock<State<C>>>,
}

/// The driver's objects. Streams are declared first, so they go first.
struct Backend {
    streams: Box<[Stream]>,
    device: Arc<dyn Device>,
    name: String,
    /// A lost device refuses every free, and one report says it all.
    loss_report: Once,
}

impl Backend {
    fn error<C: Client>(&self, fault: Fault, doing: impl std::fmt::Display) -> C::Error {
        C::error(fault, format_args!("{doing} on {}", self.name))
    }
}

/// What the completion thread is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sleep {
    /// It will look at the state before it sleeps again.
    Awake,
    /// It will wake by itself within a tick.
    Napping,
    /// Only its doorbell wakes it (E8).
    Asleep,
}

struct State<C: Client> {
    index: usize,
    name: String,
    settings: Settings,
    /// Its kind, if it stages copies.
    stages_copies: Option<Kind>,
    concurrency: usize,
    client: Arc<C>,
    directory: Arc<Directory<C::Error>>,
    entry: Arc<Entry<C::Error>>,
    /// `None` once closed.
    backend: Option<Arc<Backend>>,

    map: SyncMap,
    horizon: Horizon,
    costs: Costs,
    outlook: Outlook,
    pool: Pool,
    /// Each replica with its datum, and its index there.
    victims: Victims<(Arc<Residency<C>>, usize)>,
    rings: Box<[Ring<C>]>,
    // Boxes, because a command moves between a record and a batch.
    #[allow(clippy::vec_box)]
    spare_commands: Vec<Box<Command<C>>>,
    /// Counts attempts to plan, for the order of last use.
    now: u64,
    /// Counts operations: all that were planned, those not claimed by a sender, and those not retired.
    planned: u64,
    unclaimed: usize,
    unretired: usize,
    /// The launches that have not retired.
    in_flight: usize,
    /// Of all that has not retired, the operations that are not short, and the seconds of the others.
    load: (usize, f64),
    /// A submitter has waited for room in vain, and nothing has retired since.
    stalled: bool,

    /// Tasks that are ready but for the limits in flight, or for memory.
    queue: WaitQueue<Rank>,
    held_back: HeldBack,
    /// The head of the queue, between its wake-up and its next attempt.
    woken: Option<Rank>,
    /// The head that found no memory, until some may have come free.
    starved: Option<Rank>,
    /// The threads that are waking the queue's tasks in turn.
    admitters: usize,
    /// Tasks that leave memory to earlier ones, by submission and then as in a rank.
    deferred: WaitQueue<(u64, i64)>,
    /// An earlier task that they have waited for in vain.
    given_up_on: Option<Rank>,

    held: bool,
    /// The sizes allocated during a hold, which shows nothing in the log until it ends.
    unlogged: Vec<usize>,
    /// Nothing may be held back for a batch until all is claimed.
    urgent: bool,
    /// The launches since the submitters last paused.
    burst: usize,
    /// `None` while a thread is sending.
    sender: Option<Box<Sender<C>>>,
    /// The threads that have blocks to free.
    freeing: usize,
    /// The tasks that are getting memory from the driver, which is neither idle nor a victim meanwhile.
    allocating: usize,
    /// Devices that cannot send on until this one has.
    followers: Vec<usize>,

    /// `None` while a thread is asking the driver how far it has got.
    poller: Option<Box<Poller>>,
    /// The wakers of what has retired, until a thread other than a submitter comes to wake them.
    ended: Vec<Waker>,
    /// Somebody is waiting for one of those.
    ended_is_awaited: bool,
    /// The completion thread found the poller taken.
    poll_again: bool,
    sleep: Sleep,
    stopped: bool,
}

/// Why planning stopped.
enum Stall<E> {
    /// Try again when this operation has retired.
    On(Point),
    /// Try again after starting the downloads that the attempt wants.
    Fetch,
    /// Try again at the head of the queue.
    Queue,
    /// The same, once a stream has room.
    Full(Refusal),
    /// The same, once this operation should soon end.
    Distant(Point, Terms),
    /// The same, once memory may have come free: through this device, or one of these operations.
    Memory(Box<Points>),
    /// Try again when an earlier task has been planned.
    Turn,
    /// Try again with these segments from the driver: what was asked for, and its bytes.
    Allocate(Vec<(Size, usize)>),
    Fail(E),
}

type Step<C, T = ()> = Result<T, Stall<<C as Client>::Error>>;

/// Stalls until all of these have retired.
#[inline]
fn after<E: Clone>(
    directory: &Directory<E>,
    points: impl IntoIterator<Item = Point>,
) -> Result<(), Stall<E>> {
    let pending = points
        .into_iter()
        .find(|&point| !directory.is_retired(point));
    pending.map_or(Ok(()), |point| Err(Stall::On(point)))
}

/// What a task remembers between its attempts.
pub struct Attempt<C: Client> {
    /// Downloads that it started. If one fails, so does the task, rather than try for ever.
    downloads: Vec<(Point, Arc<OnceLock<C::Error>>)>,
    /// Downloads to start, from devices whose locks it could not take at the time (E1).
    wanted: Vec<(usize, CellsRef<C>)>,
    /// Its key in its device's queue.
    queued: Option<Rank>,
    /// The operation that it was parked behind.
    parked: Option<Point>,
    /// Its share of its device's backlog.
    booking: Option<Booking>,
    /// A download failed, and the task goes on without the contents.
    gave_up: bool,
    /// Its submission, while its device expects it.
    expected: Option<u64>,
    /// Blocks that the driver has just given it, last first.
    fresh: Vec<Grant>,
    /// The most that the pool may hold since the driver had no more, and that error.
    refusal: Option<Box<(usize, C::Error)>>,
    /// It takes no more memory than it needs, because nothing else fits or because it pins it.
    exact: bool,
}

impl<C: Client> Default for Attempt<C> {
    #[inline]
    fn default() -> Self {
        Self {
            downloads: Vec::new(),
            wanted: Vec::new(),
            queued: None,
            parked: None,
            booking: None,
            gave_up: false,
            expected: None,
            fresh: Vec::new(),
            refusal: None,
            exact: false,
        }
    }
}

impl<C: Client> Attempt<C> {
    /// Whether the launch waits for a distant operation, and lets later tasks pass (E9).
    pub fn is_parked(&self) -> bool {
        self.parked.is_some()
    }

    /// A download of failed contents fails too, and then the datum's mark says more. After a device's
    /// loss, either another has the contents or they are marked as well.
    #[inline]
    fn failure(&self) -> Option<&C::Error> {
        let mut failures = self
            .downloads
            .iter()
            .filter_map(|(_, failure)| failure.get());
        failures.find(|error| !C::is_loss(error) && C::skipped(error).is_none())
    }

    /// Takes that failure.
    #[inline]
    fn check(&mut self, directory: &Directory<C::Error>) -> Result<(), C::Error> {
        if self.downloads.is_empty() {
            return Ok(());
        }
        if let Some(error) = self.failure().cloned() {
            self.downloads.clear();
            return Err(error);
        }
        self.downloads
            .retain(|(point, failure)| !directory.is_retired(*point) || failure.get().is_some());
        Ok(())
    }
}

/// What is left to do after planning, once the task has let its successors go.
#[must_use]
#[derive(Clone, Copy, Debug, Default)]
pub struct FollowUp {
    send: bool,
    poll: bool,
    ring: bool,
}

/// An operation that is about to be appended.
struct Draft<'a, C: Client> {
    kind: OperationKind,
    stream: usize,
    /// Reduced, and all of the stream's domain (E3). What is left of it afterwards are the waits.
    dependencies: &'a mut Points,
    estimate: Estimate,
    lesson: Option<Lesson>,
    /// The bytes that the host must move to or from staging memory.
    host_bytes: usize,
    command: Box<Command<C>>,
}

impl<C: Client> Engine<C> {
    /// An engine with no device.
    pub fn new(client: C) -> Self {
        Self {
            client: Arc::new(client),
            directory: Arc::new(Directory::new()),
            dispatchers: (0..MOST_DEVICES).map(|_| OnceLock::new()).collect(),
            devices: AtomicUsize::new(0),
            submissions: CachePadded::default(),
            failures_to_sweep: AtomicUsize::new(retire::SWEEP_AFTER),
            closing: AtomicBool::new(false),
        }
    }

    /// What it was made with.
    pub fn client(&self) -> &C {
        &self.client
    }

    /// Adds a device with its kernel streams and then [`COPY_STREAMS`] more. It needs a thread in
    /// [`Engine::serve`], and if it stages copies, one in [`Engine::stage`].
    ///
    /// Calls must not overlap. `None` if there are [`MOST_DEVICES`] already.
    pub fn add_device(
        &self,
        device: Arc<dyn Device>,
        streams: Vec<Stream>,
        settings: Settings,
    ) -> Option<Arc<Dispatcher<C>>> {
        let index = self.devices.load(Ordering::Relaxed);
        let slot = self.dispatchers.get(index)?;
        let info = device.info();
        let offset_alignment = info.offset_alignment;
        let handles = streams.iter().cloned().map(Some);
        let entry = Arc::new(Entry::new(
            (info.kind, info.domain),
            settings.kernel_streams,
            offset_alignment,
            handles,
        ));
        let (name, stages_copies) = (
            format!("{}:{}", info.kind.prefix(), info.index),
            info.stages_copies.then_some(info.kind),
        );
        let concurrency = info.concurrency.unwrap_or(usize::MAX);
        let backend = Arc::new(Backend {
            streams: streams.into(),
            device,
            name: name.clone(),
            loss_report: Once::new(),
        });
        let state = State {
            index,
            name,
            settings,
            stages_copies,
            concurrency,
            client: self.client.clone(),
            directory: self.directory.clone(),
            entry: entry.clone(),
            map: SyncMap::new(index, backend.streams.len()),
            horizon: Horizon::new(settings.kernel_streams * usize::from(settings.bounds_time)),
            costs: Costs::new(entry.links.clone()),
            outlook: Outlook::default(),
            pool: Pool::new(offset_alignment.is_none(), settings.kernel_streams),
            victims: Victims::default(),
            rings: backend.streams.iter().map(|_| Ring::new()).collect(),
            spare_commands: Vec::new(),
            now: 0,
            planned: 0,
            unclaimed: 0,
            unretired: 0,
            in_flight: 0,
            load: (0, 0.0),
            stalled: false,
            queue: WaitQueue::default(),
            held_back: HeldBack::new(settings.kernel_streams),
            woken: None,
            starved: None,
            admitters: 0,
            deferred: WaitQueue::default(),
            given_up_on: None,
            held: false,
            unlogged: Vec::new(),
            urgent: false,
            burst: 0,
            sender: Some(Sender::new(&backend)),
            freeing: 0,
            allocating: 0,
            followers: Vec::new(),
            poller: Some(Poller::new(&backend)),
            ended: Vec::new(),
            ended_is_awaited: false,
            poll_again: false,
            sleep: Sleep::Awake,
            stopped: false,
            backend: Some(backend),
        };
        self.directory.add(index, entry.clone());
        let dispatcher = slot.get_or_init(|| {
            Arc::new(Dispatcher {
                index,
                budget: settings.budget,
                entry,
                staging_doorbell: Arc::default(),
                busy: AtomicBool::new(false),
                congested: AtomicBool::new(false),
                state: DeviceLock::new(state).into(),
            })
        });
        self.devices.store(index + 1, Ordering::Release);
        Some(dispatcher.clone())
    }

    /// The next task's place in program order, which breaks ties when a limit holds tasks back.
    #[inline]
    pub fn next_submission(&self) -> u64 {
        self.next_submissions(1)
    }

    /// The first of this many places in a row.
    #[inline]
    pub fn next_submissions(&self, count: usize) -> u64 {
        self.submissions
            .fetch_add(count as u64, std::sync::atomic::Ordering::Relaxed)
    }

    /// Whether the operation is over, and its outcome known.
    #[inline]
    pub fn is_retired(&self, point: Point) -> bool {
        self.directory.is_retired(point)
    }

    /// Whether no device has work in flight. Only a hint.
    pub fn is_idle(&self) -> bool {
        self.all()
            .all(|dispatcher| dispatcher.lock().unretired == 0)
    }

    #[inline]
    fn dispatcher(&self, device: usize) -> &Dispatcher<C> {
        self.dispatchers[device]
            .get()
            .expect("only an added device has an index")
    }

    #[inline]
    fn all(&self) -> impl Iterator<Item = &Dispatcher<C>> + Clone {
        (0..self.devices.load(Ordering::Acquire)).map(|device| self.dispatcher(device))
    }

    /// Does what planning left to do. It may call the driver and wake tasks.
    #[inline]
    pub fn follow_up(&self, dispatcher: &Dispatcher<C>, follow_up: FollowUp) {
        assert_unlocked();
        if follow_up.send {
            self.send(dispatcher, dispatcher.lock());
        }
        if follow_up.ring {
            dispatcher.ring();
        }
        if follow_up.poll {
            self.poll(dispatcher, retire::Poll::Submitter);
        }
    }
}

impl<C: Client> Dispatcher<C> {
    /// Its index in its engine.
    pub fn index(&self) -> usize {
        self.index
    }

    /// What its copies have been measured to achieve.
    pub fn links(&self) -> &Arc<Links> {
        &self.entry.links
    }

    /// The bytes that it holds now, and that it held at most.
    pub fn memory(&self) -> (usize, usize) {
        let pool = &self.lock().pool;
        (pool.held, pool.peak)
    }

    #[inline]
    fn lock(&self) -> DeviceGuard<'_, State<C>> {
        self.state.lock()
    }

    fn ring(&self) {
        self.entry.doorbell.ring();
    }

    /// Wakes its staging thread.
    pub fn staging_waker(&self) -> Waker {
        self.staging_doorbell.clone().into()
    }

    /// Wakes its completion thread.
    fn waker(&self) -> Waker {
        self.entry.doorbell.clone().into()
    }

    #[inline]
    fn note_busy(&self, state: &State<C>) {
        // Other cores read these, so they are written only when they change.
        let set = |flag: &AtomicBool, on: bool| {
            if flag.load(Ordering::Relaxed) != on {
                flag.store(on, Ordering::Relaxed);
            }
        };
        set(
            &self.busy,
            state.unretired > 0 || !state.ended.is_empty() || state.held,
        );
        set(
            &self.congested,
            (!state.has_room() || !state.queue.is_empty()) && state.drains_soon(),
        );
    }
}

impl<C: Client> State<C> {
    #[inline]
    fn stream(&self, index: usize) -> StreamId {
        StreamId::new(self.index, index)
    }

    #[inline]
    fn kernel_streams(&self) -> Range<usize> {
        0..self.settings.kernel_streams
    }

    /// The streams for a kernel that was measured to be short. More than the device runs at once would
    /// only take turns, at the price of a switch for each wait. But long work may be blocking those.
    #[inline]
    fn short_kernel_streams(&self) -> Range<usize> {
        match self.load {
            (0, _) => 0..self.settings.kernel_streams.min(self.concurrency),
            _ => self.kernel_streams(),
        }
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.in_flight < self.settings.max_in_flight || self.held
    }

    #[inline]
    fn new_command(&mut self) -> Box<Command<C>> {
        if let [.., ahead, _] = &self.spare_commands[..] {
            ahead.prefetch();
        }
        self.spare_commands.pop().unwrap_or_else(Command::new)
    }

    #[inline]
    fn recycle(&mut self, mut command: Box<Command<C>>) {
        if self.spare_commands.len() < self.settings.max_in_flight.saturating_add(SPARE_COMMANDS)
            && command.is_worth_keeping()
        {
            command.clear();
            self.spare_commands.push(command);
        }
    }

    /// Appends an operation to its stream (E2).
    #[inline(always)]
    fn append(&mut self, draft: Draft<'_, C>) -> Point {
        let Draft {
            kind,
            stream,
            dependencies: waits,
            mut estimate,
            lesson,
            host_bytes,
            mut command,
        } = draft;
        let point = self
            .map
            .append(&self.directory, stream, waits, estimate.weight);
        if !waits.is_empty() {
            command.awaited.extend(waits.iter());
        }
        for &wait in &command.awaited {
            if wait.stream.device() == self.index {
                self.rings[wait.stream.index()].ask_signal(wait.number);
            }
        }
        estimate.is_short &= !self.settings.eager && command.waits.is_empty();
        let ring = &mut self.rings[stream];
        let (signal_before, signal) = ring.place_signals(estimate, !waits.is_empty());
        if self.settings.eager {
            ring.hurried = point.number;
        }
        let length = match (estimate.is_guess, &lesson) {
            (false, _) => Length::Seconds(estimate.seconds),
            (true, Some(_)) => Length::Untimed,
            (true, None) => Length::Closure,
        };
        self.horizon.append(stream, length);
        self.urgent |= !estimate.is_short;
        match estimate.is_short {
            true => self.load.1 += estimate.seconds,
            false => self.load.0 += 1,
        }
        self.planned += 1;
        self.unclaimed += 1;
        self.unretired += 1;
        ring.records.push_back(Record {
            kind,
            order: self.planned,
            command: Some(command),
            estimate,
            lesson,
            signal_before,
            signal,
            staged: host_bytes > SMALL_COPY,
            waker: None,
            subscriptions: Vec::new(),
            failure: None,
            ran: None,
        });
        point
    }

    /// Says that the command fails if `input` does. One that has failed and retired has left that in its
    /// regions, where planning found it, and the contents may have been accepted since (E6).
    #[inline(always)]
    fn add_input(&self, command: &mut Command<C>, input: Option<Input>) {
        if let Some(input) = input
            && !(self.directory.has_failure() && self.directory.is_retired(input.point))
        {
            command.inputs.push(input);
        }
    }

    /// The operation that was just appended.
    #[inline]
    fn record(rings: &mut [Ring<C>], point: Point) -> (&mut Option<Waker>, &mut Command<C>) {
        let record = rings[point.stream.index()].records.back_mut();
        let found =
            record.and_then(|record| Some((&mut record.waker, &mut **record.command.as_mut()?)));
        found.expect("the lock has been held since it was appended")
    }

    /// Where the failure of one of this device's operations will be put. It has not retired.
    fn subscribe(&mut self, point: Point) -> Arc<OnceLock<C::Error>> {
        self.subscribe_to(Input::new(point, 0))
    }

    /// The same, for an operation that may be a command list.
    fn subscribe_to(&mut self, Input { point, output, .. }: Input) -> Arc<OnceLock<C::Error>> {
        let Some(record) = self.rings[point.stream.index()].get_mut(point.number) else {
            return Arc::default();
        };
        let known = record.subscriptions.iter().find(|own| own.0 == output);
        known.map(|own| own.1.clone()).unwrap_or_else(|| {
            let subscription = Arc::<OnceLock<_>>::default();
            record.subscriptions.push((output, subscription.clone()));
            subscription
        })
    }

    /// Somebody is waiting for what has been planned so far.
    fn hurry(&mut self) {
        self.rings
            .iter_mut()
            .for_each(|ring| ring.hurried = ring.planned());
        self.urgent |= self.unclaimed > 0;
        self.ended_is_awaited = !self.ended.is_empty();
    }

    /// Whether the completion thread must be rung, because it would be late otherwise. `changed` says
    /// that an operation was planned or sent, which a thread that is asleep knows nothing of (E8).
    #[inline]
    fn must_ring(&mut self, changed: bool) -> bool {
        let awaited = |ring: &Ring<C>| ring.hurried > ring.completed || self.has_waiting();
        let unwatched = |ring: &Ring<C>| ring.is_running() && ring.watched <= ring.completed;
        let must = match self.sleep {
            Sleep::Awake => false,
            Sleep::Napping => {
                self.ended_is_awaited
                    || self
                        .rings
                        .iter()
                        .any(|ring| unwatched(ring) && awaited(ring))
            }
            Sleep::Asleep => changed,
        };
        if must {
            self.sleep = Sleep::Awake;
        }
        must
    }
}
