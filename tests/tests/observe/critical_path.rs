//! The critical path. A busy machine stretches sleeps, so these tests compare it with its own parts.

use std::thread::sleep;
use std::time::Duration;

use taskweft::observe::CriticalPath;
use taskweft::{Context, Kernel};
use taskweft_tests::watchdog;

use crate::support::recording_context;
use crate::trace_format::Timeline;

const PAUSE: Duration = Duration::from_millis(10);

fn names(path: &CriticalPath) -> Vec<&str> {
    (path.steps().iter())
        .map(|step| step.task_name().unwrap())
        .collect()
}

#[test]
fn the_slower_branch_of_a_diamond_is_on_the_path() {
    for (left, right) in [(3, 0), (0, 3)] {
        watchdog(move || {
            let ctx = recording_context()?;
            let (place, x) = (ctx.place("cpu:0")?, ctx.token());
            let kernel = Kernel::new("right").rust(move |_| {
                sleep(PAUSE * right);
                Ok(())
            });
            let (line, _) = (line!(), ctx.task(x.write()).name("top").run(|_| ()));
            ctx.task(x.read())
                .name("left")
                .run(move |_| sleep(PAUSE * left));
            ctx.task(x.read()).on(&place).launch(&kernel);
            ctx.task(x.write()).name("bottom").run(|_| ());
            ctx.wait_all()?;
            let (path, timeline) = (ctx.recording()?.critical_path(), Timeline::of(&ctx));
            let time =
                |name| Duration::from_nanos(timeline.named(name).end - timeline.named(name).start);
            let (slow, fast) = match time("left") > time("right") {
                true => ("left", "right"),
                false => ("right", "left"),
            };
            assert_eq!(names(&path), ["top", slow, "bottom"]);
            assert_eq!(path.duration(), time("top") + time(slow) + time("bottom"));
            assert_eq!(path.total_work(), path.duration() + time(fast));
            assert!(path.duration() >= PAUSE * 3);
            assert_eq!(path.steps()[0].location().line(), line);
            assert_eq!(path.to_string().lines().count(), 4);
            Ok(())
        });
    }
}

#[test]
fn the_path_goes_through_children_and_results() {
    watchdog(|| {
        let ctx = recording_context()?;
        let inner = ctx.clone();
        let parent = ctx.task(()).name("parent").run(move |()| {
            sleep(PAUSE);
            inner.task(()).name("child").run(|()| sleep(PAUSE))
        });
        let child = parent.wait()?;
        ctx.task(child)
            .name("join")
            .run(|()| sleep(PAUSE * 20))
            .wait()?;
        let path = ctx.recording()?.critical_path();
        assert_eq!(names(&path), ["parent", "child", "join"]);
        assert!(path.steps().iter().all(|step| step.duration() >= PAUSE));
        Ok(())
    });
}

#[test]
fn a_long_chain_needs_no_deep_stack_and_an_empty_run_has_no_path() {
    watchdog(|| {
        let ctx = Context::builder().record(usize::MAX).build()?;
        assert!(ctx.recording()?.critical_path().steps().is_empty());
        let x = ctx.token();
        (0..30_000).for_each(|_| drop(ctx.task(x.write()).run(|_| ())));
        ctx.wait_all()?;
        let path = ctx.recording()?.critical_path();
        assert_eq!(path.steps().len(), 30_000);
        assert_eq!(path.duration(), path.total_work());
        Ok(())
    });
}
