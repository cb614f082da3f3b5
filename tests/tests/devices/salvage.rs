//! A failed writer never discards earlier good writes: `clear_failure` gives what they left.

use taskweft::device::{DriverCall, Fault, Simulation};
use taskweft::{Context, Data, Kernel, Place, Result};
use taskweft_tests::{Gate, linger, watchdog};

use crate::support::*;

/// Four elements that a place has raised to three, while the host still has zeros.
struct Scene {
    gate: Gate,
    ctx: Context,
    home: Place,
    other: Place,
    saboteur: Saboteur,
    x: Data<[u32]>,
}

impl Scene {
    /// Fails at the gate, having touched nothing.
    fn refusal(&self) -> Kernel {
        let latch = self.gate.latch();
        Kernel::new("refuse").rust(move |_| {
            latch.pass();
            Err("nothing was touched".into())
        })
    }

    fn look(&self, place: &Place, data: &Data<[u32]>) {
        self.ctx.task(data.read()).on(place).launch(&bump());
    }

    /// Takes all of the home place's memory.
    fn crowd_out(&self) {
        self.look(&self.home, &self.ctx.data(vec![0u32; 16]));
    }
}

/// Runs the story with the failure still to come as the rest is submitted and with it over at once, and
/// with the other place a peer and not. `call` is the one that the saboteur fails there.
fn keeps_the_good_writes(call: DriverCall, story: fn(&Scene) -> Result<()>) {
    for (late, separate, closed) in (0..8).map(|way| (way & 1 > 0, way & 2 > 0, way & 4 > 0)) {
        if separate && call == DriverCall::CopyPeer {
            continue;
        }
        watchdog(move || {
            let (ctx, saboteur) = (Context::new()?, Saboteur::default());
            let simulation = match saboteur.simulation(call, Fault::Failed) {
                simulation if separate => simulation.separate_driver(),
                simulation => simulation,
            };
            let scene = Scene {
                gate: Gate::new(),
                home: simulated(&ctx, "cpu:0", Simulation::new().memory(64))?,
                other: simulated(&ctx, "cpu:1", simulation)?,
                x: ctx.data(vec![0u32; 4]),
                saboteur,
                ctx,
            };
            let Scene { ctx, x, gate, .. } = &scene;
            for _ in 0..3 {
                ctx.task(x.write()).on(&scene.home).launch(&bump()).wait()?;
            }
            if !late {
                gate.open();
            }
            story(&scene)?;
            if late {
                linger();
                gate.open();
            }
            if closed {
                ctx.close().unwrap_err();
            }
            let way = format!("late: {late}, separate: {separate}, closed: {closed}");
            assert!(x.clear_failure().wait()?.is_some(), "{way}");
            assert_eq!(x.to_vec()?, [3; 4], "{way}");
            Ok(())
        });
    }
}

fn after_a_failed_kernel(story: fn(&Scene) -> Result<()>) {
    keeps_the_good_writes(DriverCall::Launch, story);
}

#[test]
fn on_one_place() {
    after_a_failed_kernel(|scene @ Scene { ctx, home, x, .. }| {
        ctx.task(x.write()).on(home).launch(&scene.refusal());
        ctx.task(x.overwrite()).on(home).launch(&scene.refusal());
        Ok(())
    });
}

#[test]
fn after_a_move_to_another_place_and_back() {
    after_a_failed_kernel(
        |scene @ Scene {
             ctx,
             home,
             other,
             x,
             ..
         }| {
            for place in [other, home, other] {
                ctx.task(x.write()).on(place).launch(&scene.refusal());
            }
            Ok(())
        },
    );
}

#[test]
fn after_an_overwrite_on_another_place() {
    after_a_failed_kernel(|scene @ Scene { ctx, other, x, .. }| {
        ctx.task(x.overwrite()).on(other).launch(&scene.refusal());
        Ok(())
    });
}

#[test]
fn after_an_overwrite_on_another_place_that_a_reader_at_home_waits_for() {
    after_a_failed_kernel(
        |scene @ Scene {
             ctx,
             home,
             other,
             x,
             ..
         }| {
            ctx.task(x.overwrite()).on(other).launch(&scene.refusal());
            scene.look(home, x);
            Ok(())
        },
    );
}

#[test]
fn after_an_overwrite_on_the_host() {
    after_a_failed_kernel(|Scene { ctx, x, .. }| {
        (ctx.task(x.overwrite())).try_run(|_| Err::<(), _>("nothing was touched"));
        Ok(())
    });
}

#[test]
fn after_a_failed_upload() {
    keeps_the_good_writes(
        DriverCall::CopyIn,
        |Scene {
             ctx,
             other,
             x,
             saboteur,
             ..
         }| {
            x.to_vec()?;
            saboteur.strike(1);
            ctx.task(x.write()).on(other).launch(&bump());
            Ok(())
        },
    );
}

#[test]
fn after_a_failed_peer_copy_with_more_writers_behind_it() {
    keeps_the_good_writes(
        DriverCall::CopyPeer,
        |Scene {
             ctx,
             home,
             other,
             x,
             saboteur,
             ..
         }| {
            saboteur.strike(1);
            other.hold()?;
            for place in [other, home] {
                ctx.task(x.write()).on(place).launch(&bump());
            }
            Ok(())
        },
    );
}

#[test]
fn after_a_writer_of_a_part() {
    after_a_failed_kernel(
        |scene @ Scene {
             ctx,
             home,
             other,
             x,
             ..
         }| {
            let parts = x.chunks(2)?;
            ctx.task(parts[0].write()).on(home).launch(&scene.refusal());
            ctx.task(parts[1].overwrite())
                .on(other)
                .launch(&scene.refusal());
            Ok(())
        },
    );
}

#[test]
fn after_overwrites_on_two_places_in_turn() {
    after_a_failed_kernel(|scene @ Scene { ctx, x, .. }| {
        for place in [&scene.other, &scene.home] {
            ctx.task(x.overwrite()).on(place).launch(&scene.refusal());
        }
        Ok(())
    });
}

#[test]
fn after_an_overwrite_through_another_partition() {
    watchdog(|| {
        let ctx = Context::new()?;
        let (place, x) = (ctx.place("cpu:0")?, ctx.data(vec![0u32; 4]));
        for part in x.chunks(2)?.iter() {
            ctx.task(part.write()).on(&place).launch(&bump());
        }
        let refusal = Kernel::new("refuse").rust(|_| Err("nothing was touched".into()));
        ctx.task(x.overwrite()).on(&place).launch(&refusal);
        assert!(x.clear_failure().wait()?.is_some());
        assert_eq!(x.to_vec()?, [1; 4]);
        Ok(())
    });
}

#[test]
fn the_backup_of_an_overwrite_on_the_host_is_the_last_to_be_evicted() {
    for (crowd, left) in [(8, 1), (16, 0)] {
        watchdog(move || {
            let (ctx, gate) = (Context::new()?, Gate::new());
            let place = simulated(&ctx, "cpu:0", Simulation::new().memory(64))?;
            let [x, newer] = [4, 8].map(|length| ctx.data(vec![0u32; length]));
            for data in [&x, &newer] {
                ctx.task(data.write()).on(&place).launch(&bump()).wait()?;
            }
            let (latch, (started, has_started)) = (gate.latch(), std::sync::mpsc::channel());
            ctx.task(x.overwrite()).try_run(move |_| {
                started.send(()).unwrap();
                latch.pass();
                Err::<(), _>("nothing was touched")
            });
            has_started.recv().unwrap();
            let crowd = ctx.data(vec![0u32; crowd]);
            ctx.task(crowd.write()).on(&place).launch(&bump()).wait()?;
            gate.open();
            assert!(x.clear_failure().wait()?.is_some());
            assert_eq!(x.to_vec()?, [left; 4]);
            Ok(())
        });
    }
}

#[test]
fn with_a_read_back_in_flight() {
    after_a_failed_kernel(|scene @ Scene { ctx, home, x, .. }| {
        ctx.task(x.write()).on(home).launch(&scene.refusal());
        drop(x.to_vec_async());
        Ok(())
    });
}

#[test]
fn under_eviction() {
    after_a_failed_kernel(|scene @ Scene { ctx, home, x, .. }| {
        ctx.task(x.write()).on(home).launch(&scene.refusal());
        scene.crowd_out();
        Ok(())
    });
}

#[test]
fn when_the_place_with_the_last_good_version_needs_its_memory() {
    after_a_failed_kernel(|scene @ Scene { ctx, other, x, .. }| {
        ctx.task(x.overwrite()).on(other).launch(&scene.refusal());
        scene.crowd_out();
        Ok(())
    });
}

#[test]
fn a_good_overwrite_on_the_host_is_not_undone_by_a_later_failure() {
    watchdog(|| {
        let ctx = Context::new()?;
        let (place, x) = (ctx.place("cpu:0")?, ctx.data(vec![0u32]));
        ctx.task(x.write()).on(&place).launch(&bump());
        ctx.task(x.overwrite()).run(|x| x[0] = 9);
        (ctx.task(x.overwrite())).try_run(|_| Err::<(), _>("nothing was touched"));
        assert!(x.clear_failure().wait()?.is_some());
        assert_eq!(x.to_vec()?, [9]);
        Ok(())
    });
}
