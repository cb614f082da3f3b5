//! The parameters that a module declares, and the check of the archives against them.
//!
//! IREE's code asks only for some bytes from a parameter's start, so it would take any other that is as long.

use super::ir::{Attribute, Operation, Tensor};
use super::signature::elements;
use crate::artifact::{Artifact, part};
use crate::parameters::Parameters;

/// The scope and the name in `#flow.parameter.named<"scope"::"name"> : TYPE`, and the type.
fn named(attribute: Attribute<'_>) -> Option<[String; 3]> {
    let kinds = ["#flow.parameter.named<", "#stream.parameter.named<"];
    let inside = (kinds.iter()).find_map(|kind| attribute.0.strip_prefix(kind))?;
    let first = Attribute(inside).string()?.into_owned();
    // A printed string has its quotes escaped as `\22`.
    let (scope, name) = match inside[1..].split_once('"')?.1.strip_prefix("::") {
        Some(second) => (first, Attribute(second).string()?.into_owned()),
        None => (String::new(), first),
    };
    Some([scope, name, attribute.0.rsplit_once("> : ")?.1.into()])
}

/// For [`part::PARAMETERS`].
pub(super) fn declared(module: &Operation<'_>) -> String {
    let mut list = String::new();
    module.walk(&mut |operation| {
        let values = ["initial_value", "value"].map(|key| operation.attribute(key));
        for field in values.into_iter().flatten().filter_map(named).flatten() {
            list.extend([&field, "\0"]);
        }
    });
    list
}

/// One that is missing is left to the load, since the compiler may have folded it or found it unused.
pub(super) fn check(artifact: &Artifact, parameters: &Parameters) -> Result<(), String> {
    parameters.check_unchanged()?;
    let fields: Vec<&str> = artifact.text(part::PARAMETERS).split('\0').collect();
    for &[scope, name, type_name] in fields.as_chunks().0 {
        if let Ok(parameter) = parameters.find(scope, name)
            && let Some(tensor) = Tensor::parse(type_name).filter(|own| own.encoding.is_none())
            && let Some([element, ..]) = elements(&tensor.element)
            && let Some(shape) = tensor.shape.iter().copied().collect::<Option<Vec<_>>>()
        {
            let bytes = (shape.iter()).fold(element.size(), |all, &n| all.saturating_mul(n));
            (parameter.check(&tensor.element, &shape, bytes))
                .map_err(|why| format!("its parameter {name:?} is a {type_name}, but {why}"))?;
        }
    }
    Ok(())
}
