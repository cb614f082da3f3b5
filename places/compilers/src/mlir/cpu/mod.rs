//! Runs a function on a `cpu` stream's thread, through IREE's runtime.

mod allocator;
mod dispatch;
mod memory;
mod module;
mod object;
mod parameters;

use std::slice;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use taskweft_places::{Argument, Fault, FaultKind, Launch, Scalar, ScalarValue};

use super::signature::{Signature, bits};
use crate::artifact::Artifact;
use crate::caller::{Caller, Resident};
use crate::parameters::Parameters;
use memory::{ALIGNMENT, Block, NOWHERE};
use module::{Entry, Session, Value};

pub(super) struct Function {
    entry: Entry,
    sizes_entry: Option<Entry>,
    /// False once the sizes are known to need the arguments' contents, or if they may depend on other calls.
    shapes_may_tell: AtomicBool,
    session: Session,
    signature: Signature,
}

impl Function {
    pub fn load(
        artifact: &Artifact,
        signature: &Signature,
        parameters: &Parameters,
    ) -> Result<Self, String> {
        let session = Session::open(artifact, parameters, signature.has_state)?;
        Ok(Self {
            entry: session.entry(&signature.entry)?,
            sizes_entry: (signature.sizes_entry.as_ref())
                .map(|name| session.entry(name))
                .transpose()?,
            shapes_may_tell: (!session.takes_turns()).into(),
            session,
            signature: signature.clone(),
        })
    }

    pub fn resident(&self) -> Vec<Resident> {
        self.session.resident()
    }

    pub fn trim(&self) {
        self.session.spares().clear();
    }

    /// # Safety
    /// The arguments suit the signature. The buffers are initialised host memory, which nothing that conflicts
    /// uses during the call.
    pub unsafe fn call(&self, launch: Launch<'_>, caller: &dyn Caller) -> Result<(), Fault> {
        self.session.spares().age();
        // SAFETY: the same contract.
        unsafe { self.try_call(launch, None, caller) }.map_err(|reason| self.failure(reason))
    }

    /// The dynamic extents of the results that replace no argument.
    ///
    /// # Safety
    /// As for `call`, but the launch has only the arguments.
    pub unsafe fn result_extents(
        &self,
        launch: Launch<'_>,
        caller: &dyn Caller,
    ) -> Result<Vec<i64>, Fault> {
        let mut extents = self.room_for_extents();
        if let Some(entry) = self.sizes_entry {
            // SAFETY: the same contract.
            unsafe { self.try_call(launch, Some((entry, &mut extents)), caller) }
                .map_err(|reason| self.failure(reason))?;
            self.shapes_may_tell.store(false, Relaxed);
        }
        Ok(extents)
    }

    /// The same with no buffer's contents, no dispatch and no wait. `None` if that fails.
    pub fn extents_from_shapes(
        &self,
        buffers: &[Argument],
        scalars: &[Scalar],
    ) -> Option<Vec<i64>> {
        let entry = (self.sizes_entry).filter(|_| self.shapes_may_tell.load(Relaxed))?;
        let mut values = Vec::from_iter(buffers.iter().map(|own| Value::Buffer(None, own.bytes)));
        values.extend(self.numbers(buffers, scalars));
        let mut extents = self.room_for_extents();
        // SAFETY: only a dispatch could reach such buffers, and this caller allows none.
        let outcome =
            unsafe { (self.session).invoke(entry, &values, &mut extents, &Cancelled, || Ok(())) };
        outcome.ok().map(|()| extents)
    }

    fn room_for_extents(&self) -> Vec<i64> {
        let results = &self.signature.buffers[self.signature.argument_slots().len()..];
        let axes = results.iter().flat_map(|slot| slot.tensor.dynamic_axes());
        axes.map(|_| 0).collect()
    }

    /// What an entry point takes after its buffers.
    fn numbers(&self, buffers: &[Argument], scalars: &[Scalar]) -> impl Iterator<Item = Value> {
        let extents = (self.signature.buffers.iter().zip(buffers)).flat_map(|(slot, buffer)| {
            (slot.tensor.dynamic_axes()).map(|axis| Value::I64(buffer.shape[axis] as i64))
        });
        let scalars = self.signature.scalars.iter().zip(Scalar::values(scalars));
        extents.chain(scalars.map(value))
    }

    fn failure(&self, reason: String) -> Fault {
        let name = &self.signature.name;
        Fault::new(FaultKind::Failed, format!("@{name} failed: {reason}"))
    }

    /// Runs the function, or else the entry point for `sizes`, which changes no buffer.
    unsafe fn try_call(
        &self,
        launch: Launch<'_>,
        sizes: Option<(Entry, &mut [i64])>,
        caller: &dyn Caller,
    ) -> Result<(), String> {
        let is_call = sizes.is_none();
        let (entry, returned) = sizes.unwrap_or((self.entry, &mut []));
        // SAFETY: the caller's promise.
        let stand_in = |buffer| unsafe { self.stand_in(buffer) };
        let stand_ins = launch
            .buffers
            .iter()
            .map(stand_in)
            .collect::<Result<Vec<_>, _>>()?;
        let mut values: Vec<Value> = Vec::new();
        for (buffer, stand_in) in launch.buffers.iter().zip(&stand_ins) {
            let address = stand_in.as_ref().map_or(address(buffer), Block::address);
            values.push(Value::Buffer(Some(address), buffer.bytes));
        }
        let status =
            (is_call && self.signature.has_status()).then(|| self.session.spares().take(4));
        let status = status.transpose()?;
        values.extend(
            status
                .iter()
                .map(|block| Value::Buffer(Some(block.address()), 4)),
        );
        values.extend(self.numbers(launch.buffers, launch.scalars));

        let verdict = || {
            let Some(block) = status else { return Ok(()) };
            // SAFETY: the block is aligned, and the entry point has written its first four bytes.
            let code = unsafe { block.address().cast::<i32>().read() };
            self.session.spares().give_back(block);
            match code {
                0 => Ok(()),
                _ => Err(self.signature.failure(code)),
            }
        };
        // SAFETY: the buffers are aligned, initialised and ours for this call, with the checked sizes.
        // The entry point writes only to those of results.
        unsafe { (self.session).invoke(entry, &values, returned, caller, verdict)? };

        let slots = self.signature.buffers.iter().zip(launch.buffers);
        for ((slot, buffer), stand_in) in slots.zip(stand_ins) {
            let Some(stand_in) = stand_in else { continue };
            if is_call && slot.result.is_some() {
                // SAFETY: the task may write a result's buffer, and the stand-in is at least as long.
                unsafe { address(buffer).copy_from(stand_in.address(), buffer.bytes) };
            }
            self.session.spares().give_back(stand_in);
        }
        Ok(())
    }

    /// An aligned copy of a buffer that is not aligned itself.
    ///
    /// # Safety
    /// It is initialised host memory, which nobody else writes now.
    unsafe fn stand_in(&self, buffer: &Argument) -> Result<Option<Block>, String> {
        // SAFETY: the caller's promise.
        let bytes = || unsafe { slice::from_raw_parts(address(buffer), buffer.bytes) };
        let is_aligned = address(buffer).addr().is_multiple_of(ALIGNMENT);
        (!is_aligned)
            .then(|| self.session.spares().copy_of(bytes()))
            .transpose()
    }
}

/// Stops a call before its first dispatch.
struct Cancelled;

impl Caller for Cancelled {
    fn is_cancelled(&self) -> bool {
        true
    }
}

/// Empty data has no memory.
fn address(buffer: &Argument) -> *mut u8 {
    match buffer.buffer.0.is_null() {
        true => NOWHERE,
        false => buffer.buffer.0.cast(),
    }
}

/// IREE's virtual machine has no integers under 32 bits.
fn value((type_name, scalar): (&String, ScalarValue<'_>)) -> Value {
    let bits = bits(scalar);
    match type_name.as_str() {
        "f32" => Value::F32(f32::from_bits(bits as u32)),
        "f64" => Value::F64(f64::from_bits(bits)),
        "i64" | "index" => Value::I64(bits as i64),
        "i8" => Value::I32((bits as i8).into()),
        "i16" => Value::I32((bits as i16).into()),
        _ => Value::I32(bits as i32),
    }
}
