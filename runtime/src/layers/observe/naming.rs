//! Names for data.

use crate::api::data::Data;
use crate::base::log::clipped;

impl<T: ?Sized> Data<T> {
    /// Names the data in graphs and dumps. Its parts are then called `name[0]`, `name[1]` and so on.
    /// It does nothing unless the context [records](crate::ContextBuilder::record).
    #[must_use]
    pub fn named(self, name: impl AsRef<str>) -> Self {
        if let Some(journal) = &self.datum.shared.observer.journal {
            let name = clipped(name.as_ref()).into_owned();
            *journal.identify(&self.datum).name.lock() = Some(name);
        }
        self
    }
}
