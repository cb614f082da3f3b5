//! Unloading after `close`, and exiting with work pending. Each trial is a process, which must end well.

use std::ffi::{CStr, c_char};
use std::path::PathBuf;
use std::time::Duration;
use std::{env, thread};

use libloading::{Library, library_filename};
use taskweft::Context;
use taskweft_embedding::{context, submit};
use taskweft_places::testing::or_skip;
use taskweft_tests::{is_alone, run_alone, watchdog};

fn path() -> PathBuf {
    (env::current_exe().unwrap()).with_file_name(library_filename("taskweft_embedding"))
}

struct Plugin(Library);

impl Plugin {
    fn with_work_on(place: &CStr) -> Self {
        type Submit = unsafe extern "C" fn(*const c_char, u32) -> bool;
        // SAFETY: it has no initialisers, and that is the function's type.
        unsafe {
            let library = Library::new(path()).unwrap();
            assert!(library.get::<Submit>(b"plugin_submit").unwrap()(
                place.as_ptr(),
                500
            ));
            Self(library)
        }
    }

    fn call<T>(&self, name: &str) -> T {
        // SAFETY: the tests name functions with no parameter, and their results' types.
        unsafe { self.0.get::<extern "C" fn() -> T>(name.as_bytes()) }.unwrap()()
    }
}

/// Runs `trial` in so many processes, each of which gets its number.
fn in_processes(count: u64, trial: fn(u64)) {
    const NUMBER: &str = "TASKWEFT_TEST_TRIAL";
    if is_alone() {
        return trial(env::var(NUMBER).unwrap().parse().unwrap());
    }
    watchdog(move || {
        for number in 0..count {
            run_alone(|command| _ = command.env(NUMBER, number.to_string()));
        }
        Ok(())
    });
}

fn has_opencl() -> bool {
    is_alone() || or_skip(Context::new().unwrap().place("opencl:0")).is_some()
}

/// glibc keeps a library while a thread that has used its thread-locals lives, so the caller ends first.
fn closed_on(place: &'static CStr) -> Plugin {
    let caller = thread::spawn(|| {
        let plugin = Plugin::with_work_on(place);
        assert_eq!(plugin.call::<u32>("plugin_close"), 1000);
        plugin
    });
    caller.join().unwrap()
}

#[test]
#[cfg_attr(
    target_os = "macos",
    ignore = "macOS unloads no library that has thread-locals"
)]
fn a_closed_library_is_unloaded_and_starts_afresh() {
    // One that stayed would refuse the work, since its context is closed.
    in_processes(1, |_| (0..20).for_each(|_| drop(closed_on(c"cpu:0"))));
}

#[test]
fn the_thread_that_used_it_may_unload_it_and_then_end() {
    in_processes(1, |_| {
        let caller = thread::spawn(|| Plugin::with_work_on(c"cpu:0").call::<u32>("plugin_close"));
        assert_eq!(caller.join().unwrap(), 1000);
    });
}

#[test]
fn close_outlasts_the_thread_of_close_async() {
    in_processes(1, |_| {
        let plugin = Plugin::with_work_on(c"cpu:0");
        plugin.call::<()>("plugin_close_async");
        assert_eq!(plugin.call::<u32>("plugin_close"), 1000);
        assert_eq!(plugin.call::<u32>("plugin_wakes"), 1);
    });
}

#[test]
fn a_library_that_an_opencl_driver_may_call_stays_loaded() {
    if has_opencl() {
        in_processes(1, |_| {
            drop(closed_on(c"opencl:0"));
            // SAFETY: it has no initialisers.
            let again = Plugin(unsafe { Library::new(path()) }.unwrap());
            assert_eq!(again.call::<u32>("plugin_close"), 1000);
        });
    }
}

/// The test's harness exits while a task blocks, a thread submits, and launches are in flight.
fn exit_with_work_on(place: &'static str, pause: Duration) {
    context().task(()).run(|()| thread::sleep(Duration::MAX));
    submit(place, 100).unwrap();
    thread::spawn(|| submit(place, u32::MAX));
    thread::sleep(pause);
    assert!(context().pending_tasks() > 0);
}

#[test]
fn a_program_exits_with_work_pending() {
    in_processes(10, |number| {
        exit_with_work_on("cpu:0", Duration::from_millis(number))
    });
}

#[test]
fn a_program_exits_while_an_opencl_driver_builds_or_runs() {
    if has_opencl() {
        in_processes(9, |number| {
            exit_with_work_on("opencl:0", Duration::from_millis(1 << number))
        });
    }
}

#[test]
fn a_program_exits_with_work_pending_in_a_library() {
    in_processes(3, |_| std::mem::forget(Plugin::with_work_on(c"cpu:0")));
}
