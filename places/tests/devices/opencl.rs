//! What only the `opencl` device does: builds, signatures, adoption and loss.

use std::ptr::{null, null_mut};
use std::sync::{PoisonError, RwLock, mpsc};

use taskweft_places::opencl::api::{Api, Raw};
use taskweft_places::testing::or_skip;
use taskweft_places::*;

use crate::rig::*;

/// All open devices share a context, so the test that loses it runs alone.
static CONTEXT: RwLock<()> = RwLock::new(());

pub fn with_device(test: impl FnOnce(Rig)) {
    let _shared = CONTEXT.read().unwrap_or_else(PoisonError::into_inner);
    if let Some(device) = or_skip(open(Kind::OpenCl, 0, None)) {
        test(Rig::new(device));
    }
}

/// Calls the driver as a program that uses OpenCL itself would.
macro_rules! driver {
    ($name:ident($($argument:expr),*)) => {
        // SAFETY: the tests pass live objects.
        unsafe { (Api::direct().unwrap().$name)($($argument),*) }
    };
}

fn source<'a>(source: &'a str, entry: &'a str, options: &'a [String]) -> Code<'a> {
    Code::OpenCl {
        source: source.as_bytes(),
        entry,
        options,
    }
}

pub fn affine() -> Code<'static> {
    let text = "kernel void affine(global uint *words, uint count, uint factor) {
        size_t i = get_global_id(0);
        if (i < count) words[i] = words[i] * factor + 1;
    }";
    source(text, "affine", &[])
}

/// Makes the next operation wait for an adopted user event, which the gate sets to `status`.
pub fn gate(rig: &Rig, status: i32) -> Gate {
    let context = rig.device.raw_context();
    let raw = driver!(clCreateUserEvent(context, &mut 0));
    // SAFETY: the event is of this context, and is released only when the gate opens.
    let event = unsafe { rig.device.adopt_event(raw) }.unwrap();
    rig.after(Wait::Event(event.clone()));
    Gate(Some(Box::new(move || {
        assert_eq!(driver!(clSetUserEventStatus(raw, status)), 0);
        drop(event);
        driver!(clReleaseEvent(raw));
    })))
}

/// Where a kernel finds the buffer. It overwrites the first word.
pub fn low_address_bits(rig: &Rig, buffer: &Buffer) -> usize {
    let text = "kernel void locate(global uint *x) { *x = (uint)(size_t)x; }";
    let locate = rig.device.load(source(text, "locate", &[])).unwrap();
    let dimensions = Dimensions {
        group: None,
        ..line(1)
    };
    rig.launch(&locate, &[words(Some(buffer), 1)], &[], dimensions);
    rig.download(buffer, 1)[0] as usize
}

fn raw_queue(rig: &Rig) -> Raw {
    let (sender, receiver) = mpsc::channel();
    rig.enqueue(move |queue| sender.send(queue as usize).unwrap());
    receiver.recv().unwrap() as Raw
}

/// Runs `test` on an adopted queue that has no profiling.
fn with_callers_queue(rig: &Rig, test: impl FnOnce(Raw, Rig)) {
    let (context, device) = (rig.device.raw_context(), rig.device.raw_device());
    let queue = driver!(clCreateCommandQueue(context, device, 0, &mut 0));
    // SAFETY: the queue is this device's, and is released after the handle.
    let stream = unsafe { rig.device.adopt_stream(queue) }.unwrap();
    test(queue, Rig::on(rig.device.clone(), stream));
    driver!(clReleaseCommandQueue(queue));
}

/// Holds up a queue as its owner would. The result is for `open_on_drop`.
fn raw_gate(context: Raw, queue: Raw) -> Raw {
    let gate = driver!(clCreateUserEvent(context, &mut 0));
    driver!(clEnqueueMarkerWithWaitList(queue, 1, &gate, null_mut()));
    gate
}

fn open_on_drop(gate: Raw) -> Gate {
    Gate(Some(Box::new(move || {
        driver!(clSetUserEventStatus(gate, 0));
        driver!(clReleaseEvent(gate));
    })))
}

/// Makes gates that the back end knows nothing of, so that they pass for long kernels.
pub fn hidden_gates(rig: &Rig) -> impl Fn() -> Gate + use<> {
    let (context, queue) = (rig.device.raw_context(), raw_queue(rig));
    rig.run(Command::Nothing).unwrap();
    move || open_on_drop(raw_gate(context, queue))
}

fn read_word(queue: Raw, memory: RawBuffer, word: *mut u32) {
    let status = driver!(clEnqueueReadBuffer(
        queue,
        memory.0,
        0,
        0,
        4,
        word.cast(),
        0,
        null(),
        null_mut()
    ));
    assert_eq!(status, 0);
}

#[test]
fn a_failed_build_gives_its_log() {
    with_device(|rig| {
        let load = |text, entry| rig.device.load(source(text, entry, &[])).map(drop);
        let broken = "kernel void k(global int *x) { *x = no_such_name; }";
        assert_fault(load(broken, "k"), FaultKind::Compile, "no_such_name");
        assert_fault(
            load("kernel void k() {}", "absent"),
            FaultKind::Compile,
            "`absent`",
        );
        assert_fault(load("kernel\0", "k"), FaultKind::Compile, "NUL at byte 6");
    });
}

#[test]
fn options_axes_and_a_required_group_are_used() {
    with_device(|rig| {
        let text = "kernel __attribute__((reqd_work_group_size(2, 2, 1)))
            void mark(global uint *x) {
                x[get_global_id(1) * 2 + get_global_id(0)] = BASE + get_global_id(1);
            }";
        let options = ["-DBASE=40".to_owned()];
        let mark = rig.device.load(source(text, "mark", &options)).unwrap();
        let buffer = rig.allocate(8);
        let dimensions = Dimensions {
            items: [2, 3, 1],
            group: None,
            shared_bytes: 0,
        };
        rig.launch(&mark, &[words(Some(&buffer), 8)], &[], dimensions);
        assert_eq!(rig.download(&buffer, 8), [40, 40, 41, 41, 42, 42, 43, 43]);
    });
}

#[test]
fn unsuitable_arguments_are_refused() {
    with_device(|rig| {
        let (affine, buffer) = (rig.affine(), rig.upload(&[1]));
        // The driver now holds a full set of old arguments.
        rig.apply(&affine, &buffer, 1, 1);
        let refused = |buffers: usize, scalars: &[Scalar], group: usize, text| {
            let buffers = vec![words(Some(&buffer), 1); buffers];
            let group = Some([group, 1, 1]);
            let number = rig.launch(&affine, &buffers, scalars, Dimensions { group, ..line(1) });
            assert_fault(rig.finish(number), FaultKind::Invalid, text);
        };
        let one = scalar(1);
        refused(1, &[one], 8, "3 parameters");
        refused(0, &[one; 3], 8, "parameter 0 is a pointer");
        refused(2, &[one], 8, "parameter 1 is a scalar");
        refused(1, &[one, Scalar::new(1u64)], 8, "parameter 2");
        refused(1, &[one; 2], 0, "groups of 0");
        refused(1, &[one; 2], 1 << 20, "CL_INVALID_WORK");
        // The driver checks the range.
        let mut host = [0; 2];
        let (from, to) = (Rows::packed(buffer.raw(), 8), packed(host.as_mut_ptr(), 2));
        assert_fault(
            rig.run(Command::Download { from, to }),
            FaultKind::Invalid,
            "CL_INVALID",
        );
        assert_eq!(rig.download(&buffer, 1), [2]);
        // The refusals have left no wrong idea of the kernel's arguments.
        rig.apply(&affine, &buffer, 1, 1);
        assert_eq!(rig.download(&buffer, 1), [3]);
    });
}

#[test]
fn an_adopted_queue_is_shared_and_not_destroyed() {
    with_device(|owner| {
        let (affine, buffer) = (owner.affine(), owner.upload(&[1]));
        let device = owner.device.clone();
        // SAFETY: the queue is this device's, and its owner outlives the guest.
        let stream = unsafe { device.adopt_stream(raw_queue(&owner)) }.unwrap();
        let guest = Rig::on(device, stream);
        let gate = owner.gate();
        owner.apply(&affine, &buffer, 1, 10);
        guest.assert_held_by(gate, guest.apply(&affine, &buffer, 1, 2));
        drop(guest);
        assert_eq!(owner.download(&buffer, 1), [23]);
    });
}

#[test]
fn a_queue_without_profiling_reports_no_time() {
    with_device(|rig| {
        with_callers_queue(&rig, |_, guest| {
            let buffer = guest.allocate(1);
            guest.timed.set(true);
            assert_eq!(
                guest.report(guest.submit(fill(&buffer, 0, 4, 1))).unwrap(),
                None
            );
        });
    });
}

#[test]
fn a_callers_queue_can_lead_and_follow() {
    with_device(|rig| {
        let (affine, buffer) = (rig.affine(), rig.upload(&[1]));
        with_callers_queue(&rig, |leading, leader| {
            with_callers_queue(&rig, |following, follower| {
                let gate = open_on_drop(raw_gate(rig.device.raw_context(), leading));
                rig.after(Wait::Event(rig.device.record(&leader.stream).unwrap()));
                let number = rig.apply(&affine, &buffer, 1, 10);
                rig.device
                    .make_wait(&follower.stream, &rig.stream, number)
                    .unwrap();
                let mut seen = 0;
                read_word(following, buffer.raw(), &mut seen);
                rig.assert_held_by(gate, number);
                driver!(clFinish(following));
                assert_eq!(seen, 11);
            });
        });
    });
}

#[test]
fn raw_commands_follow_the_waits_and_precede_the_operations_end() {
    with_device(|rig| {
        let (affine, buffer, producer) = (rig.affine(), rig.upload(&[1]), rig.sibling());
        let first_gate = producer.gate();
        let produced = producer.apply(&affine, &buffer, 1, 10);

        let (mut seen, (sender, second_gate)) = (0u32, mpsc::channel());
        let (target, context) = (&raw mut seen as usize, rig.device.raw_context() as usize);
        let memory = buffer.raw();
        let number = rig.after(producer.point(produced)).enqueue(move |queue| {
            read_word(queue, memory, target as *mut u32);
            sender
                .send(raw_gate(context as Raw, queue) as usize)
                .unwrap();
        });
        let second_gate = open_on_drop(second_gate.recv().unwrap() as Raw);

        producer.assert_held_by(first_gate, produced);
        rig.assert_held_by(second_gate, number);
        assert_eq!(seen, 11);
    });
}

#[test]
fn a_callback_may_come_after_the_device_has_gone() {
    with_device(|rig| {
        let (waker, woken) = waker();
        let device = open(Kind::OpenCl, 0, None).unwrap();
        let (stream, gate) = (device.create_stream().unwrap(), hidden_gates(&rig)());
        let waits = [rig.point(rig.mark())];
        let operation = Operation {
            stream: &stream,
            number: 1,
            waits: &waits,
            command: Command::Nothing,
            signal_before: false,
            signal: false,
            timed: false,
        };
        // SAFETY: the operation refers to nothing.
        unsafe { device.submit(&[operation]) }.unwrap();
        assert!(device.notify(&stream, 1, &waker));
        drop((stream, device, waker, gate));
        // The messages end when the last reference to the waker is dropped.
        assert_eq!(woken.iter().count(), 1);
    });
}

#[test]
fn what_a_caller_could_fail_is_polled_until_it_is_over() {
    with_device(|rig| {
        let (consumer, (waker, woken)) = (rig.sibling(), waker());
        let notify = |rig: &Rig, number| rig.device.notify(&rig.stream, number, &waker);
        let (hidden_gate, gate) = (hidden_gates(&consumer), rig.gate());
        let (direct, behind) = (rig.mark(), rig.mark());
        let across = consumer.after(rig.point(behind)).mark();
        assert!(!notify(&rig, direct) && !notify(&rig, behind) && !notify(&consumer, across));
        consumer.assert_held_by(gate, across);

        let gate = hidden_gate();
        assert!(notify(&consumer, consumer.mark()));
        drop(gate);
        woken.recv().unwrap();
    });
}

#[test]
fn a_failed_command_loses_the_context_until_it_is_opened_again() {
    let _alone = CONTEXT.write().unwrap_or_else(PoisonError::into_inner);
    let Some(rig) = or_skip(open(Kind::OpenCl, 0, None)).map(Rig::new) else {
        return;
    };
    let gate = gate(&rig, -1);
    let failed = rig.mark();
    drop(gate);
    assert_fault(rig.finish(failed), FaultKind::Lost, "lost");
    let later = rig.operation(&[], Command::Nothing);
    assert_fault(rig.submit_batch(&[later]), FaultKind::Lost, "lost");
    assert_fault(rig.finish(later.number), FaultKind::Lost, "lost");
    assert_fault(rig.device.create_stream(), FaultKind::Lost, "lost");
    let fresh = Rig::new(open(Kind::OpenCl, 0, None).unwrap());
    assert_eq!(fresh.download(&fresh.upload(&[4]), 1), [4]);
}
