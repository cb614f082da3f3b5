//! Tells a caller about the functions of an artifact, with no device.

use super::ir::Tensor;
use super::signature::{Formal, Signature, Source};
use crate::artifact::Artifact;
use crate::function::{Function, Value};

/// The names of the public functions.
pub fn functions(artifact: &Artifact) -> Vec<String> {
    let all = Signature::all(artifact).unwrap_or_default();
    all.into_iter().map(|(name, _)| name).collect()
}

fn value(formal: &Formal) -> Value {
    Value {
        name: formal.name.clone(),
        element: formal.element.clone(),
        shape: Tensor::parse(&formal.ty).map_or(Vec::new(), |tensor| tensor.shape),
        is_scalar: false,
        is_changed: false,
        replaces: None,
    }
}

/// One of them, or why it cannot be called.
pub fn describe(artifact: &Artifact, name: &str) -> Result<Function, String> {
    let signature = Signature::find(artifact, name)?;
    let given = || (signature.arguments.iter()).filter(|own| !matches!(own.0, Source::Storage));
    let arguments = given().map(|(source, formal)| Value {
        is_scalar: matches!(source, Source::Scalar(_)),
        is_changed: matches!(source, Source::Buffer(b) if signature.buffers[*b].result.is_some()),
        ..value(formal)
    });
    let declared = signature.results.iter().take(signature.declared_results);
    let results = declared.enumerate().map(|(result, formal)| {
        let slot = signature.slot_of(result);
        let value = value(formal);
        Value {
            // Such a result is given in a buffer of that type.
            element: if formal.ty == "index" {
                "i64".into()
            } else {
                value.element
            },
            replaces: given().position(|own| matches!(own.0, Source::Buffer(b) if Some(b) == slot)),
            ..value
        }
    });
    Ok(Function {
        name: name.into(),
        arguments: arguments.collect(),
        results: results.collect(),
    })
}
