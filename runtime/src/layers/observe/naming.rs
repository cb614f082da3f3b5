//! Names for data.

use crate::api::data::Data;

impl<T: ?Sized> Data<T> {
    /// Names the data in graphs and dumps. Its parts are then called `name[0]`, `name[1]` and so on.
    /// It does nothing unless the context [records](crate::ContextBuilder::record).
    #[must_use]
    pub fn named(self, name: impl AsRef<str>) -> Self {
        if self.datum.shared.records {
            self.datum.name().set(name.as_ref());
        }
        self
    }
}
