//! The values of a plan, and the device memory that they name.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use crate::blob::Blob;

/// Bytes on a device that belong to a plan: weights, a global, or a temporary. Whoever launches a stage
/// finds room for them, and keeps their contents for as long as this lives.
pub struct Memory {
    /// That launcher's own record of it. It drops before the contents that it may refer to.
    pub record: OnceLock<Box<dyn Any + Send + Sync>>,
    bytes: usize,
    contents: Option<Blob>,
    is_written: AtomicBool,
    is_shared: AtomicBool,
}

impl Memory {
    pub(super) fn new(bytes: usize) -> Arc<Self> {
        Self::with(bytes, None)
    }

    pub(super) fn holding(contents: Blob) -> Arc<Self> {
        Self::with(contents.len(), Some(contents))
    }

    fn with(bytes: usize, contents: Option<Blob>) -> Arc<Self> {
        Arc::new(Self {
            record: OnceLock::new(),
            bytes,
            is_written: contents.is_some().into(),
            is_shared: contents.is_some().into(),
            contents,
        })
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// What it holds from the start, and for good. No stage writes such memory.
    pub fn contents(&self) -> Option<&[u8]> {
        self.contents.as_deref()
    }

    /// Whether it has contents from before the stage that is being made. Until it is shared, only one run
    /// knows it, so this and the other flag need no order.
    pub(super) fn is_written(&self) -> bool {
        self.is_written.load(Ordering::Relaxed)
    }

    pub(super) fn note_written(&self) {
        self.is_written.store(true, Ordering::Relaxed);
    }

    /// From now on any number of calls may read it, and none may write it.
    pub(super) fn share(&self) {
        self.is_shared.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_shared(&self) -> bool {
        self.is_shared.load(Ordering::Relaxed)
    }
}

#[derive(Clone)]
pub(super) enum Buffer {
    /// One of the call's, by its position.
    Call {
        position: usize,
        is_writable: bool,
    },
    Own(Arc<Memory>),
}

impl Buffer {
    pub fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Call { position: a, .. }, Self::Call { position: b, .. }) => a == b,
            (Self::Own(a), Self::Own(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

/// Bytes that lie inside their buffer.
#[derive(Clone)]
pub(crate) struct Range {
    pub(super) buffer: Buffer,
    pub(super) offset: usize,
    pub(super) bytes: usize,
}

impl Range {
    /// All of one of the call's buffers.
    pub fn of_call(position: usize, bytes: usize, is_writable: bool) -> Self {
        let buffer = Buffer::Call {
            position,
            is_writable,
        };
        Self {
            buffer,
            offset: 0,
            bytes,
        }
    }

    /// New memory for one call.
    pub fn temporary(bytes: usize) -> Self {
        Memory::new(bytes).into()
    }

    /// Whether it is memory of the plan's that no other run can see.
    pub(super) fn is_private(&self) -> bool {
        matches!(&self.buffer, Buffer::Own(memory) if !memory.is_shared())
    }

    pub(super) fn part(&self, offset: usize, bytes: usize) -> Result<Self, String> {
        match offset.checked_add(bytes) {
            Some(end) if end <= self.bytes => Ok(Self {
                buffer: self.buffer.clone(),
                offset: self.offset + offset,
                bytes,
            }),
            _ => Err(format!(
                "it would use {bytes} bytes at offset {offset} of a buffer of {}",
                self.bytes
            )),
        }
    }
}

impl From<Arc<Memory>> for Range {
    fn from(memory: Arc<Memory>) -> Self {
        Self {
            bytes: memory.bytes,
            buffer: Buffer::Own(memory),
            offset: 0,
        }
    }
}

/// What a register or a global holds.
#[derive(Clone, Default)]
pub(crate) enum Value {
    /// Something that a plan has no use for, such as a device.
    #[default]
    Nothing,
    Number(u64),
    Range(Range),
}

impl Value {
    pub(super) fn memory(&self) -> Option<&Arc<Memory>> {
        match self {
            Self::Range(Range {
                buffer: Buffer::Own(memory),
                ..
            }) => Some(memory),
            _ => None,
        }
    }
}
