//! Turns an operation's command into steps.

use std::any::Any;
use std::ffi::c_void;

use super::copy::{Copier, Download, Side, Size};
use super::kernel::Kernel;
use super::recorder::Recorder;
use crate::command::{Command, Encoder, Rows};
use crate::error::{Fault, Result, invalid};
use crate::panics::contain;

pub(super) struct OperationEncoder<'a> {
    pub recorder: &'a mut Recorder,
    pub copier: &'a mut Copier,
    pub download: Option<Download>,
}

impl Encoder for OperationEncoder<'_> {
    unsafe fn encode(&mut self, command: Command<'_>) -> Result<()> {
        let (out, copier) = (&mut *self.recorder, &mut *self.copier);
        // SAFETY: each of these calls has the contract of `submit`, as this one does.
        unsafe {
            match command {
                Command::Nothing => Ok(()),
                Command::Launch(program, launch) => {
                    match (program as &dyn Any).downcast_ref::<Kernel>() {
                        Some(kernel) => out.launch(kernel, launch).map_err(|fault| {
                            Fault::new(fault.kind, format!("kernel `{}`: {fault}", kernel.name))
                        }),
                        None => contain("the kernel", || program.expand(launch, self)),
                    }
                }
                Command::Upload { from, to } => copier.upload(out, from, Side::of(to)),
                Command::Download { from, to } => {
                    self.download = Some(copier.download(out, Side::of(from), to)?);
                    Ok(())
                }
                Command::Copy { peer: Some(_), .. } => {
                    Err(invalid("wgpu cannot copy between devices"))
                }
                Command::Copy {
                    from,
                    to,
                    row_bytes,
                    rows,
                    ..
                } => copier.copy(out, Side::of(from), Side::of(to), Size { row_bytes, rows }),
                Command::Fill {
                    buffer,
                    offset,
                    bytes: pitch,
                    value,
                } => {
                    let row = Rows {
                        buffer,
                        offset,
                        pitch,
                    };
                    copier.fill(out, Side::of(row), value)
                }
            }
        }
    }

    fn raw_stream(&mut self) -> Result<*mut c_void> {
        Err(invalid("wgpu has no stream for a closure to enqueue on"))
    }
}
