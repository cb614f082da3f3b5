//! Distributed data, and the directory that every rank keeps alike about each datum.

use std::any::type_name;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use taskweft_scheduler::sync::Mutex;

use super::agreement::LaneCall;
use super::lane::Lane;
use super::transfer::Direction;
use crate::api::context::Context;
use crate::api::data::{Data, Matrix};
use crate::base::error::{Error, Result};
use crate::core::task::Task;

pub(super) mod sealed {
    use crate::api::context::Context;
    use crate::api::data::Data;
    use crate::base::error::Result;
    use crate::core::task::Task;

    pub trait Local<E>: Send + Sync + 'static {
        fn unwritten(context: &Context, shape: &[usize]) -> Result<Data<Self>>;
        fn copy_out(data: &Data<Self>) -> Task<Vec<E>>;
    }
}

/// What can be [`Distributed`]: a slice or a [`Matrix`] of [`Pod`] elements.
pub trait Contents: sealed::Local<Self::Element> {
    /// The type of the elements.
    type Element: Pod + Send + Sync;
}

impl<E: Pod + Send + Sync> Contents for [E] {
    type Element = E;
}

impl<E: Pod + Send + Sync> sealed::Local<E> for [E] {
    fn unwritten(context: &Context, shape: &[usize]) -> Result<Data<Self>> {
        context.data_from_shape(shape)
    }

    fn copy_out(data: &Data<Self>) -> Task<Vec<E>> {
        data.to_vec_async()
    }
}

impl<E: Pod + Send + Sync> Contents for Matrix<E> {
    type Element = E;
}

impl<E: Pod + Send + Sync> sealed::Local<E> for Matrix<E> {
    fn unwritten(context: &Context, shape: &[usize]) -> Result<Data<Self>> {
        context.matrix_from_shape(shape[0], shape[1])
    }

    fn copy_out(data: &Data<Self>) -> Task<Vec<E>> {
        data.to_vec_async()
    }
}

/// A datum that one rank owns and all ranks can name. Clones name the same contents.
///
/// It belongs to the lane that made it. A rank frees what it holds of it once its last handle is gone
/// and its last task on it has finished.
pub struct Distributed<T: ?Sized>(pub(super) Arc<Record<T>>);

pub(super) struct Record<T: ?Sized> {
    pub name: Name,
    shape: Vec<usize>,
    directory: Mutex<Directory<T>>,
}

#[derive(Clone, Copy)]
pub struct Name {
    /// Tells lanes apart within this process.
    pub(super) lane: u64,
    /// The digest of the step that made the datum.
    pub(super) id: u64,
    pub(super) owner: usize,
}

struct Directory<T: ?Sized> {
    /// The contents on the owner, and elsewhere a copy of the current version.
    local: Option<Data<T>>,
    /// The other ranks that have such a copy.
    holders: BTreeSet<usize>,
    reduction: Option<OpenReduction<T>>,
}

/// Submits a task that combines a rank's contribution into the total.
pub(super) type Merge<T> = Box<dyn Fn(&Lane<'_>, &Data<T>, &Data<T>) -> Result<()> + Send>;

/// Contributions that have yet to go to the owner.
struct OpenReduction<T: ?Sized> {
    key: u64,
    merge: Merge<T>,
    contributors: BTreeSet<usize>,
    ours: Option<Data<T>>,
}

impl Lane<'_> {
    /// A slice of `len` zeros on rank `owner`. It takes no memory on the others until they read it.
    pub fn data<E: Pod + Send + Sync>(&self, owner: usize, len: usize) -> Result<Distributed<[E]>> {
        self.make(owner, &[len])
    }

    /// A matrix of zeros on rank `owner`, such as one tile of a larger one.
    pub fn matrix<E: Pod + Send + Sync>(
        &self,
        owner: usize,
        rows: usize,
        cols: usize,
    ) -> Result<Distributed<Matrix<E>>> {
        self.make(owner, &[rows, cols])
    }

    fn make<T: Contents + ?Sized>(&self, owner: usize, shape: &[usize]) -> Result<Distributed<T>> {
        self.check_rank(owner)?;
        // Every rank refuses a shape that overflows, so that is no reason to break the cluster.
        T::unwritten(self.context(), shape)?;
        self.step(LaneCall::Data, (owner, shape, type_name::<T>()), || {
            let (lane, id) = (self.identity, self.digest.get());
            Distributed::new(self, Name { lane, id, owner }, shape)
        })
    }

    /// Frees the other ranks' copies of the datum, once the tasks submitted so far have read them. A
    /// later reader has it sent again.
    pub fn release_copies<T: Contents + ?Sized>(&self, data: &Distributed<T>) -> Result<()> {
        self.check_own(data.0.name)?;
        self.step(LaneCall::Release, data.0.name.id, || {
            data.0.release_copies(self);
            Ok(())
        })
    }

    pub(super) fn check_own(&self, name: Name) -> Result<()> {
        if name.lane == self.identity {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the data belongs to another lane than {:?}",
            self.name()
        )))
    }
}

impl<T: ?Sized> Distributed<T> {
    /// The rank that holds the contents, and runs the tasks that write them.
    pub fn owner(&self) -> usize {
        self.0.name.owner
    }

    /// The length of a slice, or the rows and columns of a matrix.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }
}

impl<T: Contents + ?Sized> Distributed<T> {
    pub(super) fn new(lane: &Lane<'_>, name: Name, shape: &[usize]) -> Result<Self> {
        let local = (name.owner == lane.rank()).then(|| zeros(lane, shape));
        let directory = Directory {
            local: local.transpose()?,
            holders: BTreeSet::new(),
            reduction: None,
        };
        Ok(Self(Arc::new(Record {
            name,
            shape: shape.to_vec(),
            directory: Mutex::new(directory),
        })))
    }
}

fn zeros<T: Contents + ?Sized>(lane: &Lane<'_>, shape: &[usize]) -> Result<Data<T>> {
    let data = T::unwritten(lane.context(), shape)?;
    lane.connection.meter.allocate(&data.datum)?;
    data.datum.set_poison(None);
    Ok(data)
}

/// Every rank makes each of these calls. Those that give local data give it only on the `runner`.
impl<T: Contents + ?Sized> Record<T> {
    /// Moves `source`, which rank `from` has, to a new datum on rank `to`.
    fn carry(
        &self,
        lane: &Lane<'_>,
        source: Option<&Data<T>>,
        (from, to): (usize, usize),
    ) -> Result<Option<Data<T>>> {
        let ticket = lane.next_ticket();
        if lane.rank() == from {
            let source = source.ok_or_else(|| Error::invalid("the sender has no contents"))?;
            lane.transfer(Direction::Out, (to, ticket), &source.datum)?;
        } else if lane.rank() == to {
            let copy = T::unwritten(lane.context(), &self.shape)?;
            lane.transfer(Direction::In, (from, ticket), &copy.datum)?;
            return Ok(Some(copy));
        }
        Ok(None)
    }

    fn close_reduction(&self, lane: &Lane<'_>, directory: &mut Directory<T>) -> Result<()> {
        let Some(open) = directory.reduction.take() else {
            return Ok(());
        };
        for &rank in &open.contributors {
            let part = self.carry(lane, open.ours.as_ref(), (rank, self.name.owner))?;
            if let (Some(part), Some(total)) = (part, &directory.local) {
                (open.merge)(lane, &part, total)?;
            }
        }
        Ok(())
    }

    pub fn release_copies(&self, lane: &Lane<'_>) {
        let mut directory = self.directory.lock();
        directory.holders.clear();
        if lane.rank() != self.name.owner {
            directory.local = None;
        }
    }

    pub fn for_reading(&self, lane: &Lane<'_>, runner: usize) -> Result<Option<Data<T>>> {
        let (mut directory, owner) = (self.directory.lock(), self.name.owner);
        self.close_reduction(lane, &mut directory)?;
        if runner != owner
            && directory.holders.insert(runner)
            && let Some(copy) = self.carry(lane, directory.local.as_ref(), (owner, runner))?
        {
            directory.local = Some(copy);
        }
        Ok(directory.local_on(lane, runner))
    }

    /// The owner is the runner.
    pub fn for_writing(&self, lane: &Lane<'_>, needs: bool) -> Result<Option<Data<T>>> {
        self.release_copies(lane);
        let mut directory = self.directory.lock();
        if needs {
            self.close_reduction(lane, &mut directory)?;
        }
        directory.reduction = None;
        Ok(directory.local_on(lane, self.name.owner))
    }

    pub fn continues_reduction(&self, key: u64) -> bool {
        let directory = self.directory.lock();
        directory
            .reduction
            .as_ref()
            .is_some_and(|open| open.key == key)
    }

    /// Any runner but the owner gets a datum for its contributions, which `clear` sets to the identity.
    pub fn for_reducing(
        &self,
        lane: &Lane<'_>,
        runner: usize,
        (key, merge): (u64, Merge<T>),
        clear: impl FnOnce(&Data<T>) -> Result<()>,
    ) -> Result<Option<Data<T>>> {
        self.release_copies(lane);
        let mut directory = self.directory.lock();
        if directory
            .reduction
            .as_ref()
            .is_some_and(|open| open.key != key)
        {
            self.close_reduction(lane, &mut directory)?;
        }
        let open = directory.reduction.get_or_insert_with(|| OpenReduction {
            key,
            merge,
            contributors: BTreeSet::new(),
            ours: None,
        });
        if runner == self.name.owner {
            return Ok(directory.local_on(lane, runner));
        }
        let first = open.contributors.insert(runner);
        if lane.rank() != runner {
            return Ok(None);
        }
        if first {
            clear(open.ours.insert(zeros(lane, &self.shape)?))?;
        }
        Ok(open.ours.clone())
    }
}

impl<T: ?Sized> Directory<T> {
    fn local_on(&self, lane: &Lane<'_>, runner: usize) -> Option<Data<T>> {
        (lane.rank() == runner).then(|| self.local.clone())?
    }
}

impl<T: ?Sized> Clone for Distributed<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: ?Sized> fmt::Debug for Distributed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Distributed")
            .field("owner", &self.owner())
            .field("shape", &self.shape())
            .finish()
    }
}
