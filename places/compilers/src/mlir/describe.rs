//! Tells a caller about the functions of an artifact, with no device.

use super::find_function;
use super::signature::{Slot, Source, function_name};
use crate::artifact::{Artifact, part};
use crate::function::{Function, Value};

/// The names of the public functions.
pub fn functions(artifact: &Artifact) -> Vec<String> {
    let headers = artifact.text(part::SIGNATURES).lines();
    headers.filter_map(function_name).map(From::from).collect()
}

fn tensor(slot: &Slot) -> Value {
    Value {
        name: None,
        element: slot.tensor.element.clone(),
        shape: slot.tensor.shape.clone(),
        is_scalar: false,
        is_changed: false,
        replaces: None,
    }
}

/// One of them, or why it cannot be called.
pub fn describe(artifact: &Artifact, name: &str) -> Result<Function, String> {
    let (_, signature) = find_function(artifact, name)?;
    let given = || (signature.arguments.iter()).filter(|own| !matches!(own.0, Source::Storage(_)));
    let arguments = given().map(|(source, type_name)| match source {
        Source::Buffer(slot) => Value {
            is_changed: signature.buffers[*slot].result.is_some(),
            ..tensor(&signature.buffers[*slot])
        },
        _ => Value {
            name: None,
            element: type_name.clone(),
            shape: Vec::new(),
            is_scalar: true,
            is_changed: false,
            replaces: None,
        },
    });
    let slots = (0..signature.results.len()).filter_map(|result| signature.slot_of(result));
    let results = slots.map(|slot| Value {
        replaces: given().position(|own| matches!(own.0, Source::Buffer(own) if own == slot)),
        ..tensor(&signature.buffers[slot])
    });
    Ok(Function {
        name: name.into(),
        arguments: arguments.collect(),
        results: results.collect(),
    })
}
