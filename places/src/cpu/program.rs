//! A Rust kernel loaded on a `cpu` device.

use std::fmt;
use std::sync::Arc;

use super::command::{Command, Work};
use super::{Call, Shared};
use crate::{HostKernel, Launch, Program, Result, Stream};

pub(super) struct HostProgram {
    pub device: Arc<Shared>,
    pub kernel: HostKernel,
}

impl fmt::Debug for HostProgram {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "HostProgram({})", self.device.health.name)
    }
}

impl Program for HostProgram {
    unsafe fn launch(&self, stream: &Stream, launch: Launch<'_>) -> Result<()> {
        let stream = self.device.admit(Call::Launch, stream)?;
        for argument in launch.buffers {
            match &argument.buffer {
                Some(buffer) => self.device.check_buffer(buffer, argument.bytes)?,
                None if argument.bytes == 0 => {}
                None => return Err(self.device.invalid("an argument has bytes but no buffer")),
            }
        }
        if launch.dimensions.items.contains(&0) {
            return Ok(());
        }
        stream.append(|batch| {
            batch.buffers.extend(launch.buffers.iter().cloned());
            batch.scalars.extend(launch.scalars);
            batch.commands.push_back(Command::Work(Work::Launch {
                kernel: self.kernel.clone(),
                buffers: launch.buffers.len(),
                scalars: launch.scalars.len(),
                dimensions: launch.dimensions,
            }));
        })
    }
}
