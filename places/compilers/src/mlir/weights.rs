//! Checks weights against the types that a module declares for them.
//!
//! IREE's code asks only for some bytes from a parameter's start, so it would take any other that is as long.
//! And its compiler reads past the end of a resource that is too short.

use super::ir::{Attribute, Module, Operation, Tensor};
use super::signature::elements;
use crate::artifact::{Artifact, part};
use crate::parameters::Parameters;

/// The scope and the name in `#flow.parameter.named<"scope"::"name"> : TYPE`, and the type.
fn named(attribute: Attribute<'_>) -> Option<[String; 3]> {
    let kinds = ["#flow.parameter.named<", "#stream.parameter.named<"];
    let inside = (kinds.iter()).find_map(|kind| attribute.0.strip_prefix(kind))?;
    let first = Attribute(inside).string()?.into_owned();
    // Neither holds a quote, since IREE cannot read back such a name.
    let (scope, name) = match inside[1..].split_once('"')?.1.strip_prefix("::") {
        Some(second) => (first, Attribute(second).string()?.into_owned()),
        None => (String::new(), first),
    };
    Some([scope, name, attribute.0.rsplit_once("> : ")?.1.into()])
}

/// The attributes that may hold an operation's weights.
fn values<'o>(operation: &'o Operation<'_>) -> impl Iterator<Item = Attribute<'o>> {
    let values = ["initial_value", "value"].map(|key| operation.attribute(key));
    values.into_iter().flatten()
}

/// The element type, shape and bytes of a plain tensor type with a static shape.
fn layout(type_name: &str) -> Option<(String, Vec<usize>, usize)> {
    let tensor = Tensor::parse(type_name).filter(|own| own.encoding.is_none())?;
    let element = elements(&tensor.element)?.first()?;
    let shape: Vec<usize> = tensor.shape.into_iter().collect::<Option<_>>()?;
    let bytes = (shape.iter()).fold(element.size(), |all, &n| all.saturating_mul(n));
    Some((tensor.element, shape, bytes))
}

/// Refuses a `dense_resource` that holds less than its type does.
pub(super) fn check_resources(module: &Module<'_>) -> Result<(), String> {
    let (resources, mut first) = (module.resources(), None);
    let shortfall = |value: Attribute<'_>| {
        let rest = value.0.strip_prefix("dense_resource<")?;
        let (name, type_name) = rest.rsplit_once("> : ")?;
        // Booleans may be packed.
        let (.., bytes) = layout(type_name).filter(|(element, ..)| element != "i1")?;
        let held = resources
            .get(name)?
            .len()
            .saturating_sub(r#""0x01000000""#.len())
            / 2;
        (held < bytes)
            .then(|| format!("the resource {name} is a {type_name}, but has {held} bytes"))
    };
    module.root.walk(&mut |operation| {
        first = first
            .take()
            .or_else(|| values(operation).find_map(shortfall));
    });
    first.map_or(Ok(()), Err)
}

/// For [`part::PARAMETERS`].
pub(super) fn declared(module: &Operation<'_>) -> String {
    let mut list = String::new();
    module.walk(&mut |operation| {
        for field in values(operation).filter_map(named).flatten() {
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
            && let Some((element, shape, bytes)) = layout(type_name)
        {
            (parameter.check(&element, &shape, bytes))
                .map_err(|why| format!("its parameter {name:?} is a {type_name}, but {why}"))?;
        }
    }
    Ok(())
}
