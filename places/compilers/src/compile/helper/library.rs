//! A shared library, loaded for the rest of the process: compilers do not survive being unloaded.

use std::ffi::{CStr, c_char, c_void};
use std::path::Path;

use super::{Failure, UNUSABLE, c_string};

pub struct Library(*mut c_void);

impl Library {
    pub fn open(path: &Path) -> Result<Self, Failure> {
        system::open(path).map(Self)
    }

    /// The address of a function.
    pub fn find(&self, name: &str) -> Result<*mut c_void, Failure> {
        let symbol = c_string(name)?;
        // SAFETY: the library is never closed, and the name is a C string.
        let address = unsafe { system::find(self.0, symbol.as_ptr()) };
        if address.is_null() {
            return Err((UNUSABLE, format!("the library has no function {name}")));
        }
        Ok(address)
    }
}

#[cfg(unix)]
mod system {
    use std::ffi::c_int;

    use super::*;

    unsafe extern "C" {
        fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
        #[link_name = "dlsym"]
        pub fn find(library: *mut c_void, name: *const c_char) -> *mut c_void;
        safe fn dlerror() -> *const c_char;
    }

    /// `RTLD_LAZY | RTLD_LOCAL`, which keeps each compiler's copy of LLVM to itself.
    const OPEN_FLAGS: c_int = if cfg!(target_os = "macos") { 1 | 4 } else { 1 };

    pub fn open(path: &Path) -> Result<*mut c_void, Failure> {
        let path = c_string(path.as_os_str().as_encoded_bytes())?;
        // SAFETY: the path is a C string, and the library is one that the user installed or named.
        let handle = unsafe { dlopen(path.as_ptr(), OPEN_FLAGS) };
        if handle.is_null() {
            // SAFETY: `dlerror` gives null or a C string.
            return Err((UNUSABLE, unsafe { text(dlerror()) }));
        }
        Ok(handle)
    }
}

#[cfg(windows)]
mod system {
    use std::os::windows::ffi::OsStrExt;
    use std::{fs, io, ptr};

    use super::*;

    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn LoadLibraryExW(path: *const u16, file: *mut c_void, flags: u32) -> *mut c_void;
        #[link_name = "GetProcAddress"]
        pub fn find(library: *mut c_void, name: *const c_char) -> *mut c_void;
    }

    /// `LOAD_WITH_ALTERED_SEARCH_PATH`, which finds the libraries beside it.
    const OPEN_FLAGS: u32 = 8;

    pub fn open(path: &Path) -> Result<*mut c_void, Failure> {
        if let Some(folder) = path.parent().filter(|_| is_named(path, "nvrtc")) {
            // NVRTC asks for these by name alone, which finds them only if they are loaded or on `PATH`.
            for file in fs::read_dir(folder).into_iter().flatten().flatten() {
                if is_named(&file.path(), "nvrtc-builtins64_") {
                    load(&file.path())?;
                }
            }
        }
        load(path)
    }

    fn is_named(path: &Path, start: &str) -> bool {
        (path.file_name()).is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
    }

    fn load(path: &Path) -> Result<*mut c_void, Failure> {
        let path = Vec::from_iter(path.as_os_str().encode_wide().chain([0]));
        // SAFETY: the path ends in a zero, and the library is one that the user installed or named.
        let handle = unsafe { LoadLibraryExW(path.as_ptr(), ptr::null_mut(), OPEN_FLAGS) };
        if handle.is_null() {
            return Err((UNUSABLE, io::Error::last_os_error().to_string()));
        }
        Ok(handle)
    }
}

/// # Safety
/// `pointer` is null or a C string.
pub unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into()
}

/// Looks a function up and calls it: `call!(library, "name"(value => Type, ...) -> Result)`.
/// It needs an `unsafe` block, which vouches for the types.
macro_rules! call {
    ($library:expr, $name:tt($($value:expr => $type:ty),*) $(-> $result:ty)?) => {
        std::mem::transmute::<*mut std::ffi::c_void, unsafe extern "C" fn($($type),*) $(-> $result)?>(
            $library.find(AsRef::<str>::as_ref(&$name))?,
        )($($value),*)
    };
}
pub(super) use call;
