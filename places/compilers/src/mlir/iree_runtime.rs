//! Owning wrappers for the few parts of IREE's runtime that we use.
//!
//! Its `local-sync` device runs a function wholly on the calling thread.

use std::ffi::c_void;
use std::ptr::{self, null_mut};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use eerie_sys::runtime as iree;

use super::aligned::{Line, aligned_copy};

unsafe extern "C" {
    // The runtime has this function, but its bindings leave it out.
    fn iree_allocator_libc_ctl(
        this: *mut c_void,
        command: iree::iree_allocator_command_t,
        parameters: *const c_void,
        pointer: *mut *mut c_void,
    ) -> iree::iree_status_t;
}

const HEAP: iree::iree_allocator_t = iree::iree_allocator_t {
    self_: null_mut(),
    ctl: Some(iree_allocator_libc_ctl),
};

/// # Safety
/// `status` came from the runtime, and nobody else frees it.
unsafe fn check(status: iree::iree_status_t) -> Result<(), String> {
    if status.is_null() {
        return Ok(());
    }
    let mut text = [0u8; 2048];
    let mut length = 0;
    // SAFETY: the caller's promise. The runtime writes at most the given capacity.
    unsafe {
        iree::iree_status_format(status, text.len(), text.as_mut_ptr().cast(), &mut length);
        iree::iree_status_free(status);
    }
    let text = String::from_utf8_lossy(&text[..length.min(text.len())]);
    // It starts with a place in the runtime's own source, which tells the user nothing.
    let cause = text
        .split_once(": ")
        .filter(|(place, _)| place.contains(".c:"));
    let cause = cause.map_or(&*text, |(_, cause)| cause);
    Err(cause.trim_end_matches(['\0', '\n']).into())
}

fn view(text: &str) -> iree::iree_string_view_t {
    iree::iree_string_view_t {
        data: text.as_ptr().cast(),
        size: text.len(),
    }
}

/// One reference to an object of the runtime.
struct Owned<T> {
    raw: *mut T,
    release: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// # Safety
    /// `create` returns a status of the runtime, and on success has stored a reference that `release`
    /// gives up.
    unsafe fn new(
        release: unsafe extern "C" fn(*mut T),
        create: impl FnOnce(*mut *mut T) -> iree::iree_status_t,
    ) -> Result<Self, String> {
        let mut raw = null_mut();
        // SAFETY: the caller's promise.
        unsafe { check(create(&mut raw))? };
        Ok(Self { raw, release })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` took this reference.
        unsafe { (self.release)(self.raw) }
    }
}

/// What all modules share. The pool has one idle thread, which ends with the last module.
struct Shared {
    driver: Owned<iree::iree_hal_driver_t>,
    pool: Owned<iree::iree_async_proactor_pool_t>,
}

// SAFETY: drivers and pools are thread-safe.
unsafe impl Send for Shared {}
// SAFETY: as for `Send`.
unsafe impl Sync for Shared {}

struct Instance(Owned<iree::iree_vm_instance_t>);

// SAFETY: an instance is thread-safe.
unsafe impl Send for Instance {}

/// The runtime keeps the registrations of its types in globals, so there is one instance, for good.
fn instance() -> Result<*mut iree::iree_vm_instance_t, String> {
    static INSTANCE: Mutex<Option<Instance>> = Mutex::new(None);
    let mut slot = INSTANCE.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(Instance(instance)) = &*slot {
        return Ok(instance.raw);
    }
    // SAFETY: the calls follow the runtime's headers, and the lock keeps other registrations out.
    let instance = unsafe {
        let instance = Owned::new(iree::iree_vm_instance_release, |out| {
            iree::iree_vm_instance_create(iree::IREE_VM_TYPE_CAPACITY_DEFAULT as usize, HEAP, out)
        })?;
        check(iree::iree_hal_module_register_all_types(instance.raw))?;
        instance
    };
    Ok(slot.insert(Instance(instance)).0.raw)
}

impl Shared {
    fn get() -> Result<Arc<Self>, String> {
        static SHARED: Mutex<Weak<Shared>> = Mutex::new(Weak::new());
        let mut slot = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(shared) = slot.upgrade() {
            return Ok(shared);
        }
        // SAFETY: the calls follow the runtime's headers. A driver does not refer to its registry.
        let shared = Arc::new(unsafe {
            let registry = Owned::new(iree::iree_hal_driver_registry_free, |out| {
                iree::iree_hal_driver_registry_allocate(HEAP, out)
            })?;
            check(iree::iree_hal_register_all_available_drivers(registry.raw))?;
            Self {
                driver: Owned::new(iree::iree_hal_driver_release, |out| {
                    let name = view("local-sync");
                    iree::iree_hal_driver_registry_try_create(registry.raw, name, HEAP, out)
                })?,
                pool: Owned::new(iree::iree_async_proactor_pool_release, |out| {
                    let options = iree::iree_async_proactor_pool_options_default();
                    iree::iree_async_proactor_pool_create(1, ptr::null(), options, HEAP, out)
                })?,
            }
        });
        *slot = Arc::downgrade(&shared);
        Ok(shared)
    }
}

/// A bytecode module, and one of its functions.
pub(super) struct Module {
    function: iree::iree_vm_function_t,
    module: Owned<iree::iree_vm_module_t>,
    /// The module refers to these bytes, so they are dropped after it.
    _bytecode: Vec<Line>,
    shared: Arc<Shared>,
}

// SAFETY: a module is thread-safe, as all its state lives in contexts.
unsafe impl Send for Module {}
// SAFETY: as for `Send`.
unsafe impl Sync for Module {}

impl Module {
    pub fn load(bytecode: &[u8], entry: &str) -> Result<Arc<Self>, String> {
        let instance = instance()?;
        let lines = aligned_copy(bytecode);
        let span = iree::iree_const_byte_span_t {
            data: lines.as_ptr().cast(),
            data_length: bytecode.len(),
        };
        let mut function = iree::iree_vm_function_t::default();
        // SAFETY: the calls follow the runtime's headers. With no allocator for the bytes, the module
        // only borrows them.
        let module = unsafe {
            let module = Owned::new(iree::iree_vm_module_release, |out| {
                let borrowed = iree::iree_allocator_t::default();
                iree::iree_vm_bytecode_module_create(instance, 0, span, borrowed, HEAP, out)
            })?;
            check(iree::iree_vm_module_lookup_function_by_name(
                module.raw,
                iree::iree_vm_function_linkage_e_IREE_VM_FUNCTION_LINKAGE_EXPORT,
                view(entry),
                &mut function,
            ))?;
            module
        };
        Ok(Arc::new(Self {
            function,
            module,
            _bytecode: lines,
            shared: Shared::get()?,
        }))
    }
}

/// An argument of a call.
#[derive(Clone, Copy)]
pub(super) enum Value {
    /// An address and a size in bytes.
    Buffer(*mut u8, usize),
    I32(i32),
    I64(i64),
    F32(f32),
    F64(f64),
}

/// A module's state, with a device of its own.
pub(super) struct Context {
    context: Owned<iree::iree_vm_context_t>,
    device: Owned<iree::iree_hal_device_t>,
    module: Arc<Module>,
}

// SAFETY: a context may move between threads, if one uses it at a time.
unsafe impl Send for Context {}

impl Context {
    pub fn new(module: &Arc<Module>) -> Result<Self, String> {
        let instance = instance()?;
        let parameters = iree::iree_hal_device_create_params_t {
            next: ptr::null(),
            proactor_pool: module.shared.pool.raw,
        };
        // The defaults of an inline function, which the bindings lack.
        let tracking = iree::iree_async_frontier_tracker_options_t {
            axis_table_capacity: 256,
            session_epoch: 1,
            machine_index: 0,
        };
        // SAFETY: the calls follow the runtime's headers, and each object retains those that it uses.
        unsafe {
            let device = Owned::new(iree::iree_hal_device_release, |out| {
                let driver = module.shared.driver.raw;
                iree::iree_hal_driver_create_default_device(driver, &parameters, HEAP, out)
            })?;
            let tracker = Owned::new(iree::iree_async_frontier_tracker_release, |out| {
                iree::iree_async_frontier_tracker_create(tracking, HEAP, out)
            })?;
            let group = Owned::new(iree::iree_hal_device_group_release, |out| {
                iree::iree_hal_device_group_create_from_device(device.raw, tracker.raw, HEAP, out)
            })?;
            let hal = Owned::new(iree::iree_vm_module_release, |out| {
                let policy = iree::iree_hal_module_device_policy_default();
                let sink = iree::iree_hal_module_debug_sink_null();
                iree::iree_hal_module_create(instance, policy, group.raw, 0, sink, HEAP, out)
            })?;
            let context = Owned::new(iree::iree_vm_context_release, |out| {
                let mut modules = [hal.raw, module.module.raw];
                let (count, list) = (modules.len(), modules.as_mut_ptr());
                iree::iree_vm_context_create_with_modules(instance, 0, count, list, HEAP, out)
            })?;
            Ok(Self {
                context,
                device,
                module: module.clone(),
            })
        }
    }

    /// Calls the module's function, and drops what it returns.
    ///
    /// # Safety
    /// Each buffer is aligned to 64 bytes, and valid for all that the function does with it.
    pub unsafe fn invoke(&mut self, arguments: &[Value]) -> Result<(), String> {
        // SAFETY: the caller's promise, and the calls follow the runtime's headers.
        unsafe {
            let list = || {
                Owned::new(iree::iree_vm_list_release, |out| {
                    iree::iree_vm_list_create(Default::default(), arguments.len(), HEAP, out)
                })
            };
            let (inputs, outputs) = (list()?, list()?);
            for &argument in arguments {
                self.push(inputs.raw, argument)?;
            }
            let (context, function) = (self.context.raw, self.module.function);
            let no_policy = ptr::null();
            check(iree::iree_vm_invoke(
                context,
                function,
                0,
                no_policy,
                inputs.raw,
                outputs.raw,
                HEAP,
            ))
        }
    }

    /// # Safety
    /// As for `invoke`, and `list` is alive.
    unsafe fn push(&self, list: *mut iree::iree_vm_list_t, value: Value) -> Result<(), String> {
        use iree::iree_vm_value_t__bindgen_ty_1 as Number;
        let (type_, number) = match value {
            Value::Buffer(address, bytes) => {
                // SAFETY: the caller's promise. The list takes over the new reference.
                return unsafe {
                    let buffer = self.import(address, bytes)?;
                    let mut reference = iree::iree_hal_buffer_retain_ref(buffer.raw);
                    check(iree::iree_vm_list_push_ref_move(list, &mut reference))
                };
            }
            Value::I32(i32_) => (
                iree::iree_vm_value_type_e_IREE_VM_VALUE_TYPE_I32,
                Number { i32_ },
            ),
            Value::I64(i64_) => (
                iree::iree_vm_value_type_e_IREE_VM_VALUE_TYPE_I64,
                Number { i64_ },
            ),
            Value::F32(f32_) => (
                iree::iree_vm_value_type_e_IREE_VM_VALUE_TYPE_F32,
                Number { f32_ },
            ),
            Value::F64(f64_) => (
                iree::iree_vm_value_type_e_IREE_VM_VALUE_TYPE_F64,
                Number { f64_ },
            ),
        };
        let value = iree::iree_vm_value_t {
            type_,
            __bindgen_anon_1: number,
        };
        // SAFETY: the tag matches the union's field.
        unsafe { check(iree::iree_vm_list_push_value(list, &value)) }
    }

    /// Wraps memory, with no copy.
    ///
    /// # Safety
    /// As for `invoke`.
    unsafe fn import(
        &self,
        address: *mut u8,
        bytes: usize,
    ) -> Result<Owned<iree::iree_hal_buffer_t>, String> {
        let parameters = iree::iree_hal_buffer_params_t {
            usage: iree::iree_hal_buffer_usage_bits_t_IREE_HAL_BUFFER_USAGE_DEFAULT,
            access: iree::iree_hal_memory_access_bits_t_IREE_HAL_MEMORY_ACCESS_ALL as _,
            type_: iree::iree_hal_memory_type_bits_t_IREE_HAL_MEMORY_TYPE_DEVICE_LOCAL
                | iree::iree_hal_memory_type_bits_t_IREE_HAL_MEMORY_TYPE_HOST_VISIBLE,
            ..Default::default()
        };
        let mut memory = iree::iree_hal_external_buffer_t {
            type_:
                iree::iree_hal_external_buffer_type_e_IREE_HAL_EXTERNAL_BUFFER_TYPE_HOST_ALLOCATION,
            size: bytes as _,
            ..Default::default()
        };
        memory.handle.host_allocation.ptr = address.cast();
        // SAFETY: the caller's promise. With no release callback, the memory stays ours.
        unsafe {
            let allocator = iree::iree_hal_device_allocator(self.device.raw);
            Owned::new(iree::iree_hal_buffer_release, |out| {
                let keep = Default::default();
                iree::iree_hal_allocator_import_buffer(
                    allocator,
                    parameters,
                    &mut memory,
                    keep,
                    out,
                )
            })
        }
    }
}
