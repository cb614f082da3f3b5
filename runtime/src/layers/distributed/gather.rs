//! Brings the contents of distributed data to one rank, or to all.

use super::agreement::LaneCall;
use super::data::{Contents, Distributed};
use super::lane::Lane;
use crate::base::error::Result;
use crate::core::task::Task;

type Gathered<T> = Vec<Vec<<T as Contents>::Element>>;

impl Lane<'_> {
    /// Gives rank `root` the elements of each datum, as the tasks submitted so far leave them. The other
    /// ranks get `None` and do not wait, so only `root` learns here that a datum has failed.
    pub fn gather<'d, T: Contents + ?Sized>(
        &self,
        root: usize,
        data: impl IntoIterator<Item = &'d Distributed<T>>,
    ) -> Result<Option<Gathered<T>>> {
        self.check_rank(root)?;
        let gathered = self.gather_on(root..root + 1, data.into_iter().collect())?;
        Ok((self.rank() == root).then_some(gathered))
    }

    /// Like [`Lane::gather`], for every rank.
    pub fn gather_all<'d, T: Contents + ?Sized>(
        &self,
        data: impl IntoIterator<Item = &'d Distributed<T>>,
    ) -> Result<Gathered<T>> {
        self.gather_on(0..self.ranks(), data.into_iter().collect())
    }

    fn gather_on<T: Contents + ?Sized>(
        &self,
        ranks: std::ops::Range<usize>,
        data: Vec<&Distributed<T>>,
    ) -> Result<Gathered<T>> {
        data.iter()
            .try_for_each(|data| self.check_own(data.0.name))?;
        let ids: Vec<u64> = data.iter().map(|data| data.0.name.id).collect();
        let copies = self.step(LaneCall::Gather, (ranks.clone(), ids), || {
            let mut copies = Vec::new();
            for data in data {
                for rank in ranks.clone() {
                    copies.extend(data.0.for_reading(self, rank)?.as_ref().map(T::copy_out));
                }
            }
            Ok(copies)
        })?;
        // Each outcome is taken, or the context would report the later failures again.
        let outcomes: Vec<Result<_>> = copies.into_iter().map(Task::wait).collect();
        self.connection.agreement.check()?;
        outcomes.into_iter().collect()
    }
}
