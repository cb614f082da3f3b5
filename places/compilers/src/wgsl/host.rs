//! Runs an entry point on a `cpu` stream's thread, from the library that the C compiler made.

use std::ffi::c_int;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io};

use libloading::Library;
use smallvec::SmallVec;
use taskweft_places::{Fault, FaultKind, HostKernel, Scalar};

use super::signature::symbol;
use crate::os::{CAN_REMOVE_LOADED_LIBRARY, temporary_folder};

/// Takes the buffers and the words of W2, and the items on each axis. Gives zero unless it lacks memory.
type Entry = unsafe extern "C" fn(*const *mut u8, *const u64, *const u32) -> c_int;

/// The `nth` entry point of a library, which passes through a private folder in `parent`.
///
/// # Safety
/// The library was compiled from our C text, and only a `WgslProgram` with its signature calls the result.
pub(crate) unsafe fn kernel(library: &[u8], nth: usize, parent: &Path) -> io::Result<HostKernel> {
    let folder = temporary_folder("taskweft-load-", parent)?;
    // For a path that it has seen, the loader gives the older library, and a folder's name may recur.
    static LOADS: AtomicU64 = AtomicU64::new(0);
    let name = format!("kernel-{}.so", LOADS.fetch_add(1, Ordering::Relaxed));
    let path = folder.path().join(name);
    fs::write(&path, library)?;
    // SAFETY: our C text has no initialisers, and its entry point has this type.
    let (entry, library) = unsafe {
        let library = Library::new(&path).map_err(io::Error::other)?;
        let entry = library.get::<Entry>(symbol(nth).as_bytes());
        (*entry.map_err(io::Error::other)?, library)
    };
    // They are dropped in this order.
    let loaded = (library, (!CAN_REMOVE_LOADED_LIBRARY).then_some(folder));
    Ok(Arc::new(move |buffers, scalars, dimensions| {
        let _loaded = &loaded;
        let addresses: SmallVec<[_; 8]> = buffers.iter().map(|own| own.address).collect();
        let words = Scalar::values(scalars).flat_map(|value| value.words());
        let words: SmallVec<[u64; 24]> = words.collect();
        let items = dimensions.items.map(|items| items as u32);
        // SAFETY: W1 to W3, since `WgslProgram::expand` made these arguments.
        match unsafe { entry(addresses.as_ptr(), words.as_ptr(), items.as_ptr()) } {
            0 => Ok(()),
            _ => Err(Fault::new(FaultKind::Failed, "no memory for a workgroup")),
        }
    }))
}
