//! Builds programs, from source or from the image of an earlier build.
//!
//! An image is the options, the kernels' parameters, the source and the driver's binary, with a NUL
//! between each two. It has the parameters because a driver need only tell those of a source.

use std::ffi::CString;
use std::ptr;

use super::api::*;
use super::object::{Object, property, text};
use super::platform::{Context, Id};
use super::status::check;
use crate::error::{Fault, FaultKind, Result, invalid};
use crate::exit;

/// A program, built for one device.
pub(super) struct Built {
    object: Object,
    pub source: CString,
    pub options: CString,
    /// If it came from an image, a line for each parameter: its kernel, index, space and type.
    parameters: Option<String>,
}

/// What a driver tells of a kernel's parameter.
pub(super) struct Declaration {
    pub address_space: u32,
    pub type_name: String,
}

impl Built {
    pub fn from_source(
        context: &Context,
        device: Id,
        source: &[u8],
        options: &[String],
    ) -> Result<Self> {
        let api = context.api;
        let source = c_string("source", source)?;
        // This option makes the driver tell each parameter's address space and type.
        let options = format!("-cl-kernel-arg-info {}", options.join(" "));
        let options = c_string("options", options.trim_end().as_bytes())?;
        let call = "clCreateProgramWithSource";
        // SAFETY: with no lengths given, the one string ends in NUL.
        let object = unsafe {
            Object::create(call, api.clReleaseProgram, |status| {
                let (context, lengths) = (context.raw(), ptr::null());
                (api.clCreateProgramWithSource)(context, 1, &source.as_ptr(), lengths, status)
            })
        }?;
        let built = Self {
            object,
            source,
            options,
            parameters: None,
        };
        built.build(api, device)
    }

    pub fn from_image(context: &Context, device: Id, image: &[u8]) -> Result<Self> {
        let api = context.api;
        let fields: Vec<&[u8]> = image.splitn(4, |&byte| byte == 0).collect();
        let [options, parameters, source, binary] = fields[..] else {
            let message = "an OpenCL device loads only OpenCL C, and the images made from it";
            return Err(invalid(message));
        };
        if binary.is_empty() {
            return Err(Fault::new(FaultKind::Refused, "the driver gave no binary"));
        }
        let (call, none) = ("clCreateProgramWithBinary", ptr::null_mut());
        // SAFETY: the device is one of the context's, and the one binary has the length given.
        let object = unsafe {
            Object::create(call, api.clReleaseProgram, |status| {
                let (raw, length, start) = (context.raw(), &binary.len(), &binary.as_ptr());
                (api.clCreateProgramWithBinary)(raw, 1, &device.0, length, start, none, status)
            })
        };
        let built = object.and_then(|object| {
            let built = Self {
                object,
                source: c_string("source", source)?,
                options: c_string("options", options)?,
                parameters: Some(String::from_utf8_lossy(parameters).into()),
            };
            built.build(api, device)
        });
        built.map_err(|fault| match fault.kind {
            FaultKind::Lost => fault,
            _ => Fault::new(FaultKind::Refused, fault.message),
        })
    }

    fn build(self, api: &Api, device: Id) -> Result<Self> {
        let (raw, options, none) = (self.object.raw(), self.options.as_ptr(), ptr::null_mut());
        // SAFETY: the device is one of the program's, and the options end in NUL.
        let status = unsafe { (api.clBuildProgram)(raw, 1, &device.0, options, none, none) };
        exit::watch();
        check("clBuildProgram", status).map_err(|fault| {
            // SAFETY: `text` passes a place of the capacity that it names.
            let log = text(|capacity, place, size| unsafe {
                let name = CL_PROGRAM_BUILD_LOG;
                (api.clGetProgramBuildInfo)(raw, device.0, name, capacity, place, size)
            });
            Fault::new(FaultKind::Compile, format!("{fault}\n{log}").trim_end())
        })?;
        Ok(self)
    }

    pub fn kernel(&self, api: &Api, entry: &str) -> Result<Object> {
        let name = c_string("name", entry.as_bytes())?;
        // SAFETY: the program is built, and the name ends in NUL.
        unsafe {
            Object::create("clCreateKernel", api.clReleaseKernel, |status| {
                (api.clCreateKernel)(self.object.raw(), name.as_ptr(), status)
            })
        }
        .map_err(|fault| Fault::new(fault.kind, format!("cannot load `{entry}`: {fault}")))
    }

    /// A parameter of this program's `kernel`, whose name is `entry`, if the driver tells it.
    pub fn declaration(
        &self,
        api: &Api,
        kernel: &Object,
        entry: &str,
        index: u32,
    ) -> Option<Declaration> {
        if let Some(lines) = &self.parameters {
            let start = format!("{entry} {index} ");
            let line = lines.lines().find_map(|line| line.strip_prefix(&start))?;
            let (space, type_name) = line.split_once(' ')?;
            return Some(Declaration {
                address_space: space.parse().ok()?,
                type_name: type_name.into(),
            });
        }
        // SAFETY: the kernel is live, and both queries below pass a place of the capacity named.
        let query = |name, capacity, place, size| unsafe {
            (api.clGetKernelArgInfo)(kernel.raw(), index, name, capacity, place, size)
        };
        let mut address_space = 0u32;
        let (name, place) = (
            CL_KERNEL_ARG_ADDRESS_QUALIFIER,
            (&raw mut address_space).cast(),
        );
        (query(name, size_of::<u32>(), place, ptr::null_mut()) == 0).then(|| Declaration {
            address_space,
            type_name: text(|room, place, size| query(CL_KERNEL_ARG_TYPE_NAME, room, place, size)),
        })
    }

    /// What [`Built::from_image`] takes.
    pub fn image(&self, api: &Api) -> Result<Vec<u8>> {
        // SAFETY: the program is live, and `text` passes a place of the capacity that it names.
        let entries = text(|capacity, place, size| unsafe {
            (api.clGetProgramInfo)(
                self.object.raw(),
                CL_PROGRAM_KERNEL_NAMES,
                capacity,
                place,
                size,
            )
        });
        let mut parameters = String::new();
        for entry in entries.split(';').filter(|entry| !entry.is_empty()) {
            // One that the device cannot run must not keep the others from it.
            let Ok(kernel) = self.kernel(api, entry) else {
                continue;
            };
            // SAFETY: the kernel is live, and the count is a `cl_uint`.
            let count = unsafe { property(api.clGetKernelInfo, kernel.raw(), CL_KERNEL_NUM_ARGS) };
            for index in 0..count? {
                if let Some(found) = self.declaration(api, &kernel, entry, index) {
                    let (space, name) = (found.address_space, found.type_name);
                    parameters += &format!("{entry} {index} {space} {name}\n");
                }
            }
        }
        let binary = self.binary(api).unwrap_or_default();
        let (options, source) = (self.options.as_bytes(), self.source.as_bytes());
        Ok([options, parameters.as_bytes(), source, &binary].join(&0))
    }

    /// Drivers list a binary for each device of the context, or only for those that it was built for.
    /// Either way ours is the one that is not empty.
    fn binary(&self, api: &Api) -> Option<Vec<u8>> {
        let (raw, query, mut filled) = (self.object.raw(), api.clGetProgramInfo, 0);
        // SAFETY: the program is live, and the count is a `cl_uint`.
        let devices: u32 = unsafe { property(query, raw, CL_PROGRAM_NUM_DEVICES) }.ok()?;
        let mut sizes = vec![0usize; devices as usize];
        let (room, place) = (size_of_val(&sizes[..]), sizes.as_mut_ptr().cast());
        // SAFETY: the place has the size given.
        let status = unsafe { query(raw, CL_PROGRAM_BINARY_SIZES, room, place, &mut filled) };
        check("clGetProgramInfo", status).ok()?;
        let mut binaries: Vec<Vec<u8>> = sizes.iter().map(|&size| vec![0; size]).collect();
        let mut places: Vec<*mut u8> = (binaries.iter_mut())
            .map(|own| {
                if own.is_empty() {
                    ptr::null_mut()
                } else {
                    own.as_mut_ptr()
                }
            })
            .collect();
        let (room, place) = (size_of_val(&places[..]), places.as_mut_ptr().cast());
        // SAFETY: each place has the size that the driver asked for, or is null, which skips it.
        let status = unsafe { query(raw, CL_PROGRAM_BINARIES, room, place, &mut filled) };
        check("clGetProgramInfo", status).ok()?;
        binaries.retain(|binary| !binary.is_empty());
        binaries.pop().filter(|_| binaries.is_empty())
    }
}

fn c_string(what: &str, text: &[u8]) -> Result<CString> {
    CString::new(text).map_err(|error| {
        let position = error.nul_position();
        let message = format!("a NUL at byte {position} of the kernel's {what}");
        Fault::new(FaultKind::Compile, message)
    })
}
