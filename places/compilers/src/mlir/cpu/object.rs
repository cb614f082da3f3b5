//! Statuses, references and subclasses of the objects of IREE's runtime.

use std::ffi::c_void;
use std::ptr::{self, null_mut};

use eerie_sys::runtime as iree;

unsafe extern "C" {
    // The runtime has this function, but its bindings leave it out.
    fn iree_allocator_libc_ctl(
        this: *mut c_void,
        command: iree::iree_allocator_command_t,
        parameters: *const c_void,
        pointer: *mut *mut c_void,
    ) -> iree::iree_status_t;
}

/// Where the runtime keeps its own objects.
pub(super) const HEAP: iree::iree_allocator_t = iree::iree_allocator_t {
    self_: null_mut(),
    ctl: Some(iree_allocator_libc_ctl),
};

pub(super) const OK: iree::iree_status_t = null_mut();

pub(super) const fn view(text: &str) -> iree::iree_string_view_t {
    iree::iree_string_view_t {
        data: text.as_ptr().cast(),
        size: text.len(),
    }
}

/// # Safety
/// `status` came from the runtime, and nobody else frees it.
pub(super) unsafe fn check(status: iree::iree_status_t) -> Result<(), String> {
    if status.is_null() {
        return Ok(());
    }
    let mut length = 0;
    // SAFETY: the caller's promise. The runtime writes at most the given capacity, and ends with a zero.
    let text = unsafe {
        iree::iree_status_format(status, 0, null_mut(), &mut length);
        let mut text = vec![0u8; length + 1];
        iree::iree_status_format(status, text.len(), text.as_mut_ptr().cast(), &mut length);
        iree::iree_status_free(status);
        text
    };
    let text = String::from_utf8_lossy(&text);
    Err(cause(text.trim_end_matches('\0')).into())
}

/// A status without the runtime's code for it, its place in the runtime's source, and the calls that led there.
fn cause(status: &str) -> &str {
    let ends = [
        "; while invoking native function",
        "; while calling import",
        "; \n[",
    ];
    let end = ends.iter().filter_map(|end| status.find(end)).min();
    let status = &status[..end.unwrap_or(status.len())];
    // The list of calls may be empty.
    let status = status.strip_suffix("; ").unwrap_or(status);
    status.split_once("; ").map_or(status, |(_, cause)| cause)
}

/// The outcome of one of our functions, for the runtime that has called it.
pub(super) fn status(outcome: Result<(), String>) -> iree::iree_status_t {
    let code = iree::iree_status_code_e_IREE_STATUS_ABORTED;
    // SAFETY: the runtime copies both texts.
    let failure =
        |why: &str| unsafe { iree::iree_status_allocate_copy(code, view(""), 0, view(why)) };
    outcome.map_or_else(|why| failure(&why), |()| OK)
}

/// One reference to an object of the runtime.
pub(super) struct Owned<T> {
    pub raw: *mut T,
    release: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// # Safety
    /// `create` returns a status of the runtime, and on success has stored a reference that `release`
    /// gives up.
    pub unsafe fn new(
        release: unsafe extern "C" fn(*mut T),
        create: impl FnOnce(*mut *mut T) -> iree::iree_status_t,
    ) -> Result<Self, String> {
        let mut raw = null_mut();
        // SAFETY: the caller's promise.
        unsafe { check(create(&mut raw))? };
        Ok(Self { raw, release })
    }

    /// Leaves the reference to the caller.
    pub fn into_raw(self) -> *mut T {
        std::mem::ManuallyDrop::new(self).raw
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` took this reference.
        unsafe { (self.release)(self.raw) }
    }
}

/// The first function of every table.
type Destroy = unsafe extern "C" fn(*mut c_void);

/// Replaces some functions of one object, and gives them some state. It lasts as long as the object.
#[repr(C)]
pub(super) struct Subclass<Table, State> {
    /// First, so that the object's pointer to its table leads to all of this.
    table: Table,
    pub inherited: Table,
    pub state: State,
}

impl<Table: Copy, State> Subclass<Table, State> {
    /// # Safety
    /// The object starts as an `iree_hal_resource_t` does, and has a `Table`, which starts with `destroy`.
    /// No other thread knows it yet, and its own functions do not tell its type by that table's address.
    pub unsafe fn install<T>(object: *mut T, state: State, replace: impl FnOnce(&mut Table)) {
        let resource = object.cast::<iree::iree_hal_resource_t>();
        // SAFETY: the caller's promise.
        unsafe {
            let inherited = *(*resource).vtable.cast::<Table>();
            let mut table = inherited;
            replace(&mut table);
            *ptr::from_mut(&mut table).cast::<Destroy>() = Self::destroy;
            let this = Box::new(Self {
                table,
                inherited,
                state,
            });
            (*resource).vtable = Box::into_raw(this).cast();
        }
    }

    /// # Safety
    /// This very subclass was installed in the object, which outlives `'a`.
    pub unsafe fn of<'a, T>(object: *mut T) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { &*(*object.cast::<iree::iree_hal_resource_t>()).vtable.cast() }
    }

    unsafe extern "C" fn destroy(object: *mut c_void) {
        // SAFETY: `install` made the box, and the runtime destroys an object once.
        unsafe {
            let table = (*object.cast::<iree::iree_hal_resource_t>()).vtable;
            let this = Box::from_raw(table.cast::<Self>().cast_mut());
            (*ptr::from_ref(&this.inherited).cast::<Destroy>())(object);
        }
    }
}
