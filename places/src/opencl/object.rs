//! Counted references to OpenCL objects, and the shapes that the driver's queries share.

use std::ptr;

use super::api::{CountCall, InfoCall, Raw};
use super::status::check;
use crate::error::Result;

/// One reference to an object, released on drop.
#[derive(Debug)]
pub(super) struct Object {
    raw: Raw,
    release: CountCall,
}

// SAFETY: OpenCL calls are thread-safe, except those that change a kernel, which `program` locks.
unsafe impl Send for Object {}
// SAFETY: as for `Send`.
unsafe impl Sync for Object {}

impl Object {
    /// Takes over a reference.
    ///
    /// # Safety
    /// The caller owns a reference to `raw`, and `release` is the call for its type.
    pub unsafe fn own(raw: Raw, release: CountCall) -> Self {
        Self { raw, release }
    }

    /// Runs a `clCreate*` call, giving it the place for its status.
    ///
    /// # Safety
    /// On success `create` returns a new reference, and `release` is the call for its type.
    pub unsafe fn create(
        call: &str,
        release: CountCall,
        create: impl FnOnce(&mut i32) -> Raw,
    ) -> Result<Self> {
        let mut status = 0;
        let raw = create(&mut status);
        check(call, status).map(|()| Self { raw, release })
    }

    /// Adds a reference to a caller's object, which therefore outlives ours.
    ///
    /// # Safety
    /// `raw` is a live object, and the calls are those for its type.
    pub unsafe fn retain(raw: Raw, retain: CountCall, release: CountCall) -> Result<Self> {
        // SAFETY: this function's contract.
        check("clRetain", unsafe { retain(raw) }).map(|()| Self { raw, release })
    }

    pub fn raw(&self) -> Raw {
        self.raw
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: every constructor gave us this one reference.
        unsafe { (self.release)(self.raw) };
    }
}

/// A property of fixed size.
///
/// # Safety
/// `object` is live and suits `call`, and the property is a `T`: a number or a pointer.
pub(super) unsafe fn property<T: Default>(call: InfoCall, object: Raw, name: u32) -> Result<T> {
    // SAFETY: this function's contract.
    unsafe { value(|size, place| call(object, name, size, place, ptr::null_mut())) }
}

/// A value from a query that takes a capacity and a place.
///
/// # Safety
/// The query writes at most so many bytes, and any bytes are a `T`.
pub(super) unsafe fn value<T: Default>(query: impl FnOnce(usize, Raw) -> i32) -> Result<T> {
    let mut value = T::default();
    let status = query(size_of::<T>(), (&raw mut value).cast());
    check("a property query", status).map(|()| value)
}

/// A string from a query that takes a capacity, a place and a place for the size. Empty on failure.
pub(super) fn text(query: impl Fn(usize, Raw, *mut usize) -> i32) -> String {
    let mut size = 0;
    if query(0, ptr::null_mut(), &mut size) != 0 || size == 0 {
        return String::new();
    }
    let mut bytes = vec![0u8; size];
    query(size, bytes.as_mut_ptr().cast(), ptr::null_mut());
    let text = String::from_utf8_lossy(&bytes);
    text.trim_end_matches('\0').trim().to_owned()
}
