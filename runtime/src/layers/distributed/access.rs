//! How a distributed task uses its data, and how that becomes local accesses on the rank that runs it.

use std::fmt;

use bytemuck::Pod;

use self::sealed::{DataUse, Mode, Plan};
use super::data::{Contents, Distributed, Merge};
use super::lane::Lane;
use crate::api::access as local;
use crate::api::access::Reduction;
use crate::api::data::Data;
use crate::base::error::Result;
use crate::core::access::Access as LocalAccess;

/// Lower keys are those of the built-in reductions, which are the same in every process.
const FIRST_FREE_KEY: u64 = 16;

pub(super) mod sealed {
    use super::super::data::Name;
    use super::super::lane::Lane;
    use crate::base::error::Result;

    #[derive(Clone, Copy, Hash, PartialEq, Eq)]
    pub enum Mode {
        Read,
        Write,
        Overwrite,
        /// With all that ranks can compare about the operation.
        Reduce {
            built_in: u64,
            continues: bool,
        },
    }

    pub struct DataUse(pub Name, pub Mode);

    pub trait Plan<Local> {
        fn list_uses(&self, uses: &mut Vec<DataUse>);

        /// Keeps the directory and starts the transfers. Only the runner gets accesses.
        fn localise(self, lane: &Lane<'_>, runner: usize) -> Result<Option<Local>>;
    }
}

/// What [`Lane::task`] takes: a [`Read`], a [`Write`], a [`Reduce`], or tuples, arrays and `Vec`s of them.
pub trait Access: Plan<Self::Local> {
    /// The accesses of the task on the rank that runs it, which decide what its body receives.
    type Local: LocalAccess;
}

/// Lends `&T`. See [`Distributed::read`].
#[must_use = "an access does nothing until a task names it"]
pub struct Read<T: ?Sized>(Distributed<T>);

/// Lends `&mut T`. See [`Distributed::write`] and [`Distributed::overwrite`].
#[must_use = "an access does nothing until a task names it"]
pub struct Write<T: ?Sized>(Distributed<T>, Mode);

/// Lends an accumulator. See [`Distributed::reduce`].
#[must_use = "an access does nothing until a task names it"]
pub struct Reduce<E>(Distributed<[E]>, Reduction<E>);

impl<T: ?Sized> Distributed<T> {
    /// Reads the contents, which are sent to the task's rank unless it has this version already.
    pub fn read(&self) -> Read<T> {
        Read(self.clone())
    }

    /// Reads and changes the contents, on their owner. Other ranks drop their copies.
    pub fn write(&self) -> Write<T> {
        Write(self.clone(), Mode::Write)
    }

    /// Replaces the contents, on their owner. Failed data becomes good again.
    pub fn overwrite(&self) -> Write<T> {
        Write(self.clone(), Mode::Overwrite)
    }
}

impl<E> Distributed<[E]> {
    /// Contributes to each element, from any rank. Each rank combines its own tasks' contributions, and
    /// sends the result to the owner before the next other access.
    pub fn reduce(&self, reduction: &Reduction<E>) -> Reduce<E> {
        Reduce(self.clone(), reduction.clone())
    }
}

impl<T: Contents + ?Sized> Access for Read<T> {
    type Local = local::Read<T>;
}

impl<T: Contents + ?Sized> Plan<local::Read<T>> for Read<T> {
    fn list_uses(&self, uses: &mut Vec<DataUse>) {
        uses.push(DataUse(self.0.0.name, Mode::Read));
    }

    fn localise(self, lane: &Lane<'_>, runner: usize) -> Result<Option<local::Read<T>>> {
        Ok(self.0.0.for_reading(lane, runner)?.map(local::Read))
    }
}

impl<T: Contents + ?Sized> Access for Write<T> {
    type Local = local::Write<T>;
}

impl<T: Contents + ?Sized> Plan<local::Write<T>> for Write<T> {
    fn list_uses(&self, uses: &mut Vec<DataUse>) {
        uses.push(DataUse(self.0.0.name, self.1));
    }

    fn localise(self, lane: &Lane<'_>, _: usize) -> Result<Option<local::Write<T>>> {
        let needs = self.1 == Mode::Write;
        let access = if needs { Data::write } else { Data::overwrite };
        Ok(self.0.0.for_writing(lane, needs)?.as_ref().map(access))
    }
}

impl<E: Pod + Send + Sync> Access for Reduce<E> {
    type Local = local::Reduce<[E]>;
}

impl<E: Pod + Send + Sync> Plan<local::Reduce<[E]>> for Reduce<E> {
    fn list_uses(&self, uses: &mut Vec<DataUse>) {
        let Self(Distributed(record), Reduction { key, .. }) = self;
        let mode = Mode::Reduce {
            built_in: FIRST_FREE_KEY.min(*key),
            continues: record.continues_reduction(*key),
        };
        uses.push(DataUse(record.name, mode));
    }

    fn localise(self, lane: &Lane<'_>, runner: usize) -> Result<Option<local::Reduce<[E]>>> {
        let Self(Distributed(record), reduction) = self;
        let kept = reduction.clone();
        let merge: Merge<[E]> = Box::new(move |lane, part, total| {
            let task = lane.context().task((part.read(), total.reduce(&kept)));
            let task = task.name("combine ranks");
            lane.submit(task.prepare(|(part, total)| total.copy_from_slice(part)))
        });
        let clear = |ours: &Data<[E]>| {
            let fold = ours.reduce(&reduction).fold;
            let task = lane.context().task(ours.overwrite()).name("identity");
            lane.submit(task.prepare(move |ours| ours.copy_from_slice(&fold.fresh(ours.len()))))
        };
        let local = record.for_reducing(lane, runner, (reduction.key, merge), clear)?;
        Ok(local.map(|local| local.reduce(&reduction)))
    }
}

impl<A: Access> Access for Vec<A> {
    type Local = Vec<A::Local>;
}

impl<A: Access> Plan<Vec<A::Local>> for Vec<A> {
    fn list_uses(&self, uses: &mut Vec<DataUse>) {
        self.iter().for_each(|access| access.list_uses(uses));
    }

    fn localise(self, lane: &Lane<'_>, runner: usize) -> Result<Option<Vec<A::Local>>> {
        let mut locals = Vec::new();
        for access in self {
            locals.extend(access.localise(lane, runner)?);
        }
        Ok((lane.rank() == runner).then_some(locals))
    }
}

impl<A: Access, const N: usize> Access for [A; N] {
    type Local = [A::Local; N];
}

impl<A: Access, const N: usize> Plan<[A::Local; N]> for [A; N] {
    fn list_uses(&self, uses: &mut Vec<DataUse>) {
        self.iter().for_each(|access| access.list_uses(uses));
    }

    fn localise(self, lane: &Lane<'_>, runner: usize) -> Result<Option<[A::Local; N]>> {
        let locals = Vec::from(self).localise(lane, runner)?;
        Ok(locals.and_then(|locals| locals.try_into().ok()))
    }
}

macro_rules! tuples {
    ($(($($A:ident $index:tt),*))*) => {$(
        impl<$($A: Access),*> Access for ($($A,)*) {
            type Local = ($($A::Local,)*);
        }

        #[allow(unused_variables, clippy::let_unit_value, clippy::ptr_arg)]
        impl<$($A: Access),*> Plan<($($A::Local,)*)> for ($($A,)*) {
            fn list_uses(&self, uses: &mut Vec<DataUse>) {
                $(self.$index.list_uses(uses);)*
            }

            fn localise(self, lane: &Lane<'_>, runner: usize) -> Result<Option<($($A::Local,)*)>> {
                let locals = ($(self.$index.localise(lane, runner)?,)*);
                Ok((lane.rank() == runner).then(|| Some(($(locals.$index?,)*))).flatten())
            }
        }
    )*};
}

tuples! {
    ()
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}

macro_rules! debug {
    ($($access:ident<$T:ident $(: ?$bound:ident)?>),*) => {$(
        impl<$T $(: ?$bound)?> fmt::Debug for $access<$T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($access)).field(&self.0).finish()
            }
        }
    )*};
}

debug!(Read<T: ?Sized>, Write<T: ?Sized>, Reduce<E>);
