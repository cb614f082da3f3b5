//! Unloading after `close`, and exiting with work pending. Each trial is a process, which must end well.

use std::ffi::{CStr, c_char};
use std::path::PathBuf;
use std::process::Command;
use std::{env, thread};

use libloading::{Library, library_filename};
use taskweft::Context;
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

/// The watchdog covers that process's exit too.
fn in_a_process(trial: fn()) {
    if is_alone() {
        return trial();
    }
    watchdog(|| {
        run_alone(|_| {});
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
    in_a_process(|| (0..20).for_each(|_| drop(closed_on(c"cpu:0"))));
}

#[test]
fn the_thread_that_used_it_may_unload_it_and_then_end() {
    in_a_process(|| {
        let caller = thread::spawn(|| Plugin::with_work_on(c"cpu:0").call::<u32>("plugin_close"));
        assert_eq!(caller.join().unwrap(), 1000);
    });
}

#[test]
fn close_outlasts_the_thread_of_close_async() {
    in_a_process(|| {
        let plugin = Plugin::with_work_on(c"cpu:0");
        plugin.call::<()>("plugin_close_async");
        assert_eq!(plugin.call::<u32>("plugin_close"), 1000);
        assert_eq!(plugin.call::<u32>("plugin_wakes"), 1);
    });
}

#[test]
fn a_library_that_an_opencl_driver_may_call_stays_loaded() {
    if has_opencl() {
        in_a_process(|| {
            drop(closed_on(c"opencl:0"));
            // SAFETY: it has no initialisers.
            let again = Plugin(unsafe { Library::new(path()) }.unwrap());
            assert_eq!(again.call::<u32>("plugin_close"), 1000);
        });
    }
}

fn exits_well(place: &'static str, times: &'static [&str]) {
    watchdog(move || {
        for when in times {
            let mut command = Command::new(env!("CARGO_BIN_EXE_exits"));
            // So that PoCL's own threads are compiling.
            let output = (command.args([place, when]).env("POCL_KERNEL_CACHE", "0"))
                .output()
                .unwrap();
            assert!(
                output.status.success() && output.stderr.is_empty(),
                "{when}: {output:?}"
            );
        }
        Ok(())
    });
}

#[test]
fn a_program_exits_with_work_pending() {
    exits_well(
        "cpu:0",
        &["0", "1", "2", "3", "5", "8", "13", "21", "running"],
    );
}

#[test]
fn a_program_exits_while_an_opencl_driver_builds_or_runs() {
    if has_opencl() {
        exits_well("opencl:0", &["0", "20", "100", "200", "300", "running"]);
    }
}

#[test]
fn an_exit_settles_opencl_for_a_context_that_another_thread_built() {
    if has_opencl() {
        exits_well("opencl:0", &["aside"]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_exit_settles_opencl_again_after_a_handler_has_let_it_go_on() {
    if has_opencl() {
        exits_well("opencl:0", &["reopened"]);
    }
}

#[test]
fn a_program_exits_with_work_pending_in_a_library() {
    in_a_process(|| {
        let plugin = Plugin::with_work_on(c"cpu:0");
        plugin.call::<()>("plugin_block");
        std::mem::forget(plugin);
    });
}

#[test]
#[cfg(target_os = "linux")]
fn an_exit_handler_may_close_a_context_whose_data_is_on_opencl() {
    use taskweft_embedding::{CONTEXT, plugin_close, submit};

    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> i32;
    }
    extern "C" fn close() {
        let start = std::time::Instant::now();
        assert_eq!(plugin_close(), 200);
        assert!(start.elapsed().as_secs() < 10, "its calls were held back");
    }
    if has_opencl() {
        in_a_process(|| {
            let work = || {
                submit("opencl:0", 50)
                    .and_then(|()| CONTEXT.wait_all())
                    .unwrap()
            };
            work();
            // The second build puts the runtime's handler before this one.
            atexit(close);
            work();
        });
    }
}
