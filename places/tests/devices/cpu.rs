//! What only the `cpu` device does: Rust kernels, threads and simulation.

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use taskweft_places::*;

use crate::rig::*;

pub fn affine() -> Code<'static> {
    Code::Host(Arc::new(|buffers, scalars, _| {
        let value =
            |index: usize| u32::from_ne_bytes(scalars[index].bytes[..4].try_into().unwrap());
        let address = buffers[0].address.cast::<u32>();
        // SAFETY: the tests pass a buffer of at least this many words.
        for word in unsafe { std::slice::from_raw_parts_mut(address, value(0) as usize) } {
            *word = word.wrapping_mul(value(1)).wrapping_add(1);
        }
        Ok(())
    }))
}

pub fn gate(rig: &Rig) -> Gate {
    let (sender, receiver) = mpsc::channel::<()>();
    enqueue(rig, move || assert!(receiver.recv().is_err()));
    Gate(Some(Box::new(move || drop(sender))))
}

fn enqueue(rig: &Rig, body: impl FnOnce() + Send + 'static) {
    let raw = Box::new(move |_| {
        body();
        Ok(())
    });
    rig.device.enqueue_raw(&rig.stream, raw).unwrap();
}

fn simulated(simulation: Simulation) -> Rig {
    Rig::new(open_simulated(0, simulation).unwrap())
}

fn plain() -> Rig {
    simulated(Simulation::default())
}

type Trap = Arc<Mutex<Option<(Call, FaultKind)>>>;

/// A device on which the trap, once set, fails one call.
fn trapped(memory: Option<usize>) -> (Rig, Trap) {
    let trap = Trap::default();
    let armed = trap.clone();
    let faults: FaultHook = Arc::new(move |call| {
        let sprung = armed.lock().unwrap().take_if(|(target, _)| *target == call);
        sprung.map(|(_, kind)| kind)
    });
    let simulation = Simulation {
        memory,
        faults: Some(faults),
        ..Simulation::default()
    };
    (simulated(simulation), trap)
}

#[test]
fn a_panic_fails_the_rest_of_its_operation_and_nothing_else() {
    let rig = plain();
    let (other, affine, buffer) = (rig.sibling(), rig.affine(), rig.upload(&[1]));
    let panics: HostKernel = Arc::new(|_, _, _| panic!("bad {}", "luck"));
    let panics = rig.device.load(Code::Host(panics)).unwrap();
    rig.launch(&*panics, &[], &[], line(1)).unwrap();
    rig.apply(&*affine, &buffer, 1, 100);
    let failed = rig.record();
    rig.apply(&*affine, &buffer, 1, 2);
    other.device.wait(&other.stream, &failed).unwrap();
    other.run().unwrap();
    assert_fault(rig.device.finish(&failed), FaultKind::Failed, "bad luck");
    assert_eq!(rig.download(&buffer, 1), [3]);
}

#[test]
fn captures_are_dropped_before_the_event_completes() {
    struct Slow(mpsc::Sender<()>);
    impl Drop for Slow {
        fn drop(&mut self) {
            std::thread::sleep(Duration::from_millis(20));
            self.0.send(()).unwrap();
        }
    }
    let (rig, (sender, dropped)) = (plain(), mpsc::channel());
    let capture = Slow(sender);
    let kernel: HostKernel = Arc::new(move |_, _, _| {
        let _ = &capture;
        Ok(())
    });
    let gate = rig.gate();
    let program = rig.device.load(Code::Host(kernel)).unwrap();
    rig.launch(&*program, &[], &[], line(1)).unwrap();
    drop((program, gate));
    rig.run().unwrap();
    assert_eq!(dropped.try_recv(), Ok(()));
}

#[test]
fn a_stream_may_be_dropped_by_its_own_thread() {
    let rig = plain();
    let (gate, last_clone) = (rig.gate(), rig.stream.clone());
    enqueue(&rig, move || drop(last_clone));
    let event = rig.record();
    drop((rig.stream, gate));
    rig.device.finish(&event).unwrap();
}

#[test]
fn dropping_a_stream_joins_its_thread() {
    let (rig, (sender, ran)) = (plain(), mpsc::channel());
    enqueue(&rig, move || {
        std::thread::sleep(Duration::from_millis(20));
        sender.send(()).unwrap();
    });
    drop(rig);
    assert_eq!(ran.try_recv(), Ok(()));
}

#[test]
fn memory_is_aligned_counted_and_released_even_by_a_failed_free() {
    let (rig, trap) = trapped(Some(100));
    let buffer = rig.upload(&[0; 20]);
    assert_eq!(rig.device.raw_buffer(&buffer).unwrap().addr() % 64, 0);
    let outcome = rig.device.allocate(&rig.stream, 21);
    assert_fault(outcome, FaultKind::OutOfMemory, "80 of its 100");
    *trap.lock().unwrap() = Some((Call::Free, FaultKind::Failed));
    assert_fault(rig.device.free(buffer), FaultKind::Failed, "Free");
    rig.device.allocate(&rig.stream, 100).unwrap();
}

#[test]
fn the_systems_refusal_is_a_fault() {
    let outcome = {
        let rig = trapped(Some(usize::MAX)).0;
        rig.device.allocate(&rig.stream, 1 << 62)
    };
    assert_fault(outcome, FaultKind::OutOfMemory, "the system refused");
}

#[test]
fn a_fault_in_finish_comes_after_the_operation() {
    let ((rig, trap), (sender, ran)) = (trapped(None), mpsc::channel());
    enqueue(&rig, move || {
        std::thread::sleep(Duration::from_millis(20));
        sender.send(()).unwrap();
    });
    *trap.lock().unwrap() = Some((Call::Finish, FaultKind::Failed));
    assert_fault(rig.run(), FaultKind::Failed, "Finish");
    assert_eq!(ran.try_recv(), Ok(()));
    rig.run().unwrap();
}

#[test]
fn a_loss_fails_unfinished_work_and_all_later_calls() {
    let ((rig, trap), (sender, ran)) = (trapped(None), mpsc::channel());
    let (peer, buffer) = (plain(), rig.upload(&[1]));
    let holder = peer.sibling();
    let gate = holder.gate();
    rig.device.wait(&rig.stream, &holder.record()).unwrap();
    enqueue(&rig, move || sender.send(()).unwrap());
    let unfinished = rig.record();
    peer.device.wait(&peer.stream, &unfinished).unwrap();
    let target = peer.allocate(1);
    // SAFETY: both hold one word, and the wait orders the copy.
    unsafe { peer.device.copy_peer(&peer.stream, &buffer, &target, 4) }.unwrap();

    *trap.lock().unwrap() = Some((Call::Record, FaultKind::Lost));
    assert_fault(rig.device.record(&rig.stream), FaultKind::Lost, "Record");
    drop(gate);
    assert_fault(rig.device.finish(&unfinished), FaultKind::Lost, "cpu:0");
    assert!(ran.try_recv().is_err());
    assert_fault(rig.device.synchronize(&rig.stream), FaultKind::Lost, "lost");
    assert_fault(rig.device.create_stream(), FaultKind::Lost, "lost");
    assert_fault(peer.run(), FaultKind::Failed, "lost");
    peer.run().unwrap();
}

#[test]
fn its_own_domain_refuses_other_devices() {
    let (rig, own_domain) = (plain(), true);
    let alien = simulated(Simulation {
        own_domain,
        ..Simulation::default()
    });
    assert_ne!(alien.device.info().domain, rig.device.info().domain);
    let outcome = alien.device.wait(&alien.stream, &rig.record());
    assert_fault(outcome, FaultKind::Invalid, "another domain");
    let (from, to) = (rig.allocate(1), alien.allocate(1));
    // SAFETY: both hold one word, and nothing else uses them.
    let outcome = unsafe { alien.device.copy_peer(&alien.stream, &from, &to, 4) };
    assert_fault(outcome, FaultKind::Invalid, "another domain");
}

#[test]
fn jitter_delays_operations() {
    let rig = simulated(Simulation {
        jitter: Duration::from_millis(2),
        ..Simulation::default()
    });
    let start = Instant::now();
    for _ in 0..40 {
        enqueue(&rig, || ());
        rig.run().unwrap();
    }
    // The seed fixes the delays, and a sleep is never short.
    assert!(start.elapsed() > Duration::from_millis(20));
}
