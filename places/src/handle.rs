//! Shared handles to a back end's own objects.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use crate::error::{Result, invalid};

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $name(Arc<dyn Any + Send + Sync>);

        impl $name {
            /// Wraps a back end's object.
            pub fn new<T: Any + Send + Sync>(object: Arc<T>) -> Self {
                Self(object)
            }

            /// The back end's object, or a fault if another back end made it.
            pub fn get<T: Any>(&self) -> Result<&T> {
                self.0.downcast_ref().ok_or_else(|| {
                    invalid(concat!(stringify!($name), " of another driver"))
                })
            }
        }
    };
}

handle! {
    /// An in-order queue. Dropping the last clone destroys it, unless it was adopted.
    Stream
}
handle! {
    /// A point in a caller's stream.
    Event
}

/// The driver's own name for device memory: a `CUdeviceptr`, a HIP pointer, a `cl_mem` or an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawBuffer(pub *mut c_void);

// SAFETY: it is only a name. D3 and D5 govern the memory behind it.
unsafe impl Send for RawBuffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for RawBuffer {}

impl RawBuffer {
    /// What a kernel gets for empty data.
    pub const NULL: Self = Self(std::ptr::null_mut());
}

/// Device memory, aligned as was asked and to at least 64 bytes, unless it was adopted.
#[derive(Clone, Debug)]
pub struct Buffer {
    raw: RawBuffer,
    owner: Arc<dyn Any + Send + Sync>,
}

impl Buffer {
    /// Wraps a back end's object, which keeps `raw` alive.
    pub fn new<T: Any + Send + Sync>(raw: RawBuffer, owner: Arc<T>) -> Self {
        Self { raw, owner }
    }

    /// What commands call it.
    pub fn raw(&self) -> RawBuffer {
        self.raw
    }

    /// The back end's object, or a fault if another back end made it.
    pub fn get<T: Any>(&self) -> Result<&T> {
        let foreign = || invalid("Buffer of another driver");
        self.owner.downcast_ref().ok_or_else(foreign)
    }
}
