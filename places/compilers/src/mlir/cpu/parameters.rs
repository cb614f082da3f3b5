//! The module `io_parameters`, through which compiled code gets its weights. IREE's own is not in our build.

use std::ffi::c_void;
use std::{ptr, slice};

use eerie_sys::runtime as iree;

use super::allocator::{Allocator, Storage, is_constant};
use super::object::{HEAP, Owned, check, status, view};
use crate::blob::Blob;
use crate::parameters::{Parameter, Parameters};

struct Constant<T>(T);

// SAFETY: the descriptors below point only to other constants.
unsafe impl<T> Sync for Constant<T> {}

const fn export(name: &str, convention: &str) -> iree::iree_vm_native_export_descriptor_t {
    iree::iree_vm_native_export_descriptor_t {
        local_name: view(name),
        calling_convention: view(convention),
        attr_count: 0,
        attrs: ptr::null(),
    }
}

/// By name. It lacks `scatter`, which writes to an archive.
static EXPORTS: Constant<[iree::iree_vm_native_export_descriptor_t; 2]> = Constant([
    export("gather", "0rIrrrrrrr_v"),
    export("load", "0rIrrrIiirrr_r"),
]);

static FUNCTIONS: [iree::iree_vm_native_function_ptr_t; 2] = [
    iree::iree_vm_native_function_ptr_t {
        shim: Some(shim::<Gather>),
        target: None,
    },
    iree::iree_vm_native_function_ptr_t {
        shim: Some(shim::<Load>),
        target: None,
    },
];

static DESCRIPTOR: Constant<iree::iree_vm_native_module_descriptor_t> =
    Constant(iree::iree_vm_native_module_descriptor_t {
        name: view("io_parameters"),
        version: 0,
        attr_count: 0,
        attrs: ptr::null(),
        dependency_count: 0,
        dependencies: ptr::null(),
        import_count: 0,
        imports: ptr::null(),
        export_count: EXPORTS.0.len(),
        exports: EXPORTS.0.as_ptr(),
        function_count: FUNCTIONS.len(),
        functions: FUNCTIONS.as_ptr(),
    });

/// # Safety
/// The instance is alive, and only devices with our allocator are used with the module.
pub(super) unsafe fn module(
    instance: *mut iree::iree_vm_instance_t,
    parameters: &Parameters,
) -> Result<Owned<iree::iree_vm_module_t>, String> {
    unsafe extern "C" fn destroy(parameters: *mut c_void) {
        // SAFETY: it is the box below, and a module is destroyed once.
        drop(unsafe { Box::from_raw(parameters.cast::<Parameters>()) });
    }
    let interface = iree::iree_vm_module_t {
        self_: Box::into_raw(Box::new(parameters.clone())).cast(),
        destroy: Some(destroy),
        ..Default::default()
    };
    // SAFETY: the call follows the runtime's headers. A module that was not made is not destroyed.
    unsafe {
        Owned::new(iree::iree_vm_module_release, |out| {
            iree::iree_vm_native_module_create(&interface, &DESCRIPTOR.0, instance, HEAP, out)
        })
        .inspect_err(|_| destroy(interface.self_))
    }
}

/// The arguments of one of the module's functions. Our device is synchronous, so none waits for its fence.
trait Arguments: Copy {
    /// # Safety
    /// The arguments have the types of the function's declaration, and `results` has room for its results.
    unsafe fn call(self, parameters: &Parameters, results: *mut u8) -> Result<(), String>;
}

unsafe extern "C" fn shim<A: Arguments>(
    _stack: *mut iree::iree_vm_stack_t,
    _flags: iree::iree_vm_native_function_flags_t,
    arguments: iree::iree_byte_span_t,
    results: iree::iree_byte_span_t,
    _target: iree::iree_vm_native_function_target_t,
    parameters: *mut c_void,
    _state: *mut c_void,
) -> iree::iree_status_t {
    // SAFETY: the runtime has compared the calling convention with the caller's, and passes the module's box.
    status(unsafe {
        let arguments = arguments.data.cast::<A>().read_unaligned();
        arguments.call(&*parameters.cast(), results.data)
    })
}

type Load = iree::iree_vm_abi_rIrrrIiirrr_t;

/// Gives a list with a buffer for each span. A constant is used where it is, and a variable gets a copy.
impl Arguments for Load {
    unsafe fn call(self, parameters: &Parameters, results: *mut u8) -> Result<(), String> {
        let (device, signal, scope) = (self.r0, self.r3, self.r4);
        let kind = iree::iree_hal_buffer_params_t {
            type_: self.i6 as _,
            usage: self.i7 as _,
            ..Default::default()
        };
        // SAFETY: the caller's promise, and the calls follow the runtime's headers.
        unsafe {
            let spans = spans(parameters, [scope, self.r8, self.r9, self.r10])?;
            let allocator = Allocator(iree::iree_hal_device_allocator(device.ptr.cast()));
            let list = Owned::new(iree::iree_vm_list_release, |out| {
                iree::iree_vm_list_create(Default::default(), spans.len(), HEAP, out)
            })?;
            for span in spans {
                let storage = match is_constant(&kind) && span.offset % Blob::ALIGNMENT == 0 {
                    true => Storage::Shared(span.within(span.parameter.aligned()?)?),
                    false => Storage::Block(allocator.memory().spares.copy_of(&span.bytes()?)?),
                };
                let buffer = allocator.lend(kind, storage, span.length)?;
                let mut reference = iree::iree_hal_buffer_retain_ref(buffer.raw);
                check(iree::iree_vm_list_push_ref_move(list.raw, &mut reference))?;
            }
            reach(signal)?;
            let list = iree::iree_vm_list_move_ref(list.into_raw());
            results.cast::<iree::iree_vm_ref_t>().write_unaligned(list);
        }
        Ok(())
    }
}

type Gather = iree::iree_vm_abi_rIrrrrrrr_t;

/// Copies each span into one buffer.
impl Arguments for Gather {
    unsafe fn call(self, parameters: &Parameters, _: *mut u8) -> Result<(), String> {
        let (signal, scope, buffer) = (self.r3, self.r4, self.r5.ptr.cast());
        // SAFETY: the caller's promise. The runtime checks each range against the buffer.
        unsafe {
            for span in spans(parameters, [scope, self.r6, self.r7, self.r8])? {
                let bytes = span.bytes()?;
                let (from, to) = (bytes.as_ptr().cast(), span.buffer_offset);
                check(iree::iree_hal_buffer_map_write(
                    buffer,
                    to,
                    from,
                    span.length,
                ))?;
            }
            reach(signal)
        }
    }
}

/// # Safety
/// It refers to a fence, or to nothing.
unsafe fn reach(fence: iree::iree_vm_ref_t) -> Result<(), String> {
    match fence.ptr.is_null() {
        true => Ok(()),
        // SAFETY: the caller's promise.
        false => unsafe { check(iree::iree_hal_fence_signal(fence.ptr.cast())) },
    }
}

/// Some bytes of a parameter.
struct Span {
    name: String,
    parameter: Parameter,
    offset: usize,
    buffer_offset: usize,
    length: usize,
}

impl Span {
    fn bytes(&self) -> Result<Blob, String> {
        self.within(self.parameter.bytes()?)
    }

    fn within(&self, whole: Blob) -> Result<Blob, String> {
        whole.slice(self.offset, self.length).ok_or_else(|| {
            let (name, has, needed) = (
                &self.name,
                whole.len(),
                self.offset.saturating_add(self.length),
            );
            format!("it needs {needed} bytes of the parameter {name:?}, which has {has}")
        })
    }
}

/// Reads a scope, a table of where the names are, their text, and a table of spans.
///
/// # Safety
/// Each refers to a `!vm.buffer`, or to nothing.
unsafe fn spans(
    parameters: &Parameters,
    tables: [iree::iree_vm_ref_t; 4],
) -> Result<Vec<Span>, String> {
    // SAFETY: the caller's promise, and its arguments keep the buffers.
    let [scope, names, text, spans] = tables.map(|table| unsafe {
        let contents = table
            .ptr
            .cast::<iree::iree_vm_buffer_t>()
            .as_ref()
            .map(|own| own.data);
        let contents = contents.filter(|own| own.data_length > 0);
        contents.map_or(&[][..], |own| {
            slice::from_raw_parts(own.data, own.data_length)
        })
    });
    let scope = String::from_utf8_lossy(scope);
    let names = names.as_chunks().0.as_chunks().0.iter();
    let spans = spans.as_chunks().0.as_chunks().0.iter();
    let span = |(name, span): (&[[u8; 4]; 2], &[[u8; 8]; 3])| {
        let [start, length] = name.map(|word| u32::from_ne_bytes(word) as usize);
        let name = text.get(start..).and_then(|rest| rest.get(..length));
        let name = String::from_utf8_lossy(name.ok_or("a parameter's name is damaged")?);
        let [offset, buffer_offset, length] = span.map(|word| u64::from_ne_bytes(word) as usize);
        Ok(Span {
            parameter: parameters.find(&scope, &name)?,
            name: name.into(),
            offset,
            buffer_offset,
            length,
        })
    };
    names.zip(spans).map(span).collect()
}
