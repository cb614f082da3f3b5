//! Cuts a module after IREE's `executable-targets` phase down to what a plan is read from.
//!
//! The kernels' code goes, since their binaries are kept. A constant becomes the offset and the length of
//! its bytes in IREE's bytecode module, so that an artifact holds it once.

use std::collections::HashMap;

use crate::blob::Blob;
use crate::mlir::ir::{Attribute, Module, Operation, Tensor};
use crate::plan::numbers::Format;

/// Long, and of no use to a plan.
const DROPPED: [&str; 5] = ["affinity", "layout", "target", "objects", "source_locs"];

/// The text of [`part::PLAN`](crate::artifact::part::PLAN).
pub(in crate::mlir) fn extract(mut module: Module<'_>, bytecode: &[u8]) -> String {
    let resources = module.resources();
    let locate = |value: Attribute<'_>| {
        let mut bytes = Vec::new();
        append(value, &resources, &mut bytes)?;
        let mut offsets = (0..=bytecode.len()).step_by(Blob::ALIGNMENT);
        let offset = offsets.find(|&offset| bytecode[offset..].starts_with(&bytes))?;
        Some(format!("array<i64: {offset}, {}>", bytes.len()))
    };
    trim(&mut module.root, &locate);
    module.root.to_string()
}

fn trim(operation: &mut Operation<'_>, locate: &impl Fn(Attribute<'_>) -> Option<String>) {
    let is_constant = operation.name == "util.buffer.constant";
    operation.location = "";
    operation.attributes.retain_mut(|(name, value)| {
        if is_constant && *name == "value" && !value.starts_with('"') {
            // Without a value, the reader refuses it.
            return locate(Attribute(value)).is_some_and(|range| {
                *value = range.into();
                true
            });
        }
        !DROPPED.contains(name) && !value.starts_with("#hal.device")
    });
    for block in operation.regions.iter_mut().flatten() {
        (block.operations).retain(|child| child.name != "builtin.module");
        (block.operations.iter_mut()).for_each(|child| trim(child, locate));
    }
}

/// Adds a constant's bytes, as IREE lays them out.
fn append(
    value: Attribute<'_>,
    resources: &HashMap<&str, &str>,
    bytes: &mut Vec<u8>,
) -> Option<()> {
    let untyped = value.untyped();
    match untyped.parameters()? {
        ("#util.composite", inside) => {
            let (_, items) = inside.split_once(',')?;
            let mut items = Attribute(items.trim()).items()?.into_iter();
            items.try_for_each(|item| append(item, resources, bytes))
        }
        // The first four bytes give its alignment.
        ("dense_resource", name) => append_hex(digits(resources.get(name)?)?.get(8..)?, bytes),
        ("dense", elements) => {
            let type_name = value.0[untyped.0.len()..].trim_start_matches([' ', ':']);
            let tensor = Tensor::parse(&type_name.replacen("vector<", "tensor<", 1))?;
            append_elements(elements, &tensor, bytes)
        }
        _ => None,
    }
}

fn digits(quoted: &str) -> Option<&str> {
    quoted.strip_prefix("\"0x")?.strip_suffix('"')
}

fn append_hex(digits: &str, bytes: &mut Vec<u8>) -> Option<()> {
    let start = bytes.len();
    bytes.resize(start + digits.len() / 2, 0);
    hex::decode_to_slice(digits, &mut bytes[start..]).ok()
}

fn append_elements(elements: &str, tensor: &Tensor, bytes: &mut Vec<u8>) -> Option<()> {
    let (name, parts) = match Attribute(&tensor.element).parameters() {
        Some(("complex", part)) => (part, 2),
        _ => (&*tensor.element, 1),
    };
    let (format, start) = (Format::parse(name)?, bytes.len());
    match digits(elements) {
        Some(digits) => append_hex(digits, bytes)?,
        None => {
            let numbers = elements.split(|c: char| c.is_whitespace() || "[](),".contains(c));
            for number in numbers.filter(|number| !number.is_empty()) {
                bytes.extend(&format.literal(number)?.to_le_bytes()[..format.bytes()]);
            }
        }
    }
    let count = (tensor.shape.iter()).try_fold(1usize, |all, &own| all.checked_mul(own?))?;
    if bytes.len() - start == parts * format.bytes() {
        let splat = bytes.split_off(start).repeat(count);
        bytes.extend(splat);
    }
    if matches!(format.bits, 2 | 4) || (format.bits == 1 && tensor.encoding.is_some()) {
        let pack = |numbers: &[u8]| {
            let numbers = numbers
                .iter()
                .map(|&number| format.cut(number.into()) as u8);
            numbers.rfold(0, |high, number| high << format.bits | number)
        };
        let unpacked = bytes.split_off(start);
        bytes.extend(unpacked.chunks(8 / format.bits as usize).map(pack));
    }
    Some(())
}
