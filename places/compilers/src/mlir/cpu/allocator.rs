//! Makes the runtime's buffers, of a module's spare blocks or of memory that stays its owner's.

use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use eerie_sys::runtime as iree;
use taskweft_places::locking::lock;

use super::memory::{Block, NOWHERE, Spares};
use super::object::{HEAP, Owned, Subclass, status, view};
use crate::blob::Blob;

pub(super) type Buffer = Owned<iree::iree_hal_buffer_t>;
type Reusing = Subclass<iree::iree_hal_allocator_vtable_t, Arc<Memory>>;

/// What the buffers of one module share.
#[derive(Default)]
pub(super) struct Memory {
    pub spares: Spares,
    leased: Mutex<Vec<Leased>>,
}

impl Memory {
    /// The buffers that the module has now, other than a call's arguments and its own constants.
    pub fn leased(&self) -> Vec<Leased> {
        lock(&self.leased).clone()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Leased {
    /// The address, if other modules may use the same memory.
    pub shared: Option<usize>,
    pub bytes: usize,
    pub is_constant: bool,
}

/// What a buffer that the module has asked for keeps.
struct Lease {
    memory: Arc<Memory>,
    storage: Storage,
    entry: Leased,
}

impl Lease {
    unsafe extern "C" fn end(lease: *mut c_void, _: *mut iree::iree_hal_buffer_t) {
        // SAFETY: `lend` made the box, and a buffer is released once.
        let lease = *unsafe { Box::from_raw(lease.cast::<Self>()) };
        let mut leased = lock(&lease.memory.leased);
        if let Some(index) = leased.iter().rposition(|own| *own == lease.entry) {
            leased.swap_remove(index);
        }
        if let Storage::Block(block) = lease.storage {
            lease.memory.spares.give_back(block);
        }
    }
}

/// Whether nothing writes to such a buffer once it has its contents.
pub(super) fn is_constant(parameters: &iree::iree_hal_buffer_params_t) -> bool {
    parameters.usage & iree::iree_hal_buffer_usage_bits_t_IREE_HAL_BUFFER_USAGE_SHARING_IMMUTABLE
        != 0
}

/// Where a buffer's contents are.
pub(super) enum Storage {
    Block(Block),
    /// Only ever read.
    Shared(Blob),
}

/// A view of an allocator that [`create`](Self::create) has made.
#[derive(Clone, Copy)]
pub(super) struct Allocator(pub *mut iree::iree_hal_allocator_t);

impl Allocator {
    pub fn create(memory: Arc<Memory>) -> Result<Owned<iree::iree_hal_allocator_t>, String> {
        // SAFETY: the call follows the runtime's headers, and a heap allocator never looks at its table.
        unsafe {
            let heap = Owned::new(iree::iree_hal_allocator_release, |out| {
                iree::iree_hal_allocator_create_heap(view("local"), HEAP, HEAP, out)
            })?;
            Reusing::install(heap.raw, memory, |table| {
                table.allocate_buffer = Some(allocate)
            });
            Ok(heap)
        }
    }

    /// # Safety
    /// The allocator outlives `'a`.
    pub unsafe fn memory<'a>(self) -> &'a Arc<Memory> {
        // SAFETY: the caller's promise, and `create` installed the subclass.
        &unsafe { Reusing::of(self.0) }.state
    }

    /// A buffer that counts as the module's.
    ///
    /// # Safety
    /// The allocator is alive. The storage is aligned and has so many bytes, and is shared only for a constant.
    pub unsafe fn lend(
        self,
        mut parameters: iree::iree_hal_buffer_params_t,
        storage: Storage,
        bytes: usize,
    ) -> Result<Buffer, String> {
        let address = match &storage {
            Storage::Block(block) => block.address(),
            Storage::Shared(bytes) => {
                parameters.access =
                    iree::iree_hal_memory_access_bits_t_IREE_HAL_MEMORY_ACCESS_READ as _;
                bytes.as_ptr().cast_mut()
            }
        };
        let entry = Leased {
            shared: matches!(storage, Storage::Shared(_)).then_some(address.addr()),
            bytes,
            is_constant: is_constant(&parameters),
        };
        // SAFETY: the caller's promise.
        let memory = unsafe { self.memory() }.clone();
        lock(&memory.leased).push(entry);
        let lease = Box::new(Lease {
            memory,
            storage,
            entry,
        });
        let release = iree::iree_hal_buffer_release_callback_t {
            fn_: Some(Lease::end),
            user_data: Box::into_raw(lease).cast(),
        };
        // SAFETY: the caller's promise. An import that fails does not call back.
        unsafe {
            (self.import(parameters, address, bytes, release))
                .inspect_err(|_| Lease::end(release.user_data, std::ptr::null_mut()))
        }
    }

    /// Wraps an argument's memory, which stays the caller's. With no address, the runtime refuses every
    /// access but that of a dispatch.
    ///
    /// # Safety
    /// The allocator is alive. The memory is aligned, and valid for all that the module does with it.
    pub unsafe fn borrow(self, address: Option<*mut u8>, bytes: usize) -> Result<Buffer, String> {
        let access = match address {
            Some(_) => iree::iree_hal_memory_access_bits_t_IREE_HAL_MEMORY_ACCESS_ALL,
            // This allows neither reads nor writes. No bits at all would stand for both.
            None => iree::iree_hal_memory_access_bits_t_IREE_HAL_MEMORY_ACCESS_UNALIGNED,
        };
        let parameters = iree::iree_hal_buffer_params_t {
            usage: iree::iree_hal_buffer_usage_bits_t_IREE_HAL_BUFFER_USAGE_DEFAULT,
            access: access as _,
            type_: iree::iree_hal_memory_type_bits_t_IREE_HAL_MEMORY_TYPE_DEVICE_LOCAL
                | iree::iree_hal_memory_type_bits_t_IREE_HAL_MEMORY_TYPE_HOST_VISIBLE,
            ..Default::default()
        };
        // SAFETY: the caller's promise.
        unsafe {
            self.import(
                parameters,
                address.unwrap_or(NOWHERE),
                bytes,
                Default::default(),
            )
        }
    }

    /// # Safety
    /// The allocator is alive, and the memory lasts until the runtime calls `release`.
    unsafe fn import(
        self,
        parameters: iree::iree_hal_buffer_params_t,
        address: *mut u8,
        bytes: usize,
        release: iree::iree_hal_buffer_release_callback_t,
    ) -> Result<Buffer, String> {
        let mut memory = iree::iree_hal_external_buffer_t {
            type_:
                iree::iree_hal_external_buffer_type_e_IREE_HAL_EXTERNAL_BUFFER_TYPE_HOST_ALLOCATION,
            size: bytes,
            ..Default::default()
        };
        memory.handle.host_allocation.ptr = address.cast();
        // SAFETY: the caller's promise.
        unsafe {
            Owned::new(iree::iree_hal_buffer_release, |out| {
                iree::iree_hal_allocator_import_buffer(
                    self.0,
                    parameters,
                    &mut memory,
                    release,
                    out,
                )
            })
        }
    }
}

unsafe extern "C" fn allocate(
    allocator: *mut iree::iree_hal_allocator_t,
    parameters: *const iree::iree_hal_buffer_params_t,
    bytes: usize,
    out: *mut *mut iree::iree_hal_buffer_t,
) -> iree::iree_status_t {
    let allocator = Allocator(allocator);
    // SAFETY: the runtime passes a live allocator, its parameters and room for the reference.
    let allocate = || unsafe {
        let block = allocator.memory().spares.take(bytes)?;
        *out = (allocator.lend(*parameters, Storage::Block(block), bytes)?).into_raw();
        Ok(())
    };
    status(allocate())
}
