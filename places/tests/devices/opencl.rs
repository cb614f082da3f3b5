//! What only the `opencl` device does: builds, signatures, adoption and loss.

use std::ffi::c_void;
use std::sync::{LazyLock, PoisonError, RwLock, mpsc};

use libloading::Library;
use taskweft_places::testing::or_skip;
use taskweft_places::*;

use crate::rig::*;

type Raw = *mut c_void;

/// All open devices share a context, so the test that loses it runs alone.
static CONTEXT: RwLock<()> = RwLock::new(());

pub fn with_device(test: impl FnOnce(Rig)) {
    let _shared = CONTEXT.read().unwrap_or_else(PoisonError::into_inner);
    if let Some(device) = or_skip(open(Kind::OpenCl, 0)) {
        test(Rig::new(device));
    }
}

/// Calls the driver as a program that uses OpenCL itself would.
macro_rules! driver {
    ($name:ident($($value:expr => $type:ty),*) -> $result:ty) => {{
        type Signature = unsafe extern "system" fn($($type),*) -> $result;
        let name = stringify!($name).as_bytes();
        // SAFETY: the signature is that of `CL/cl.h`, and the tests pass live objects.
        unsafe { LOADER.get::<Signature>(name).unwrap()($($value),*) }
    }};
}

static LOADER: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: the back end has opened this library already.
    let found = ["libOpenCL.so.1", "OpenCL", "OpenCL.framework/OpenCL"]
        .map(|name| unsafe { Library::new(name) });
    found.into_iter().flatten().next().unwrap()
});

fn source<'a>(source: &'a str, entry: &'a str, options: &'a [String]) -> Code<'a> {
    Code::OpenCl {
        source,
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

/// Makes the stream wait for an adopted user event, which the gate sets to `status`.
pub fn gate(rig: &Rig, status: i32) -> Gate {
    let context = rig.device.raw_context();
    let raw = driver!(clCreateUserEvent(context => Raw, &mut 0 => &mut i32) -> Raw);
    // SAFETY: the event is of this context, and is released only when the gate opens.
    let event = unsafe { rig.device.adopt_event(raw) }.unwrap();
    rig.device.wait(&rig.stream, &event).unwrap();
    Gate(Some(Box::new(move || {
        assert_eq!(
            driver!(clSetUserEventStatus(raw => Raw, status => i32) -> i32),
            0
        );
        drop(event);
        driver!(clReleaseEvent(raw => Raw) -> i32);
    })))
}

fn raw_queue(rig: &Rig) -> Raw {
    let (sender, receiver) = mpsc::channel();
    let report = Box::new(move |queue: Raw| {
        sender.send(queue as usize).unwrap();
        Ok(())
    });
    rig.device.enqueue_raw(&rig.stream, report).unwrap();
    receiver.recv().unwrap() as Raw
}

#[test]
fn a_failed_build_gives_its_log() {
    with_device(|rig| {
        let load = |text, entry| rig.device.load(source(text, entry, &[]));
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
        (rig.launch(&*mark, &[words(Some(&buffer), 8)], &[], dimensions)).unwrap();
        assert_eq!(rig.download(&buffer, 8), [40, 40, 41, 41, 42, 42, 43, 43]);
    });
}

#[test]
fn unsuitable_arguments_are_refused() {
    with_device(|rig| {
        let (affine, buffer) = (rig.affine(), rig.upload(&[1]));
        // The driver now holds a full set of old arguments.
        rig.apply(&*affine, &buffer, 1, 1);
        let refused = |buffers: usize, scalars: &[Scalar], group: usize, text| {
            let buffers = vec![words(Some(&buffer), 1); buffers];
            let group = Some([group, 1, 1]);
            let outcome = rig.launch(&*affine, &buffers, scalars, Dimensions { group, ..line(1) });
            assert_fault(outcome, FaultKind::Invalid, text);
        };
        let (one, element) = (scalar(1), Element::U64);
        refused(1, &[one], 8, "3 parameters");
        refused(0, &[one; 3], 8, "parameter 0 is a pointer");
        refused(2, &[one], 8, "parameter 1 is a scalar");
        refused(1, &[one, Scalar { element, ..one }], 8, "parameter 2");
        refused(1, &[one; 2], 0, "groups of 0");
        refused(1, &[one; 2], 1 << 20, "CL_INVALID_WORK");
        assert_eq!(rig.download(&buffer, 1), [2]);
    });
}

#[test]
fn an_adopted_queue_is_shared_and_not_destroyed() {
    with_device(|owner| {
        let (affine, buffer) = (owner.affine(), owner.upload(&[1]));
        let device = owner.device.clone();
        // SAFETY: the queue is this device's, and its owner outlives the guest.
        let stream = unsafe { device.adopt_stream(raw_queue(&owner)) }.unwrap();
        let guest = Rig { device, stream };
        let gate = owner.gate();
        owner.apply(&*affine, &buffer, 1, 10);
        guest.apply(&*affine, &buffer, 1, 2);
        drop(gate);
        guest.run().unwrap();
        drop(guest);
        assert_eq!(owner.download(&buffer, 1), [23]);
    });
}

#[test]
fn raw_commands_follow_the_waits_and_precede_the_event() {
    with_device(|rig| {
        let (affine, buffer) = (rig.affine(), rig.upload(&[1]));
        let (producer, memory) = (rig.sibling(), rig.device.raw_buffer(&buffer).unwrap());
        let first_gate = producer.gate();
        producer.apply(&*affine, &buffer, 1, 10);
        rig.device.wait(&rig.stream, &producer.record()).unwrap();

        let (queue, context) = (raw_queue(&rig), rig.device.raw_context());
        let (mut seen, null) = (0u32, std::ptr::null_mut());
        let status = driver!(clEnqueueReadBuffer(queue => Raw, memory => Raw, 0 => u32, 0 => usize,
            4 => usize, &mut seen => *mut u32, 0 => u32, null => Raw, null => Raw) -> i32);
        assert_eq!(status, 0);
        let second_gate = driver!(clCreateUserEvent(context => Raw, &mut 0 => &mut i32) -> Raw);
        driver!(clEnqueueMarkerWithWaitList(queue => Raw, 1 => u32, &second_gate => &Raw,
            null => Raw) -> i32);
        let event = rig.record();

        std::thread::sleep(std::time::Duration::from_millis(30));
        drop(first_gate);
        producer.run().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(30));
        let ran_ahead = rig.device.is_complete(&event);
        driver!(clSetUserEventStatus(second_gate => Raw, 0 => i32) -> i32);
        rig.device.finish(&event).unwrap();
        driver!(clReleaseEvent(second_gate => Raw) -> i32);
        assert_eq!((ran_ahead, seen), (false, 11));
    });
}

#[test]
fn a_failed_command_loses_the_context_until_it_is_opened_again() {
    let _alone = CONTEXT.write().unwrap_or_else(PoisonError::into_inner);
    let Some(rig) = or_skip(open(Kind::OpenCl, 0)).map(Rig::new) else {
        return;
    };
    let gate = gate(&rig, -1);
    let event = rig.record();
    drop(gate);
    assert_fault(rig.device.finish(&event), FaultKind::Lost, "lost");
    assert!(rig.device.is_complete(&event));
    assert_fault(rig.device.create_stream(), FaultKind::Lost, "lost");
    let fresh = Rig::new(open(Kind::OpenCl, 0).unwrap());
    assert_eq!(fresh.download(&fresh.upload(&[4]), 1), [4]);
}
