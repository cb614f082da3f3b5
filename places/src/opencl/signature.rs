//! A kernel's parameters, as far as the driver tells them.
//!
//! Drivers keep old arguments, may take a number for a buffer, and may abort if local memory runs out.
//! So they cannot be left to check a launch.

use std::ptr;

use super::api::*;
use super::build::Declaration;
use super::object::{Object, property, value};
use super::platform::Id;
use crate::element::Element;
use crate::error::{Fault, FaultKind, Result, invalid};
use crate::launch::Launch;
use crate::scalar::{Scalar, ScalarValue};

pub(super) struct Signature {
    /// Those that take the buffers and then the scalars.
    pub given: Vec<Parameter>,
    /// The indices of the `__local` pointers, which may stand anywhere between them.
    pub local: Vec<u32>,
    /// The bytes of local memory that the kernel's own variables leave for those.
    local_room: u64,
}

pub(super) struct Parameter {
    pub index: u32,
    takes: Takes,
}

enum Takes {
    Unknown,
    Buffer,
    /// Drivers tell only the name of a struct or a `typedef`.
    Scalar(Option<BuiltIn>),
}

/// A number or a vector of OpenCL C.
struct BuiltIn {
    name: String,
    size: usize,
    /// Unknown for a vector or a `half`, for which Rust has no type of its own.
    is_float: Option<bool>,
}

impl Signature {
    /// That of a kernel whose arguments have never been set.
    pub fn of(
        api: &Api,
        kernel: &Object,
        device: Id,
        declaration: impl Fn(u32) -> Option<Declaration>,
    ) -> Result<Self> {
        let (kernel, no_size) = (kernel.raw(), ptr::null_mut());
        // SAFETY: the kernel and the device are live, and these are the properties' types.
        let (count, all, own): (u32, u64, u64) = unsafe {
            (
                property(api.clGetKernelInfo, kernel, CL_KERNEL_NUM_ARGS)?,
                property(api.clGetDeviceInfo, device.0, CL_DEVICE_LOCAL_MEM_SIZE)?,
                value(|size, place| {
                    let name = CL_KERNEL_LOCAL_MEM_SIZE;
                    (api.clGetKernelWorkGroupInfo)(kernel, device.0, name, size, place, no_size)
                })?,
            )
        };
        if own > all {
            let message = format!("it needs {own} bytes of local memory, and the device has {all}");
            return Err(Fault::new(FaultKind::Compile, message));
        }
        let mut signature = Self {
            given: Vec::new(),
            local: Vec::new(),
            local_room: all - own,
        };
        for index in 0..count {
            let takes = match declaration(index).map(|found| (found.address_space, found.type_name))
            {
                Some((CL_KERNEL_ARG_ADDRESS_LOCAL, _)) => {
                    signature.local.push(index);
                    continue;
                }
                Some((CL_KERNEL_ARG_ADDRESS_GLOBAL | CL_KERNEL_ARG_ADDRESS_CONSTANT, _)) => {
                    Takes::Buffer
                }
                Some((CL_KERNEL_ARG_ADDRESS_PRIVATE, name)) => Takes::Scalar(BuiltIn::named(name)),
                _ => Takes::Unknown,
            };
            signature.given.push(Parameter { index, takes });
        }
        Ok(signature)
    }

    #[inline]
    pub fn check(&self, launch: &Launch<'_>) -> Result<()> {
        let values = Scalar::values(launch.scalars);
        let (buffers, scalars) = (launch.buffers.len(), values.clone().count());
        let count = self.given.len();
        if buffers + scalars != count {
            let beside = if self.local.is_empty() {
                ""
            } else {
                " beside those in local memory"
            };
            return Err(invalid(format!(
                "it has {count} parameters{beside}, but was given {buffers} buffers and {scalars} scalars"
            )));
        }
        let arguments = (0..buffers).map(|_| None).chain(values.map(Some));
        for (Parameter { index, takes }, scalar) in self.given.iter().zip(arguments) {
            let (wanted, given) = match (takes, scalar) {
                (Takes::Buffer, Some(_)) => ("a pointer", "a scalar"),
                (Takes::Scalar(_), None) => ("a scalar", "a buffer"),
                (Takes::Scalar(Some(wanted)), Some(given)) if !wanted.accepts(given) => {
                    return Err(wanted.refuse(*index, given));
                }
                _ => continue,
            };
            return Err(invalid(format!(
                "parameter {index} is {wanted}, but was given {given}"
            )));
        }
        self.check_local_memory(launch.dimensions.shared_bytes)
    }

    fn check_local_memory(&self, bytes: usize) -> Result<()> {
        let (count, room) = (self.local.len() as u64, self.local_room);
        match self.local.first() {
            Some(index) if bytes == 0 => Err(invalid(format!(
                "parameter {index} points to local memory, which needs a size from `shared_memory`"
            ))),
            Some(_) if bytes as u64 > room / count => Err(invalid(format!(
                "{bytes} bytes for each of {count} parameter(s) exceed the {room} bytes of local memory that are left"
            ))),
            _ => Ok(()),
        }
    }
}

impl BuiltIn {
    fn named(name: String) -> Option<Self> {
        let number = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let (size, is_float) = match number {
            "char" | "uchar" => (1, Some(false)),
            "short" | "ushort" => (2, Some(false)),
            "int" | "uint" => (4, Some(false)),
            "long" | "ulong" => (8, Some(false)),
            "half" => (2, None),
            "float" => (4, Some(true)),
            "double" => (8, Some(true)),
            _ => return None,
        };
        let lanes = match &name[number.len()..] {
            "" => 1,
            "2" => 2,
            "3" | "4" => 4,
            "8" => 8,
            "16" => 16,
            _ => return None,
        };
        Some(Self {
            size: size * lanes,
            is_float: is_float.filter(|_| lanes == 1),
            name,
        })
    }

    /// An integer's sign is free, as it is in a C call.
    #[inline]
    fn accepts(&self, given: ScalarValue<'_>) -> bool {
        given.rust_type.size == self.size
            && self.is_float.is_none_or(|is_float| match given.element() {
                Element::F32 | Element::F64 => is_float,
                Element::Other(_) => true,
                _ => !is_float,
            })
    }

    #[cold]
    fn refuse(&self, index: u32, given: ScalarValue<'_>) -> Fault {
        let Self { name, size, .. } = self;
        let (given, given_size) = ((given.rust_type.name)(), given.rust_type.size);
        invalid(format!(
            "parameter {index} is {name} ({size} bytes), but was given {given} ({given_size} bytes)"
        ))
    }
}
