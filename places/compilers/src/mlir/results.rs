//! A call that is given only the function's arguments, and makes the data for its results.

use taskweft_places::{Argument, Element, Fault, FaultKind, Result, RustType, Scalar, invalid};

use super::MlirProgram;
use super::signature::{Signature, Slot, elements};
use crate::function::NewResult;

/// The first of the Rust types that may stand for a result's elements, as its source declares them.
fn rust_type(signature: &Signature, slot: &Slot) -> &'static RustType {
    let declared = slot.result.map(|result| &signature.results[result].element);
    match declared
        .and_then(|element| elements(element))
        .map_or(Element::U8, |all| all[0])
    {
        Element::I8 => RustType::of::<i8>(),
        Element::I16 => RustType::of::<i16>(),
        Element::I32 => RustType::of::<i32>(),
        Element::I64 => RustType::of::<i64>(),
        Element::U8 => RustType::of::<u8>(),
        Element::U16 => RustType::of::<u16>(),
        Element::U32 => RustType::of::<u32>(),
        Element::U64 => RustType::of::<u64>(),
        Element::F32 => RustType::of::<f32>(),
        Element::F64 => RustType::of::<f64>(),
        Element::Other(8) => RustType::of::<[f32; 2]>(),
        Element::Other(_) => RustType::of::<[f64; 2]>(),
    }
}

impl MlirProgram {
    /// Those of the results that replace no argument. They are the last.
    fn result_slots(&self) -> impl Iterator<Item = &Slot> {
        (self.signature.buffers.iter()).filter(|slot| slot.argument.is_none())
    }

    /// [`check`](Self::check), for a call with no buffers for those results.
    pub fn check_arguments(&self, buffers: &[Argument], scalars: &[Scalar]) -> Result<()> {
        let (name, given) = (&self.signature.name, buffers.len());
        let count = self.signature.argument_slots().len();
        if given != count {
            return Err(invalid(format!(
                "cannot call @{name}: it takes {count} tensors, but the task has {given}"
            )));
        }
        let empty = |slot: &Slot| {
            let shape: Vec<usize> = (slot.tensor.shape.iter()).map(|n| n.unwrap_or(0)).collect();
            let element = (rust_type(&self.signature, slot).element)();
            let bytes = (shape.iter()).fold(element.size(), |all, &n| all.saturating_mul(n));
            Argument {
                element,
                shape: shape[..].into(),
                ..Argument::scratch(bytes)
            }
        };
        let all = buffers
            .iter()
            .cloned()
            .chain(self.result_slots().map(empty));
        self.check(&all.collect::<Vec<_>>(), scalars)
    }

    /// Whether [`new_results`](Self::new_results) needs any extents.
    pub fn has_dynamic_results(&self) -> bool {
        self.signature.sizes_entry.is_some()
    }

    /// The buffers to add to such a call, given what [`result_extents`](Self::result_extents) said.
    pub fn new_results(&self, extents: &[i64]) -> Result<Vec<NewResult>> {
        let mut given = extents.iter();
        let mut extent = |known: &Option<usize>| match known {
            Some(extent) => Ok(*extent),
            None => {
                let extent = given
                    .next()
                    .ok_or_else(|| invalid("an extent is missing"))?;
                usize::try_from(*extent).map_err(|_| {
                    let name = &self.signature.name;
                    let message = format!("@{name} failed: a result has the extent {extent}");
                    Fault::new(FaultKind::Failed, message)
                })
            }
        };
        let result = |slot: &Slot| {
            let shape = slot.tensor.shape.iter().map(&mut extent);
            Ok(NewResult {
                element: rust_type(&self.signature, slot),
                shape: shape.collect::<Result<_>>()?,
            })
        };
        self.result_slots().map(result).collect()
    }
}
