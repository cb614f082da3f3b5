//! An engine on mock devices, and the steps of a task, which a model's own threads take.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use taskweft_places::{DeviceInfo, Dimensions, Kind, Stream};

use super::client::{Alarm, Datum, Failure, Kernel, Run, Runtime};
use super::driver::{Driver, MockDevice, Pace};
use crate::device::{
    Access, Attempt, COPY_STREAMS, Dispatcher, Engine, FollowUp, Intent, Launch, Point, Request,
    Settings, Snapshot, StreamId,
};
use crate::sync::explore::{spawn, wind_down};
use crate::sync::{Cell, Ordering, thread};
use crate::wait::WaitHook;

/// The hint of a [`Run::Short`] kernel.
const SHORT_SECONDS: f64 = 1e-7;

/// What all devices of a rig are like.
#[derive(Clone, Copy)]
pub struct Setup {
    pub devices: usize,
    pub share_domain: bool,
    pub streams: usize,
    pub budget: usize,
    pub max_in_flight: usize,
    pub bounds_time: bool,
    pub pace: Pace,
    pub notifies: bool,
    pub stages_copies: bool,
}

pub const ONE_STREAM: Setup = Setup {
    devices: 1,
    share_domain: true,
    streams: 1,
    budget: 1 << 30,
    max_in_flight: 256,
    bounds_time: false,
    pace: Pace::WhenAwaited,
    notifies: true,
    stages_copies: false,
};

pub struct Rig {
    pub engine: Engine<Runtime>,
    pub devices: Vec<Arc<Dispatcher<Runtime>>>,
    pub driver: Arc<Driver>,
    threads: Mutex<Vec<thread::JoinHandle<()>>>,
}

impl Rig {
    /// It has no thread yet.
    pub fn new(setup: Setup) -> Arc<Self> {
        let (engine, driver) = (Engine::new(Runtime), Arc::<Driver>::default());
        let add = |index| {
            let info = DeviceInfo {
                kind: Kind::Cuda,
                index,
                description: String::new(),
                memory: setup.budget,
                target: String::new(),
                driver: Default::default(),
                domain: if setup.share_domain { 0 } else { index },
                stages_copies: setup.stages_copies,
                concurrency: None,
                // A raw buffer is an index, so no block may be split.
                offset_alignment: Some(1),
            };
            let device = MockDevice {
                driver: driver.clone(),
                info,
                pace: setup.pace,
                notifies: setup.notifies,
            };
            let streams = (0..setup.streams + COPY_STREAMS)
                .map(|stream| Stream::new(Arc::new(StreamId::new(index, stream))));
            let settings = Settings {
                kernel_streams: setup.streams,
                budget: setup.budget,
                max_in_flight: setup.max_in_flight,
                bounds_time: setup.bounds_time,
                eager: false,
            };
            (engine.add_device(Arc::new(device), streams.collect(), settings)).unwrap()
        };
        Arc::new(Self {
            devices: (0..setup.devices).map(add).collect(),
            engine,
            driver,
            threads: Mutex::default(),
        })
    }

    fn start(self: &Arc<Self>, code: impl FnOnce(&Self) + Send + 'static) {
        let rig = self.clone();
        let thread = spawn(move || code(&rig));
        self.threads.lock().unwrap().push(thread);
    }

    /// Starts the device's completion thread.
    pub fn serve(self: &Arc<Self>, device: usize) {
        self.start(move |rig| rig.engine.serve(&rig.devices[device]));
    }

    /// Starts the first device's staging thread.
    pub fn stage(self: &Arc<Self>) {
        self.start(|rig| {
            let id = thread::current().id();
            rig.driver.peek(|state| state.staging_thread = Some(id));
            rig.engine.stage(&rig.devices[0]);
        });
    }

    /// Ends the exploration, and then the engine's threads.
    pub fn stop(&self) {
        wind_down();
        self.engine.stop();
        let threads = std::mem::take(&mut *self.threads.lock().unwrap());
        threads.into_iter().for_each(|own| own.join().unwrap());
    }

    /// A task that has its place in program order, and has done nothing yet.
    pub fn job<const N: usize>(self: &Arc<Self>, device: usize, run: Run, data: [Datum; N]) -> Job {
        Job {
            rig: self.clone(),
            device,
            kernel: Box::new(Kernel {
                run,
                data: data.into(),
                alive: Arc::default(),
                sent: Arc::default(),
                while_sending: RefCell::new(Box::new(|| ())),
                outcome: Cell::new(Ok(())),
            }),
            submission: self.engine.next_submission(),
            attended: true,
            attempt: Attempt::default(),
            alarm: Arc::default(),
            planned: None,
            follow_up: FollowUp::default(),
        }
    }

    /// A task that is planned and followed up.
    pub fn launch<const N: usize>(
        self: &Arc<Self>,
        device: usize,
        run: Run,
        data: [Datum; N],
    ) -> Job {
        self.job(device, run, data).launched()
    }

    /// Uses the datum as a host task does.
    pub fn on_host(&self, access: Datum) -> Result<u64, Failure> {
        self.wakes_on_host(std::slice::from_ref(&access))?;
        Ok(access.on_host().load(Ordering::Relaxed))
    }

    /// Plans a snapshot, and returns what waits for its number.
    pub fn snapshot(&self, access: Datum) -> impl FnOnce() -> Result<u64, Failure> {
        let (target, alarm) = (Datum::new(8, 0), Arc::<Alarm>::default());
        let (mut snapshot, waker) = (Snapshot::new(target.host().unwrap()), alarm.clone().into());
        // SAFETY: a model plans tasks that conflict in turn, and the target is the snapshot's alone.
        assert!(unsafe { self.engine.plan_snapshot(&access, &mut snapshot, &waker) }.is_ready());
        move || loop {
            match self.engine.poll_snapshot(&mut snapshot, &waker, true) {
                Poll::Ready(outcome) => {
                    return outcome.map(|()| target.on_host().load(Ordering::Relaxed));
                }
                Poll::Pending => alarm.sleep(),
            }
        }
    }

    /// Brings the data to the host, and says how often the task was woken for that.
    pub fn wakes_on_host(&self, data: &[Datum]) -> Result<usize, Failure> {
        let (alarm, mut attempt) = (Arc::<Alarm>::default(), Attempt::default());
        let (waker, mut wakes) = (alarm.clone().into(), 0);
        loop {
            match (self.engine).poll_host(data.iter().cloned(), &mut attempt, &waker, true) {
                Poll::Ready(outcome) => return outcome.map(|()| wakes),
                Poll::Pending => alarm.sleep(),
            }
            wakes += 1;
        }
    }
}

/// A task. Once planned, it must not be dropped while the engine can still use it.
pub struct Job {
    rig: Arc<Rig>,
    device: usize,
    kernel: Box<Kernel>,
    submission: u64,
    pub attended: bool,
    attempt: Attempt<Runtime>,
    alarm: Arc<Alarm>,
    planned: Option<Result<Point, Failure>>,
    follow_up: FollowUp,
}

impl Job {
    pub fn announced(mut self) -> Self {
        let (dispatcher, data) = (
            &self.rig.devices[self.device],
            self.kernel.data.iter().cloned(),
        );
        (self.rig.engine).announce(dispatcher, data, (0, self.submission), &mut self.attempt);
        self
    }

    /// One attempt, without its follow-up. False if it must be woken and try again.
    pub fn plan(&mut self) -> bool {
        self.attempt(None)
    }

    fn attempt(&mut self, intent: Option<Intent<'static, Runtime>>) -> bool {
        let launch = Launch {
            task: &*self.kernel,
            scalars: &[],
            dimensions: Dimensions {
                items: [1; 3],
                group: None,
                shared_bytes: 0,
            },
            cost: None,
            hint: (self.kernel.run == Run::Short).then_some(SHORT_SECONDS),
            eager: false,
            is_cancellable: true,
        };
        let request = Request {
            intent: intent.unwrap_or(Intent::Launch(launch)),
            accesses: &self.kernel.data,
            scratch: &[],
            after: &[],
            priority: 0,
            submission: self.submission,
            attended: self.attended,
        };
        let (dispatcher, waker) = (&self.rig.devices[self.device], self.waker());
        // SAFETY: a model plans tasks that conflict in turn, and keeps each while the engine runs.
        let (poll, follow_up) =
            unsafe { (self.rig.engine).plan(dispatcher, &request, &mut self.attempt, &waker) };
        self.follow_up = follow_up;
        self.planned = match poll {
            Poll::Ready(Ok(planned)) => planned.last().map(Ok),
            Poll::Ready(Err(error)) => Some(Err(error)),
            Poll::Pending => None,
        };
        self.planned.is_some()
    }

    /// Pins its data, which is not on the device yet, instead of launching.
    pub fn pinning(mut self) -> Self {
        assert!(self.attempt(Some(Intent::Pin)));
        self.follow_up();
        self
    }

    pub fn follow_up(&self) {
        let dispatcher = &self.rig.devices[self.device];
        self.rig.engine.follow_up(dispatcher, self.follow_up);
    }

    /// One attempt and its follow-up.
    pub fn try_launch(&mut self) -> bool {
        let planned = self.plan();
        self.follow_up();
        planned
    }

    /// Tries again each time that it is woken.
    pub fn launched(mut self) -> Self {
        while !self.try_launch() {
            self.sleep();
        }
        self
    }

    pub fn abandon(mut self) {
        let dispatcher = &self.rig.devices[self.device];
        self.rig.engine.abandon(dispatcher, &mut self.attempt);
    }

    /// Until its waker is woken.
    pub fn sleep(&self) {
        self.alarm.sleep();
    }

    fn waker(&self) -> Waker {
        self.alarm.clone().into()
    }

    pub fn point(&self) -> Point {
        self.planned.unwrap().unwrap()
    }

    pub fn is_sent(&self) -> bool {
        (self.rig.driver).peek(|state| state.timelines.has(self.point()))
    }

    /// Sleeps until the driver has it, and does nothing to help.
    pub fn until_sent(&self) {
        self.kernel.sent.sleep();
    }

    /// Has its sender run `code`, before it notes the batch as sent.
    pub fn while_sending(&mut self, code: impl FnMut() + Send + 'static) {
        *self.kernel.while_sending.get_mut() = Box::new(code);
    }

    /// What wakes when the driver has it, and what wakes when it has retired.
    pub fn alarms(&self) -> [Arc<Alarm>; 2] {
        [self.kernel.sent.clone(), self.alarm.clone()]
    }

    /// What the driver was told to wait for.
    pub fn waits(&self) -> Vec<Point> {
        (self.rig.driver).peek(|state| state.timelines.step(self.point()).waits.clone())
    }

    /// Has the device run it, and all that it follows.
    pub fn run(&self) {
        (self.rig.driver).call(|state| state.timelines.run(self.point()));
    }

    fn is_retired(&self) -> bool {
        self.rig.engine.is_retired(self.point())
    }

    /// Ends as a future does, which leaves the work to other threads.
    pub fn end(self) -> Result<(), Failure> {
        let point = self.planned.unwrap()?;
        while !self.is_retired() {
            self.sleep();
        }
        let clock = (self.rig.driver).peek(|state| state.timelines.step(point).clock.clone());
        for (stream, number) in clock {
            let is_retired = self.rig.engine.is_retired(stream.at(number));
            assert!(is_retired, "E6: {point:?} retired before what it follows");
        }
        self.kernel.outcome.get()
    }

    /// Ends as a thread that waits for it does, which polls and blocks in the driver.
    pub fn wait(self) -> Result<(), Failure> {
        self.planned.unwrap()?;
        let identity = Some(self.waker().data());
        (self.rig.engine)
            .work_while_waiting(crate::Awaited::Result, identity, &mut || self.is_retired());
        self.end()
    }
}
