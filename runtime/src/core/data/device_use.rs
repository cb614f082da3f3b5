//! A datum as the device engine sees it.

use std::sync::Arc;

use taskweft_places::{Argument, RawBuffer};
use taskweft_scheduler::Rect;
use taskweft_scheduler::device::{Access, HostArray, Reducing};

use super::datum::{Datum, Form, flag, gone};
use crate::base::error::{Error, Result};
use crate::base::memory::{HostMemory, Pinnable};
use crate::base::pinning::WORTH_PINNING;
use crate::core::engine::{Client, Residency};

/// A kernel that knows nothing of larger replicas may count on this alignment for its buffers.
const BUFFER_ALIGN: usize = 64;

/// A datum, and how a task uses it. See the methods of the same names in [`Access`].
#[derive(Clone, Copy)]
pub(crate) struct DeviceUse<'a> {
    pub datum: &'a Datum,
    pub needs: bool,
    pub fetches: bool,
    pub writes: bool,
    pub insists: bool,
    pub reducing: Option<Reducing>,
    /// Its kernel takes it at any element of a larger replica.
    pub is_unaligned: bool,
    pub is_hidden: bool,
}

impl<'a> DeviceUse<'a> {
    /// For what no task does.
    pub fn idle(datum: &'a Datum) -> Self {
        Self {
            datum,
            needs: false,
            fetches: false,
            writes: false,
            insists: false,
            reducing: None,
            is_unaligned: false,
            is_hidden: false,
        }
    }
}

impl Datum {
    /// Gives back the replicas of a datum that nobody will name again.
    fn leave_devices(&self) {
        if self.whole().flags() & flag::ON_DEVICE != 0 {
            let access = DeviceUse::idle(self);
            match self.part {
                Some(_) => self.shared.engine.forget_view(&access),
                None => self.shared.engine.forget(&access),
            }
        }
    }

    /// The whole's host memory, from now on pinnable, unless it is borrowed or one value. Its elements
    /// are `Pod`.
    pub(crate) fn pinnable_memory(&self) -> Result<HostMemory> {
        let whole = self.whole();
        let mut cold = whole.cold.lock();
        let memory = cold.memory.as_mut().ok_or_else(gone)?;
        if matches!(memory, HostMemory::Owned(..) | HostMemory::Lazy(_))
            && whole.form() != Form::Value
        {
            *memory = HostMemory::Pinnable(Pinnable::new(memory.clone(), whole.bytes()));
        }
        Ok(memory.clone())
    }

    /// Ends the whole's contents and gives up their memory. The caller has exclusive access.
    pub(crate) fn take_memory(&self) -> Option<HostMemory> {
        self.set_flag(flag::GONE, true);
        self.leave_devices();
        self.cold.lock().memory.take()
    }
}

impl Drop for Datum {
    fn drop(&mut self) {
        self.leave_devices();
    }
}

impl Access<Client> for DeviceUse<'_> {
    #[inline]
    fn residency(&self) -> &Arc<Residency> {
        self.datum.whole().residency.get_or_init(Arc::default)
    }

    #[inline]
    fn is_resident(&self) -> bool {
        self.datum.whole().flags() & flag::ON_DEVICE != 0
    }

    fn set_resident(&self, resident: bool) {
        self.datum.whole().set_flag(flag::ON_DEVICE, resident);
    }

    fn identity(&self) -> usize {
        // Not its own address, which a datum that is being dropped need not have kept.
        self.datum
            .part
            .as_deref()
            .map_or(1, |part| std::ptr::from_ref(part).addr())
    }

    #[inline]
    fn rect(&self) -> Rect {
        self.datum.rect
    }

    fn room(&self) -> Rect {
        self.datum.room().map_or(self.datum.rect, |room| room.rect)
    }

    fn is_block(&self) -> bool {
        self.datum.room().is_some()
    }

    fn offset_align(&self) -> usize {
        if self.is_unaligned { 1 } else { BUFFER_ALIGN }
    }

    #[inline]
    fn bytes(&self) -> usize {
        self.datum.bytes()
    }

    fn align(&self) -> usize {
        self.datum.element.align()
    }

    fn host(&self) -> Result<HostArray<Client>> {
        Ok(HostArray {
            memory: match self.datum.whole().bytes() {
                WORTH_PINNING.. => self.datum.pinnable_memory()?,
                _ => self.datum.memory()?,
            },
            rect: self.datum.whole().rect,
            element_bytes: self.datum.element.size(),
        })
    }

    #[inline]
    fn argument(&self) -> Option<Argument> {
        let element = self.datum.element;
        (element.size() > 0).then(|| Argument {
            buffer: RawBuffer::NULL,
            offset: 0,
            bytes: self.bytes(),
            element: element.element(),
            rust_type: Some(element.rust_type()),
            shape: self.datum.shape.clone(),
            reads: self.needs,
            writes: self.writes,
        })
    }

    #[inline]
    fn needs(&self) -> bool {
        self.needs
    }

    #[inline]
    fn fetches(&self) -> bool {
        self.fetches
    }

    #[inline]
    fn writes(&self) -> bool {
        self.writes
    }

    #[inline]
    fn is_hidden(&self) -> bool {
        self.is_hidden
    }

    fn insists(&self) -> bool {
        self.insists
    }

    #[inline]
    fn reducing(&self) -> Option<Reducing> {
        self.reducing
    }

    #[inline]
    fn check(&self) -> Result<()> {
        // A reducer that has run is combined even if one beside it has failed since.
        let combines = matches!(self.reducing, Some(Reducing::Combines(_)));
        self.datum.check(self.needs && !combines, self.writes)
    }

    fn poison(&self, rect: Rect, error: Error) {
        self.datum.whole().add_failure(rect, error);
    }
}
