//! What must not hold up what.

use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use taskweft::device::{Driver, DriverCall, OperationKind, Simulation};
use taskweft::{Context, Data, Kernel, Place, Result, Task};
use taskweft_tests::{Gate, eventually, watchdog};

use crate::callers::{Caller, OpenCl};
use crate::portable::*;
use crate::support::*;

/// Work of unknown length on a place, which goes on until this is dropped.
struct LongKernel(Option<Box<dyn FnOnce()>>);

impl Drop for LongKernel {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|end| end());
    }
}

type Launcher<'a> = Box<dyn FnOnce() -> Task<()> + 'a>;

impl LongKernel {
    /// Gets all ready, so that the launch needs no copy and no load.
    fn prepare<'a>(ctx: &'a Context, place: &'a Place) -> Result<(Self, Launcher<'a>)> {
        let flag = ctx.data(vec![0u32]);
        let (tell, told) = channel();
        let task = ctx.task(flag.write()).on(place);
        // SAFETY: it enqueues nothing.
        unsafe { task.enqueue(move |launch| Ok(tell.send(launch.buffer(0).expose_provenance())?)) }
            .wait()?;
        let (address, task) = (told.recv().unwrap(), ctx.task(flag.write()).on(place));
        if place.info().driver() == Driver::OpenCl {
            let caller = OpenCl::start(&mut ctx.place_builder(place.name()));
            let state = Arc::new(Mutex::new((caller, None)));
            let shared = state.clone();
            // SAFETY: it enqueues a barrier on the stream that it is given.
            let launch = move || unsafe {
                task.enqueue(move |launch| {
                    let (caller, barrier) = &mut *shared.lock().unwrap();
                    *barrier = Some(caller.block(launch.stream().expose_provenance()));
                    Ok(())
                })
            };
            let end = move || {
                eventually(|| state.lock().unwrap().1.take().is_some());
                if let Some(state) = Arc::into_inner(state) {
                    state.into_inner().unwrap().0.finish();
                }
            };
            return Ok((Self(Some(Box::new(end))), Box::new(launch)));
        }
        let gate = Gate::new();
        let latch = gate.latch();
        let kernel = of_double("double_gate").rust(move |_| {
            latch.pass();
            Ok(())
        });
        place.load(&kernel).wait()?;
        let end = move || {
            // SAFETY: the flag keeps its block, which is host memory on `cpu` and on the double.
            unsafe { std::ptr::with_exposed_provenance_mut::<u32>(address).write_volatile(1) };
            drop((flag, gate));
        };
        // SAFETY: that is its one parameter.
        let launch = move || unsafe { task.launch_unchecked(&kernel) };
        Ok((Self(Some(Box::new(end))), Box::new(launch)))
    }
}

#[derive(Clone, Copy, Debug)]
enum Producer {
    Unknown,
    HintedShort,
    LearntShort,
}

/// The first place has one stream for kernels. The consumers run on one of its streams for copies, on
/// the second place, and on the host.
fn consumers_pass_a_long_kernel(names: [&str; 2]) -> Result<()> {
    use Producer::*;
    for producer in [Unknown, HintedShort, LearntShort] {
        let ctx = Context::new()?;
        let first = ctx.place_builder(names[0]).streams(1).open()?;
        let (second, produce, consume) = (ctx.place(names[1])?, Add::new(), Add::new());
        let [x, y] = [(); 2].map(|()| ctx.data(vec![0u32]));
        let lessons = if let LearntShort = producer { 8 } else { 1 };
        for _ in 0..lessons {
            produce.to((&ctx, &first), &x, []).wait()?;
        }
        let (long, launch_long) = LongKernel::prepare(&ctx, &first)?;

        // Sent together, so that no poll can come between them and signal by chance.
        first.hold()?;
        let task = ctx.task((x.write(), [])).on(&first);
        let produced = produce.launch(match producer {
            HintedShort => task.cost(Duration::from_micros(1)),
            _ => task,
        });
        let behind = launch_long();
        first.release();
        let consumed = consume.to((&ctx, &second), &y, [&x, &x]);
        eventually(|| consumed.is_finished() && produced.is_finished());
        assert_eq!(x.to_vec()?, [lessons + 1], "{producer:?}");
        assert!(!behind.is_finished());
        drop(long);
        behind.wait()?;
        ctx.close()?;
    }
    Ok(())
}

#[test]
fn a_consumer_passes_a_long_kernel_behind_its_producer_on_cpu() {
    watchdog(|| consumers_pass_a_long_kernel(["cpu:0", "cpu:1"]));
}

#[test]
fn a_consumer_passes_a_long_kernel_behind_its_producer_on_opencl() {
    if exists("opencl:0") {
        let has_peer = Context::new().is_ok_and(|ctx| ctx.place("opencl:1").is_ok());
        let second = if has_peer { "opencl:1" } else { "cpu:0" };
        watchdog(move || consumers_pass_a_long_kernel(["opencl:0", second]));
    }
}

#[test]
fn a_consumer_passes_a_long_kernel_behind_its_producer_on_cuda_and_hip() {
    with_double(0, || {
        consumers_pass_a_long_kernel(["cuda:0", "cuda:1"])?;
        consumers_pass_a_long_kernel(["hip:0", "hip:1"])
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_staged_copy_in_progress_holds_up_no_launch() {
    use taskweft_tests::stall::{slow_memory, while_stalled};

    with_double(0, || {
        for (name, upload) in [
            ("cuda:0", true),
            ("cuda:0", false),
            ("hip:0", true),
            ("hip:0", false),
        ] {
            let (ctx, add) = (Context::new()?, Add::new());
            let (place, x) = (ctx.place(name)?, ctx.data(vec![0u32]));
            add.to((&ctx, &place), &x, []).wait()?;
            ctx.scope(|scope| {
                let slow = scope.data(slow_memory(1 << 18));
                let copy = match upload {
                    true => add.to((&ctx, &place), &slow, []),
                    false => {
                        add.launch(ctx.task((slow.overwrite(), [])).on(&place));
                        ctx.task(slow.read()).run(|_| ())
                    }
                };
                while_stalled(|| (0..50).try_for_each(|_| add.to((&ctx, &place), &x, []).wait()))?;
                copy.wait()
            })??;
            assert_eq!(x.to_vec()?, [51]);
            ctx.close()?;
        }
        Ok(())
    });
}

/// A place that pauses whoever makes this call, while the gate is shut.
fn pausing(ctx: &Context, call: DriverCall, gate: &Gate) -> Result<Place> {
    let latch = gate.latch();
    let pause =
        Simulation::new().faults(move |made| (made == call).then(|| latch.pass()).and(None));
    ctx.place_builder("cpu:0").simulate(pause).open()
}

#[test]
fn a_thread_that_is_paused_in_one_driver_holds_up_no_other_device() {
    use DriverCall::*;
    for call in [Allocate, CopyIn, Launch, Record, Flush, Finish] {
        watchdog(move || {
            let (ctx, gate) = (Context::new()?, Gate::new());
            let (slow, fast) = (pausing(&ctx, call, &gate)?, ctx.place("cpu:1")?);
            let [shared, x, y] = [(); 3].map(|()| ctx.data(vec![0u32]));
            let launch = |place: &Place, own: &Data<[u32]>| {
                let task = ctx.task((shared.read(), own.write()));
                task.on(place).launch(&bump())
            };
            shared.prefetch(&fast).wait()?;
            thread::scope(|scope| {
                let paused = scope.spawn(|| launch(&slow, &x));
                gate.await_arrivals(1);
                for _ in 0..20 {
                    launch(&fast, &y).wait()?;
                }
                assert_eq!(y.to_vec()?, [20]);
                gate.open();
                paused.join().unwrap().wait()
            })
        });
    }
}

#[test]
fn a_lone_launch_and_the_tail_of_a_burst_start_and_end_with_nobody_waiting() {
    with_double(0, || {
        let opencl = exists("opencl:0").then_some("opencl:0");
        for name in ["cpu:0", "cuda:0", "hip:0"].into_iter().chain(opencl) {
            let (ctx, add) = (Context::new()?, Add::new());
            let (place, x) = (ctx.place(name)?, ctx.data(vec![0u32]));
            for launches in [1, 1, 1, 1, 1, 7, 1, 33, 201, 1, 1001, 1] {
                (0..launches).for_each(|_| drop(add.to((&ctx, &place), &x, [])));
                eventually(|| ctx.pending_tasks() == 0);
            }
            ctx.close()?;
        }
        Ok(())
    });
}

#[test]
fn a_lone_launch_is_with_the_driver_when_its_call_returns() {
    watchdog(|| {
        let (ctx, kernel) = (Context::new()?, bump());
        let (place, x) = (ctx.place("cpu:0")?, ctx.data(vec![0u32]));
        for _ in 0..8 {
            ctx.task(x.write()).on(&place).launch(&kernel).wait()?;
        }
        // The completion thread may be sending too, and then takes the launch along a moment later.
        eventually(|| {
            place.start_trace(10);
            let task = ctx.task(x.write()).on(&place).launch(&kernel);
            let sent = sizes(&place.take_trace(), OperationKind::Launch).len();
            task.wait().is_ok() && sent == 1
        });
        Ok(())
    });
}

#[test]
fn a_huge_hint_does_not_keep_later_kernels_on_one_stream() {
    watchdog(|| {
        let ctx = Context::new()?;
        let (place, nothing) = (ctx.place("cpu:0")?, Kernel::new("nothing").rust(|_| Ok(())));
        for hint in [Duration::MAX, Duration::ZERO, Duration::MAX] {
            ctx.task(()).on(&place).cost(hint).launch(&nothing).wait()?;
        }
        let gate = Gate::new();
        for _ in 0..place.streams() {
            let task = ctx.task(()).on(&place).cost(Duration::from_millis(1));
            task.launch(&gated(&gate));
        }
        gate.await_arrivals(place.streams());
        Ok(())
    });
}
