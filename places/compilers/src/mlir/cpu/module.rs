//! A compiled module in IREE's runtime, whose `local-sync` device runs a function on the calling thread.

use std::ptr;
use std::sync::{Arc, Mutex, Weak};

use eerie_sys::runtime as iree;
use taskweft_places::locking::lock;

use super::allocator::{Allocator, Leased, Memory};
use super::dispatch::{loaders, on_behalf_of};
use super::memory::Spares;
use super::object::{HEAP, Owned, check, view};
use super::parameters;
use crate::artifact::{Artifact, Key};
use crate::blob::Blob;
use crate::caller::{Caller, Resident};
use crate::parameters::Parameters;

// The runtime has these, but its bindings leave them out.
unsafe extern "C" {
    fn iree_hal_sync_device_params_initialize(out: *mut DeviceSettings);
    fn iree_hal_sync_device_create(
        name: iree::iree_string_view_t,
        settings: *const DeviceSettings,
        parameters: *const iree::iree_hal_device_create_params_t,
        loader_count: usize,
        loaders: *mut *mut iree::iree_hal_executable_loader_t,
        buffers: *mut iree::iree_hal_allocator_t,
        allocator: iree::iree_allocator_t,
        out: *mut *mut iree::iree_hal_device_t,
    ) -> iree::iree_status_t;
}

/// `iree_hal_sync_device_params_t`.
#[repr(C)]
struct DeviceSettings(usize);

struct Instance(Owned<iree::iree_vm_instance_t>);

// SAFETY: an instance is thread-safe.
unsafe impl Send for Instance {}

/// The runtime keeps the registrations of its types in globals, so there is one instance, for good.
fn instance() -> Result<*mut iree::iree_vm_instance_t, String> {
    static INSTANCE: Mutex<Option<Instance>> = Mutex::new(None);
    let mut slot = lock(&INSTANCE);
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

/// What every device asks for. It has one idle thread, which ends with the last module.
struct Proactors(Owned<iree::iree_async_proactor_pool_t>);

// SAFETY: a pool is thread-safe.
unsafe impl Send for Proactors {}
// SAFETY: as for `Send`.
unsafe impl Sync for Proactors {}

impl Proactors {
    fn get() -> Result<Arc<Self>, String> {
        static SHARED: Mutex<Weak<Proactors>> = Mutex::new(Weak::new());
        let mut slot = lock(&SHARED);
        if let Some(shared) = slot.upgrade() {
            return Ok(shared);
        }
        // SAFETY: the calls follow the runtime's headers.
        let shared = Arc::new(Self(unsafe {
            Owned::new(iree::iree_async_proactor_pool_release, |out| {
                let options = iree::iree_async_proactor_pool_options_default();
                iree::iree_async_proactor_pool_create(1, ptr::null(), options, HEAP, out)
            })?
        }));
        *slot = Arc::downgrade(&shared);
        Ok(shared)
    }

    /// The module `hal`, on a device of its own.
    ///
    /// # Safety
    /// The allocator is alive.
    unsafe fn hal(&self, allocator: Allocator) -> Result<Owned<iree::iree_vm_module_t>, String> {
        let instance = instance()?;
        let parameters = iree::iree_hal_device_create_params_t {
            next: ptr::null(),
            proactor_pool: self.0.raw,
        };
        // The defaults of an inline function, which the bindings lack.
        let tracking = iree::iree_async_frontier_tracker_options_t {
            axis_table_capacity: 256,
            session_epoch: 1,
            machine_index: 0,
        };
        // SAFETY: the calls follow the runtime's headers, and each object retains those that it uses.
        unsafe {
            let loaders = loaders(instance)?;
            let device = Owned::new(iree::iree_hal_device_release, |out| {
                let mut settings = DeviceSettings(0);
                iree_hal_sync_device_params_initialize(&mut settings);
                iree_hal_sync_device_create(
                    view("local-sync"),
                    &settings,
                    &parameters,
                    loaders.len(),
                    loaders.each_ref().map(|own| own.raw).as_mut_ptr(),
                    allocator.0,
                    HEAP,
                    out,
                )
            })?;
            let tracker = Owned::new(iree::iree_async_frontier_tracker_release, |out| {
                iree::iree_async_frontier_tracker_create(tracking, HEAP, out)
            })?;
            let group = Owned::new(iree::iree_hal_device_group_release, |out| {
                iree::iree_hal_device_group_create_from_device(device.raw, tracker.raw, HEAP, out)
            })?;
            Owned::new(iree::iree_vm_module_release, |out| {
                let policy = iree::iree_hal_module_device_policy_default();
                let sink = iree::iree_hal_module_debug_sink_null();
                iree::iree_hal_module_create(instance, policy, group.raw, 0, sink, HEAP, out)
            })
        }
    }
}

/// An argument of a call.
#[derive(Clone, Copy)]
pub(super) enum Value {
    /// An address, unless the call runs no dispatch and must do without the contents, and a size in bytes.
    Buffer(Option<*mut u8>, usize),
    I32(i32),
    I64(i64),
    F32(f32),
    F64(f64),
}

/// One of a module's functions.
#[derive(Clone, Copy)]
pub(super) struct Entry(iree::iree_vm_function_t);

// SAFETY: it only names the function.
unsafe impl Send for Entry {}
// SAFETY: as for `Send`.
unsafe impl Sync for Entry {}

/// The values of a module's globals. It serves one call at a time, and none after a failure.
type Context = Owned<iree::iree_vm_context_t>;

/// A bytecode module that has been initialised. Its fields are dropped before those that they use.
struct Module {
    /// What the initialisers left, unless that has buffers which a call may change. A fork of it shares all
    /// its buffers.
    prototype: Option<Context>,
    /// The last is the compiled one, which imports the others.
    modules: [Owned<iree::iree_vm_module_t>; 3],
    allocator: Owned<iree::iree_hal_allocator_t>,
    memory: Arc<Memory>,
    /// The buffers that the initialisers left.
    leased: Vec<Leased>,
    bytecode: Blob,
    _proactors: Arc<Proactors>,
}

// SAFETY: all of these are thread-safe but the prototype, which may move between threads and is only read.
unsafe impl Send for Module {}
// SAFETY: as for `Send`.
unsafe impl Sync for Module {}

impl Module {
    /// Runs the initialisers, on this thread. Also gives their context, if that is no prototype.
    fn load(bytecode: &Blob, parameters: &Parameters) -> Result<(Self, Option<Context>), String> {
        let (instance, proactors) = (instance()?, Proactors::get()?);
        let bytecode = bytecode.aligned().map_err(|error| error.to_string())?;
        let span = iree::iree_const_byte_span_t {
            data: bytecode.as_ptr(),
            data_length: bytecode.len(),
        };
        let memory = Arc::<Memory>::default();
        let allocator = Allocator::create(memory.clone())?;
        // SAFETY: the calls follow the runtime's headers. With no allocator for the bytes, the module
        // only borrows them.
        let modules = unsafe {
            [
                proactors.hal(Allocator(allocator.raw))?,
                parameters::module(instance, parameters)?,
                Owned::new(iree::iree_vm_module_release, |out| {
                    let borrowed = iree::iree_allocator_t::default();
                    iree::iree_vm_bytecode_module_create(instance, 0, span, borrowed, HEAP, out)
                })?,
            ]
        };
        let mut module = Self {
            prototype: None,
            modules,
            allocator,
            memory,
            leased: Vec::new(),
            bytecode,
            _proactors: proactors,
        };
        let mut first = Some(module.new_context()?);
        module.leased = module.memory.leased();
        module.prototype = first.take_if(|_| module.leased.iter().all(|own| own.is_constant));
        Ok((module, first))
    }

    fn new_context(&self) -> Result<Context, String> {
        let release = iree::iree_vm_context_release;
        if let Some(prototype) = &self.prototype {
            // SAFETY: the call follows the runtime's headers.
            return unsafe {
                Owned::new(release, |out| {
                    iree::iree_vm_context_fork(prototype.raw, HEAP, out)
                })
            };
        }
        let (instance, mut modules) = (instance()?, self.modules.each_ref().map(|own| own.raw));
        let (count, modules) = (modules.len(), modules.as_mut_ptr());
        // SAFETY: as above.
        let context = unsafe {
            Owned::new(release, |out| {
                iree::iree_vm_context_create_with_modules(instance, 0, count, modules, HEAP, out)
            })
        };
        // What the initialisers needed says nothing of what a call does.
        self.memory.spares.clear();
        context
    }
}

/// Where a module that has a prototype is kept, so that all the functions and places which use it share its
/// buffers. It is locked during the load.
fn shared_slot(key: Key, parameters: &Parameters) -> Arc<Mutex<Weak<Module>>> {
    type Slots = Vec<(Identity, Arc<Mutex<Weak<Module>>>)>;
    type Identity = (Key, Vec<(Option<String>, usize)>);
    static SLOTS: Mutex<Slots> = Mutex::new(Vec::new());
    let identity = (key, parameters.identity());
    let mut slots = lock(&SLOTS);
    slots.retain(|(_, own)| Arc::strong_count(own) > 1 || lock(own).strong_count() > 0);
    let known = slots.iter().find(|(own, _)| *own == identity);
    known.map(|(_, slot)| slot.clone()).unwrap_or_else(|| {
        let slot = Arc::<Mutex<_>>::default();
        slots.push((identity, slot.clone()));
        slot
    })
}

/// One user's calls of a module.
pub(super) struct Session {
    /// As many as calls have overlapped.
    idle: Mutex<Vec<Context>>,
    /// Calls take turns in one context if they change its globals, or would each have to initialise their own.
    turn: Option<Mutex<()>>,
    module: Arc<Module>,
}

// SAFETY: a context may move between threads, and each is used by the one thread that has taken it.
unsafe impl Send for Session {}
// SAFETY: as for `Send`.
unsafe impl Sync for Session {}

impl Session {
    /// With `has_state`, its calls may change globals.
    pub fn open(
        artifact: &Artifact,
        parameters: &Parameters,
        has_state: bool,
    ) -> Result<Self, String> {
        let slot = shared_slot(artifact.key, parameters);
        let mut slot = lock(&slot);
        // A source that cannot be cached has a key that does not cover all its inputs.
        let (module, first) = match slot.upgrade().filter(|own| own.bytecode == artifact.bytes) {
            Some(module) => (module, None),
            None => Module::load(&artifact.bytes, parameters)
                .map(|(own, first)| (Arc::new(own), first))?,
        };
        if module.prototype.is_some() {
            *slot = Arc::downgrade(&module);
        }
        Ok(Self {
            idle: Mutex::new(Vec::from_iter(first)),
            turn: (has_state || module.prototype.is_none()).then(Mutex::default),
            module,
        })
    }

    /// The module's parameters, and what its initialisers have made.
    pub fn resident(&self) -> Vec<Resident> {
        let leased = self.module.leased.iter();
        let own = Resident {
            identity: Arc::as_ptr(&self.module).addr(),
            bytes: leased
                .clone()
                .filter(|own| own.shared.is_none())
                .map(|own| own.bytes)
                .sum(),
        };
        let shared = leased.filter_map(|own| {
            Some(Resident {
                identity: own.shared?,
                bytes: own.bytes,
            })
        });
        shared.chain([own]).filter(|own| own.bytes > 0).collect()
    }

    /// Whether a call may have to wait for another.
    pub fn takes_turns(&self) -> bool {
        self.turn.is_some()
    }

    pub fn spares(&self) -> &Spares {
        &self.module.memory.spares
    }

    pub fn entry(&self, name: &str) -> Result<Entry, String> {
        let mut function = iree::iree_vm_function_t::default();
        // SAFETY: the call follows the runtime's headers.
        unsafe {
            check(iree::iree_vm_module_lookup_function_by_name(
                self.module.modules[2].raw,
                iree::iree_vm_function_linkage_e_IREE_VM_FUNCTION_LINKAGE_EXPORT,
                view(name),
                &mut function,
            ))?;
        }
        Ok(Entry(function))
    }

    /// Calls a function, and fills `results` with the first that it returns, which are integers. If that or
    /// then `verdict` fails, the globals are reset.
    ///
    /// # Safety
    /// The entry is this module's. Each buffer is aligned to 64 bytes, and valid for all that the function
    /// does with it.
    pub unsafe fn invoke(
        &self,
        entry: Entry,
        arguments: &[Value],
        results: &mut [i64],
        caller: &dyn Caller,
        verdict: impl FnOnce() -> Result<(), String>,
    ) -> Result<(), String> {
        let _turn = self.turn.as_ref().map(lock);
        let reused = lock(&self.idle).pop();
        let context = reused.map_or_else(|| self.module.new_context(), Ok)?;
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
            let (inputs, outputs, no_policy) = (inputs.raw, outputs.raw, ptr::null());
            check(on_behalf_of(caller, || {
                iree::iree_vm_invoke(context.raw, entry.0, 0, no_policy, inputs, outputs, HEAP)
            }))?;
            for (index, result) in results.iter_mut().enumerate() {
                let wide = iree::iree_vm_value_type_e_IREE_VM_VALUE_TYPE_I64;
                let mut value = iree::iree_vm_value_t::default();
                check(iree::iree_vm_list_get_value_as(
                    outputs, index, wide, &mut value,
                ))?;
                *result = value.__bindgen_anon_1.i64_;
            }
        }
        verdict()?;
        lock(&self.idle).push(context);
        Ok(())
    }

    /// # Safety
    /// As for `invoke`, and `list` is alive.
    unsafe fn push(&self, list: *mut iree::iree_vm_list_t, value: Value) -> Result<(), String> {
        use iree::iree_vm_value_t__bindgen_ty_1 as Number;
        let (type_, number) = match value {
            Value::Buffer(address, bytes) => {
                // SAFETY: the caller's promise. The list takes over the new reference.
                return unsafe {
                    let buffer = Allocator(self.module.allocator.raw).borrow(address, bytes)?;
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
}
