//! Ends the clusters that are still open when the application finalises MPI.
//!
//! `MPI_Finalize` first deletes the attributes of `MPI_COMM_SELF`, while every call still works. That is
//! the standard's hook for libraries.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::mpsc::Sender;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use mpi::ffi;

use super::endpoint::Lent;
use super::progress::Command;
use crate::core::data::new_key;

type Threads = BTreeMap<u64, Sender<Command>>;

/// The progress threads on the application's communicators, oldest first.
fn threads() -> MutexGuard<'static, Threads> {
    static THREADS: Mutex<Threads> = Mutex::new(BTreeMap::new());
    THREADS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While it lives, finalising MPI tells a progress thread and waits for its end.
pub(super) struct FinaliseHook(u64);

impl FinaliseHook {
    /// The communicator shows that MPI is initialised, and that this thread may call it.
    pub fn new(_: &Lent, commands: &Sender<Command>) -> Self {
        static INSTALLED: Once = Once::new();
        // SAFETY: this thread may call MPI. Nothing reads the attribute's value.
        INSTALLED.call_once(|| unsafe {
            let (mut key, nothing) = (0, ptr::null_mut());
            ffi::MPI_Comm_create_keyval(Some(copy_nothing), Some(end_all), &mut key, nothing);
            ffi::MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, nothing);
            ffi::MPI_Comm_free_keyval(&mut key);
        });
        let key = new_key();
        threads().insert(key, commands.clone());
        Self(key)
    }
}

impl Drop for FinaliseHook {
    fn drop(&mut self) {
        threads().remove(&self.0);
    }
}

/// # Safety
/// `copied` can be written.
unsafe extern "C" fn copy_nothing(
    _: ffi::MPI_Comm,
    _: c_int,
    _: *mut c_void,
    _: *mut c_void,
    _: *mut c_void,
    copied: *mut c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { copied.write(0) };
    ffi::MPI_SUCCESS as c_int
}

/// One at a time, because MPICH 4.0 no longer locks its calls here. Newest first, as drops would go.
extern "C" fn end_all(_: ffi::MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    let open = std::mem::take(&mut *threads());
    for commands in open.values().rev() {
        Command::call(commands, Command::Finalise);
    }
    ffi::MPI_SUCCESS as c_int
}
