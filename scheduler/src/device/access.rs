//! One task's use of one datum, as the engine sees it.

use std::sync::Arc;

use taskweft_places::Argument;

use super::client::{Client, HostArray};
use super::residency::Residency;
use crate::rect::Rect;

/// An access's part in a reduction, with the reduction's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reducing {
    /// The kernel fills an accumulator in the datum's place. It only follows, and fails with, the last
    /// writer that is no combine of this reduction.
    Follows(u64),
    /// The kernel combines an accumulator into the datum.
    Combines(u64),
}

/// A datum, which is a whole or a view of one, and how a task uses it. Every method may be called under
/// the engine's locks (E1).
pub trait Access<C: Client> {
    /// That of the whole, made now if need be.
    fn residency(&self) -> &Arc<Residency<C>>;
    /// Whether the engine knows anything about the whole, as [`Access::set_resident`] last said.
    fn is_resident(&self) -> bool;
    /// While this is set, a host task must ask the engine before it uses any of the whole.
    fn set_resident(&self, resident: bool);

    /// Differs between all data that are alive, and is not zero.
    fn identity(&self) -> usize;
    /// Where it lies in the whole.
    fn rect(&self) -> Rect;
    /// What a new replica for it should cover, which is at least that.
    fn room(&self) -> Rect;
    /// Whether it is a block of a loop, which is worth keeping in a larger replica on any driver.
    fn is_block(&self) -> bool;
    /// It may lie in a larger replica only at a multiple of so many bytes.
    fn offset_align(&self) -> usize;
    /// Its size when packed.
    fn bytes(&self) -> usize;
    /// That of its elements.
    fn align(&self) -> usize;
    /// The whole's memory on the host.
    fn host(&self) -> Result<HostArray<C>, C::Error>;
    /// What a kernel gets for it, but for the buffer. Tokens give nothing.
    fn argument(&self) -> Option<Argument>;

    /// The task relies on the contents, and fails if they have.
    fn needs(&self) -> bool;
    /// The contents must be brought along, even if the task does not rely on them.
    fn fetches(&self) -> bool;
    /// The task may change the contents.
    fn writes(&self) -> bool;
    /// The task goes on even if the contents cannot be brought to the host.
    fn insists(&self) -> bool;
    /// It belongs to the kernel and not to the task, so it does not add to the size of a launch.
    fn is_hidden(&self) -> bool {
        false
    }
    /// Its part in a reduction, if it has one.
    fn reducing(&self) -> Option<Reducing>;

    /// Whether the task may use the datum in this way.
    fn check(&self) -> Result<(), C::Error>;
    /// Marks a rectangle of the whole as failed.
    fn poison(&self, rect: Rect, error: C::Error);
}
