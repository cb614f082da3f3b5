//! Shared handles to a back end's own objects.

use std::any::Any;
use std::sync::Arc;

use crate::{Fault, FaultKind, Result};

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
                    Fault::new(FaultKind::Invalid, concat!(stringify!($name), " of another driver"))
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
    /// A recorded point in a stream. The back end may reuse it once it is complete and the last
    /// clone is gone.
    Event
}
handle! {
    /// Device memory, aligned to at least 64 bytes unless it was adopted.
    Buffer
}
