//! The shared library that holds this crate, if it is in one.

use std::sync::Once;

/// Makes unloading it leave its code in place. A driver lasts as long as the process, and its threads may still
/// be on their way out of a callback of ours when we learn that the work is over.
pub(crate) fn keep_loaded() {
    static KEPT: Once = Once::new();
    KEPT.call_once(|| pin(keep_loaded as *const ()));
}

#[cfg(unix)]
fn pin(code: *const ()) {
    let mut found = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
    // SAFETY: a `dladdr` that succeeds has given a C string, and `RTLD_NOLOAD` runs no initialiser.
    unsafe {
        if libc::dladdr(code.cast(), found.as_mut_ptr()) != 0 {
            libc::dlopen(found.assume_init().dli_fname, flags);
        }
    }
}

#[cfg(windows)]
fn pin(code: *const ()) {
    use windows_sys::Win32::System::LibraryLoader::*;

    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    // SAFETY: with these flags it reads nothing at the address, and writes one handle.
    unsafe { GetModuleHandleExW(flags, code.cast(), &mut std::ptr::null_mut()) };
}
