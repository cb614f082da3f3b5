//! A stream's operations from when they are planned until they retire: one record each, in a ring.
//!
//! Records pass three marks in turn: claimed by a sender, sent, and completed. Their commands are
//! recycled with their lists, so a steady stream of launches allocates nothing.

use std::collections::VecDeque;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use taskweft_places::{Argument, Buffer, Dimensions, Rows, Scalar, Wait};

use super::client::{Client, HostArray, HostRows, OperationKind, Task};
use super::cost::{Estimate, Lesson, SIGNAL_SLACK};
use super::directory::Directory;
use super::point::{Input, Point};
use super::residency::Residency;
use crate::rect::Rect;
use crate::sync::prefetch_for_writing;
use crate::wait_queue::WaitQueue;

/// However short they are, no more operations than this go without a signal.
const MOST_UNSIGNALLED: u32 = 32;
/// The timed operations that a stream remembers, for the price of waits on them.
const RECENT_ENDS: usize = 8;
/// A command whose lists have more room than this is dropped once that has gone unused so often in a row.
const SMALL_LISTS: usize = 16;
const MOST_ROOMY_USES: u8 = 64;

/// A launch's task.
pub(crate) struct TaskRef<E>(NonNull<dyn Task<E>>);

// SAFETY: a task is `Sync`.
unsafe impl<E> Send for TaskRef<E> {}

impl<E> Clone for TaskRef<E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E> Copy for TaskRef<E> {}

impl<E> TaskRef<E> {
    #[inline]
    pub fn new(task: &(dyn Task<E> + 'static)) -> Self {
        Self(task.into())
    }

    /// # Safety
    /// The launch has not retired (E7).
    #[inline]
    pub unsafe fn get(&self) -> &dyn Task<E> {
        // SAFETY: the caller's promise.
        unsafe { self.0.as_ref() }
    }
}

/// What an operation does.
pub(crate) enum Work<C: Client> {
    Nothing,
    Launch(TaskRef<C::Error>, Dimensions),
    Upload(HostRows<C>, Rows),
    Download(Rows, HostRows<C>),
    /// As `Command::Copy` of a place.
    Copy {
        from: Rows,
        peer: Option<Buffer>,
        to: Rows,
        row_bytes: usize,
        rows: usize,
    },
}

impl<C: Client> Work<C> {
    /// The host's end of an upload or a download.
    #[inline]
    pub fn host(&self) -> Option<&HostRows<C>> {
        match self {
            Self::Upload(host, _) | Self::Download(_, host) => Some(host),
            _ => None,
        }
    }

    pub fn kind(&self) -> OperationKind {
        match self {
            Self::Nothing | Self::Launch(..) => OperationKind::Launch,
            Self::Upload(..) => OperationKind::Upload,
            Self::Download(..) => OperationKind::Download,
            Self::Copy { peer: Some(_), .. } => OperationKind::PeerCopy,
            Self::Copy { peer: None, .. } => OperationKind::LocalCopy,
        }
    }

    /// The bytes that it copies.
    #[inline]
    pub fn bytes(&self) -> usize {
        match self {
            Self::Nothing | Self::Launch(..) => 0,
            Self::Upload(host, _) | Self::Download(_, host) => host.bytes(),
            Self::Copy {
                row_bytes, rows, ..
            } => row_bytes * rows,
        }
    }
}

/// The lists of one operation, and what the driver is told of it. The driver may read its lists until it completes (D3).
pub(crate) struct Command<C: Client> {
    pub work: Work<C>,
    pub arguments: Vec<Argument>,
    pub scalars: Vec<Scalar>,
    /// What its stream must wait for.
    pub awaited: Vec<Point>,
    /// The caller's events, and while it is being sent, `awaited` as the driver knows it.
    pub waits: Vec<Wait>,
    /// The operations that made its inputs. If one fails, so does this one.
    pub inputs: Vec<Input>,
    pub effects: Vec<Effect<C>>,
    /// It launches a [`ListTask`](super::client::ListTask).
    pub is_list: bool,
    /// How often in a row its lists have been mostly empty.
    roomy_uses: u8,
}

impl<C: Client> Command<C> {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            work: Work::Nothing,
            arguments: Vec::new(),
            scalars: Vec::new(),
            awaited: Vec::new(),
            waits: Vec::new(),
            inputs: Vec::new(),
            effects: Vec::new(),
            is_list: false,
            roomy_uses: 0,
        })
    }

    /// Starts to take back the lists that a stream's thread may have read last.
    #[inline]
    pub fn prefetch(&self) {
        prefetch_for_writing(
            self.arguments.as_ptr().cast(),
            self.arguments.capacity().min(8) * size_of::<Argument>(),
        );
        prefetch_for_writing(
            self.scalars.as_ptr().cast(),
            self.scalars.capacity().min(8) * size_of::<Scalar>(),
        );
    }

    /// Whether it is worth keeping. If all were kept, each would grow to suit the widest launch ever.
    #[inline]
    pub fn is_worth_keeping(&mut self) -> bool {
        let (arguments, inputs, effects) = (&self.arguments, &self.inputs, &self.effects);
        let room = arguments.capacity() + inputs.capacity() + effects.capacity();
        let used = arguments.len() + inputs.len() + effects.len();
        self.roomy_uses = match room > SMALL_LISTS.max(4 * used) {
            true => self.roomy_uses + 1,
            false => 0,
        };
        self.roomy_uses < MOST_ROOMY_USES
    }

    #[inline]
    pub fn clear(&mut self) {
        self.work = Work::Nothing;
        self.arguments.clear();
        self.scalars.clear();
        self.awaited.clear();
        self.inputs.clear();
        self.effects.clear();
        self.is_list = false;
    }
}

/// Cells whose contents an operation changes somewhere, and which must learn of its outcome.
pub(crate) struct Effect<C: Client> {
    pub datum: Arc<Residency<C>>,
    pub rect: Rect,
    /// The holding that the operation would prove. See `Holding::unproven`.
    pub proves: Option<Point>,
    /// The access through which a launch writes them.
    pub access: u32,
    /// Where it puts a small snapshot, which then also serves the host's own memory.
    pub snapshot: Option<Box<HostArray<C>>>,
}

impl<C: Client> Effect<C> {
    #[inline]
    pub fn new(datum: &Arc<Residency<C>>, rect: Rect, proves: Option<Point>) -> Self {
        Self {
            datum: datum.clone(),
            rect,
            proves,
            access: 0,
            snapshot: None,
        }
    }

    /// The operation has succeeded.
    #[inline]
    pub fn succeed(&self, directory: &Directory<C::Error>, point: Point) {
        if self.proves.is_some() || self.snapshot.is_some() {
            self.note_success(directory, point);
        }
    }

    /// The operation has failed to write them.
    pub fn fail(&self, directory: &Directory<C::Error>, point: Point, error: &C::Error) {
        self.datum.lock().each(self.rect, |region, replicas| {
            region.note_failure(directory, replicas, point, error);
        });
    }

    #[inline(never)]
    fn note_success(&self, directory: &Directory<C::Error>, point: Point) {
        let mut regions = self.datum.lock();
        let copy = (self.snapshot.as_deref()).and_then(|own| Some((own, regions.host.clone()?)));
        regions.each(self.rect, |region, replicas| {
            if let Some(since) = self.proves {
                region.prove(directory, replicas, since);
            }
            if let Some((snapshot, host)) = &copy
                && region.snapshot == Some(point)
                && !region.host_valid
                && directory.pending(&mut region.download).is_none()
            {
                // SAFETY: only a download touches host memory that is out of date (E4), and none is under
                // way. The reader keeps its snapshot as it is until this operation has retired.
                region.host_valid = unsafe { snapshot.copy_to(host, region.rect) }.is_ok();
            }
        });
    }
}

pub(crate) struct Record<C: Client> {
    pub kind: OperationKind,
    /// Its place among all the device's operations.
    pub order: u64,
    /// `None` while a sender has it.
    pub command: Option<Box<Command<C>>>,
    pub estimate: Estimate,
    pub lesson: Option<Lesson>,
    pub signal_before: bool,
    pub signal: bool,
    /// It keeps its sender busy with staging memory: to get it, or to copy into it.
    pub staged: bool,
    /// Wakes a launch's task.
    pub waker: Option<Waker>,
    /// Receives its failure, for tasks that started it or wait for it. Of a command list, each
    /// receives that of one output.
    pub subscriptions: Vec<(u32, Arc<OnceLock<C::Error>>)>,
    /// Its own failure.
    pub failure: Option<C::Error>,
    pub ran: Option<Range<f64>>,
}

/// Who may send an operation. Staged copies have a thread of their own, so they hold up no launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Direct,
    Staging,
}

pub(crate) struct Ring<C: Client> {
    pub records: VecDeque<Record<C>>,
    /// Tasks and threads that wait for a retirement, by number.
    pub waiters: WaitQueue<u64>,

    pub retired: u64,
    /// It may be ahead of `sent` while a sender is still in the driver.
    pub completed: u64,
    pub sent: u64,
    pub claimed: u64,
    /// Who has the operations between `sent` and `claimed` (E5).
    pub sender: Role,
    /// Somebody is waiting for an operation up to this one.
    pub hurried: u64,
    /// The completion thread will learn at once when this one completes.
    pub watched: u64,
    /// The last one that a waiting thread has blocked in the driver for.
    pub blocked_for: u64,
    /// That is a launch, and the thread has yet to tell of its end.
    pub is_attended: bool,
    pub must_land: bool,

    unsignalled: (u32, f64),
    recent_ends: VecDeque<(u64, f64)>,
}

impl<C: Client> Ring<C> {
    pub fn new() -> Self {
        Self {
            records: VecDeque::new(),
            waiters: WaitQueue::default(),
            retired: 0,
            completed: 0,
            sent: 0,
            claimed: 0,
            sender: Role::Direct,
            hurried: 0,
            watched: 0,
            blocked_for: 0,
            is_attended: false,
            must_land: false,
            unsignalled: (0, 0.0),
            recent_ends: VecDeque::new(),
        }
    }

    /// The number of its last operation.
    #[inline]
    pub fn planned(&self) -> u64 {
        self.retired + self.records.len() as u64
    }

    /// `None` if it has retired.
    #[inline]
    pub fn get(&self, number: u64) -> Option<&Record<C>> {
        self.records
            .get(number.checked_sub(self.retired + 1)? as usize)
    }

    #[inline]
    pub fn get_mut(&mut self, number: u64) -> Option<&mut Record<C>> {
        self.records
            .get_mut(number.checked_sub(self.retired + 1)? as usize)
    }

    /// Whether the driver has operations that it has not been seen to complete.
    #[inline]
    pub fn is_running(&self) -> bool {
        self.sent > self.completed
    }

    /// Whether the next operation needs a signal before it, and one behind it.
    ///
    /// A signal that is asked for later covers all that the stream has by then. So anything of unknown
    /// length, which a wait is too, must come after a signal for the operations before it.
    #[inline]
    pub fn place_signals(&mut self, estimate: Estimate, waits: bool) -> (bool, bool) {
        let before = self.unsignalled.0 > 0 && (waits || !estimate.is_short);
        let (count, seconds) = if before { (0, 0.0) } else { self.unsignalled };
        let (count, seconds) = (count + 1, seconds + estimate.seconds);
        let behind = !estimate.is_short || count >= MOST_UNSIGNALLED || seconds >= SIGNAL_SLACK;
        self.unsignalled = if behind { (0, 0.0) } else { (count, seconds) };
        (before, behind)
    }

    /// Somebody else depends on the operation. If it is sent already, the back end signals late.
    #[inline]
    pub fn ask_signal(&mut self, number: u64) {
        if number > self.claimed
            && let Some(record) = self.get_mut(number)
        {
            record.signal = true;
        }
    }

    pub fn note_end(&mut self, number: u64, end: f64) {
        if self.recent_ends.len() == RECENT_ENDS {
            self.recent_ends.pop_front();
        }
        self.recent_ends.push_back((number, end));
    }

    /// When a recent operation ended on the device's clock, if it was timed.
    pub fn end_of(&self, number: u64) -> Option<f64> {
        let found = self.recent_ends.iter().find(|&&(own, _)| own == number);
        found.map(|&(_, end)| end)
    }
}
