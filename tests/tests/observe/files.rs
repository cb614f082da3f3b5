//! The files that a context writes, and the variables that ask for them.

use std::path::Path;
use std::{env, fs};

use taskweft::Context;
use taskweft_tests::{alone, eventually, watchdog};

use crate::trace_format::Timeline;

fn names_in(trace: impl AsRef<Path>) -> Vec<String> {
    let timeline = Timeline::parse(&fs::read(trace).unwrap()).unwrap();
    let tasks = timeline.in_category("task");
    tasks.map(|slice| slice.name.clone()).collect()
}

#[test]
fn variables_give_each_context_files_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let variables = [
        ("TASKWEFT_TRACE", "run.json"),
        ("TASKWEFT_DOT", "graph"),
        ("TASKWEFT_RECORD", "1"),
    ];
    alone(
        |command| _ = command.envs(variables).current_dir(&folder),
        || {
            let (first, second) = (Context::new()?, Context::new()?);
            first.task(()).name("first").run(|()| ());
            first.task(()).name("past the limit").run(|()| ());
            second.task(()).name("second").run(|()| ());
            drop(second);
            first.close()?;
            first.close()?;
            Context::new()?.task(()).name("third").run(|()| ());
            let own = Context::builder()
                .trace_file("own.json")
                .record(5)
                .build()?;
            (0..2).for_each(|_| drop(own.task(()).name("own").run(|()| ())));
            drop(own);
            assert_eq!(names_in("run.json"), ["first"]);
            assert_eq!(names_in("run.2.json"), ["second"]);
            assert_eq!(names_in("run.3.json"), ["third"]);
            assert_eq!(names_in("own.json"), ["own", "own"]);
            assert!(fs::read_to_string("graph").unwrap().contains("truncated"));
            assert!(fs::read_to_string("graph.2").unwrap().contains("second"));
            assert_eq!(
                fs::read_dir(env::current_dir().unwrap()).unwrap().count(),
                8
            );
            Ok(())
        },
    );
}

#[test]
fn empty_variables_leave_recording_off() {
    let variables = ["TASKWEFT_TRACE", "TASKWEFT_DOT", "TASKWEFT_RECORD"].map(|name| (name, ""));
    alone(
        |command| _ = command.envs(variables),
        || {
            let error = Context::new()?.recording().unwrap_err();
            assert!(error.to_string().contains("TASKWEFT_RECORD"), "{error}");
            Ok(())
        },
    );
}

#[test]
fn bad_variables_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let variables = [
        ("TASKWEFT_RECORD", "many"),
        ("TASKWEFT_DOT", "missing/graph.dot"),
    ];
    alone(
        |command| _ = command.envs(variables).current_dir(&folder),
        || {
            let error = Context::new().unwrap_err().to_string();
            assert!(
                error.contains("TASKWEFT_RECORD") && error.contains("many"),
                "{error}"
            );
            let error = Context::builder()
                .record(1)
                .build()
                .unwrap_err()
                .to_string();
            assert!(
                error.contains("TASKWEFT_DOT") && error.contains("missing/graph.dot"),
                "{error}"
            );
            Ok(())
        },
    );
}

#[test]
fn two_spellings_of_one_path_do_not_collide() {
    watchdog(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        fs::create_dir(path("below")).unwrap();
        fs::write(path("t.json"), "an earlier process's trace ".repeat(1000)).unwrap();
        for name in ["t.json", "below/../t.json"] {
            let ctx = Context::builder().trace_file(path(name)).build()?;
            ctx.task(()).name(name).run(|()| ());
        }
        assert_eq!(names_in(path("t.json")), ["t.json"]);
        assert_eq!(names_in(path("t.2.json")), ["below/../t.json"]);
        Ok(())
    });
}

#[test]
fn a_context_dropped_inside_a_task_writes_its_file() {
    watchdog(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("t.json");
        let ctx = Context::builder().trace_file(&path).build()?;
        let (send, receive) = std::sync::mpsc::channel();
        ctx.task(())
            .name("last")
            .run(move |()| drop(receive.recv()));
        send.send(ctx).unwrap();
        eventually(|| Timeline::parse(&fs::read(&path).unwrap()).is_ok());
        assert_eq!(names_in(&path), ["last"]);
        Ok(())
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_reported_by_close_and_spares_the_other_file() {
    watchdog(|| {
        let folder = tempfile::tempdir().unwrap();
        let dot = folder.path().join("graph.dot");
        let ctx = Context::builder()
            .trace_file("/dev/full")
            .dot_file(&dot)
            .build()?;
        ctx.task(()).name("kept").run(|()| ());
        let error = ctx.close().unwrap_err();
        assert_eq!(error.kind(), taskweft::ErrorKind::Unavailable);
        assert!(error.to_string().contains("/dev/full"), "{error}");
        assert!(fs::read_to_string(dot).unwrap().contains("kept"));
        assert_eq!(Timeline::of(&ctx).slices.len(), 1);
        Ok(())
    });
}
