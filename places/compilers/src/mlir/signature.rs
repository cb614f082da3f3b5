//! A function's parameters, and the check of a call against them.

use std::collections::HashSet;
use std::fmt::{self, Display};

use taskweft_places::{Argument, Element, Scalar, ScalarValue};

use super::ir::{Attribute, Block, Module, Operation, Tensor, Type, list, quoted};
use super::source::{Declaration, Declared};
use crate::artifact::{Artifact, part};

/// The type of the status, through which a device tells of a check that failed. Zero is good.
pub(super) const STATUS: &str = "tensor<i32>";

/// The attribute of a header whose entry point takes a buffer for the status.
pub(super) const HAS_STATUS: &str = "has_status";
/// That of one whose function may change a global.
pub(super) const HAS_STATE: &str = "has_state";

/// The status for the check at a position. The greatest wins, so an earlier check comes first.
pub(super) fn failure_code(position: usize) -> i32 {
    i32::MAX - position as i32
}

/// The Rust types that may stand for an MLIR type.
pub(super) fn elements(name: &str) -> Option<&'static [Element]> {
    use Element::*;
    Some(match name {
        "f32" => &[F32],
        "f64" => &[F64],
        "f16" | "bf16" => &[U16, Other(2)],
        "i1" => &[U8],
        "i8" => &[I8, U8],
        "i16" => &[I16, U16],
        "i32" => &[I32, U32],
        "i64" | "index" => &[I64, U64],
        "si8" => &[I8],
        "si16" => &[I16],
        "si32" => &[I32],
        "si64" => &[I64],
        "ui8" => &[U8],
        "ui16" => &[U16],
        "ui32" => &[U32],
        "ui64" => &[U64],
        "complex<f32>" => &[Other(8)],
        "complex<f64>" => &[Other(16)],
        _ if name.starts_with("f8E") && !name.contains(',') => &[U8, Other(1)],
        _ => return None,
    })
}

impl Tensor {
    /// The number of elements, if it is static.
    fn length(&self) -> Option<usize> {
        (self.shape.iter()).try_fold(1usize, |length, &extent| length.checked_mul(extent?))
    }

    fn fits(&self, shape: &[usize]) -> bool {
        let is_flat = matches!(shape, [length] if Some(*length) == self.length());
        let agrees = |(want, got): (&Option<usize>, &usize)| want.is_none_or(|want| want == *got);
        is_flat || (shape.len() == self.shape.len() && self.shape.iter().zip(shape).all(agrees))
    }
}

/// One buffer of a call.
#[derive(Clone, Debug)]
pub(super) struct Slot {
    pub tensor: Tensor,
    /// The position of the argument that it holds.
    pub argument: Option<usize>,
    /// The position of the result that it receives.
    pub result: Option<usize>,
    /// Whether the function uses what it holds before the call.
    pub is_read: bool,
}

/// Where an argument of the function comes from.
#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Buffer(usize),
    Scalar(usize),
    /// A `!hal.buffer` that stands for the storage of a result.
    Storage,
}

/// An argument or a result.
#[derive(Clone, Debug)]
pub(super) struct Formal {
    pub name: Option<String>,
    /// As IREE compiles it, which may be with no sign.
    pub ty: String,
    /// That of a tensor as the source has it, or else the scalar's type.
    pub element: String,
}

/// A function, and how a call's buffers and scalars map to it.
#[derive(Clone, Debug)]
pub(super) struct Signature {
    pub name: String,
    /// The entry point that runs it.
    pub entry: String,
    /// The one that gives the dynamic extents of the results that replace no argument, if there are any.
    pub sizes_entry: Option<String>,
    /// Whether a call may depend on those before it. Only `cpu` places ask.
    #[cfg_attr(not(feature = "iree-runtime"), allow(dead_code))]
    pub has_state: bool,
    pub arguments: Vec<(Source, Formal)>,
    pub results: Vec<Formal>,
    /// The results after these are the new contents of mutable arguments.
    pub declared_results: usize,
    pub buffers: Vec<Slot>,
    /// The types of the scalars.
    pub scalars: Vec<String>,
    /// What each status means, if the entry point gives one.
    failures: Option<Vec<String>>,
}

/// The header of a public function after IREE's `input` phase.
pub(super) fn header(
    function: &Operation<'_>,
    declaration: &Declaration,
) -> Option<Operation<'static>> {
    let (inputs, results) = function.attribute("function_type")?.function_type()?;
    let mut used = HashSet::new();
    function.walk(&mut |operation| used.extend(operation.operands.iter().map(|o| o.id)));
    let unused = function
        .body()?
        .arguments
        .iter()
        .map(|a| !used.contains(&a.id));
    let describe = |ty: &Type, declared: &Declared, is_unused: bool| {
        // An option may have narrowed the type.
        let unsigned = |element: &str| element.trim_start_matches(['s', 'u']).to_owned();
        let lowered = Tensor::parse(ty).map(|tensor| unsigned(&tensor.element));
        let element = (declared.element.as_ref()).filter(|own| Some(unsigned(own)) == lowered);
        let entries = [
            Some(format!("type = {ty}")),
            element.map(|element| format!("element = {element}")),
            declared
                .name
                .as_ref()
                .map(|name| format!("name = {}", quoted(name))),
            declared.result.map(|result| format!("result = {result}")),
            is_unused.then(|| "unused".into()),
        ];
        format!("{{{}}}", list(entries.into_iter().flatten()))
    };
    let arguments = inputs.iter().zip(&declaration.arguments).zip(unused);
    let arguments = list(arguments.map(|((ty, declared), unused)| describe(ty, declared, unused)));
    let declared = results.len() - declaration.added_results;
    let results = results.iter().zip(&declaration.results);
    let results = list(results.map(|(ty, declared)| describe(ty, declared, false)));
    let header = Operation {
        name: "taskweft.function",
        ..Operation::default()
    };
    Some(
        (header.with("sym_name", quoted(&function.symbol()?)))
            .with("arguments", format!("[{arguments}]"))
            .with("results", format!("[{results}]"))
            .with("declared_results", declared.to_string()),
    )
}

/// The text of `part::SIGNATURES`.
pub(super) fn store(headers: Vec<Operation<'_>>, failures: &[String]) -> String {
    let all = Operation {
        name: "taskweft.functions",
        regions: vec![vec![Block::new(Vec::new(), headers)]],
        ..Operation::default()
    };
    let failures = list(failures.iter().map(|message| quoted(message)));
    all.with("failures", format!("[{failures}]")).to_string()
}

/// Each public function's name, with its signature or the reason why it cannot be called.
pub(super) type Signatures = Vec<(String, Result<Signature, String>)>;

const UNREADABLE: &str = "its signature is unreadable";

impl Formal {
    fn read(entries: Attribute<'_>) -> Result<Self, String> {
        let ty = entries.get("type").ok_or(UNREADABLE)?.0;
        let own = || Tensor::parse(ty).map_or(ty.into(), |tensor| tensor.element);
        Ok(Self {
            name: entries
                .get("name")
                .and_then(Attribute::string)
                .map(String::from),
            ty: ty.into(),
            element: entries
                .get("element")
                .map_or_else(own, |element| element.0.into()),
        })
    }
}

fn is_scalar(type_name: &str) -> bool {
    ["i1", "i8", "i16", "i32", "i64", "index", "f32", "f64"].contains(&type_name)
}

fn buffer_type(type_name: &str) -> Result<Tensor, String> {
    Tensor::parse(type_name)
        .filter(|tensor| tensor.encoding.is_none())
        .filter(|tensor| tensor.element != "index" && elements(&tensor.element).is_some())
        .ok_or_else(|| format!("a call cannot pass the type {type_name}"))
}

impl Signature {
    pub fn all(artifact: &Artifact) -> Result<Signatures, String> {
        Self::parse_all(artifact.text(part::SIGNATURES))
    }

    /// That of one public function.
    pub fn find(artifact: &Artifact, function: &str) -> Result<Self, String> {
        let mut all = Self::all(artifact)?;
        match all.iter().position(|(name, _)| name == function) {
            Some(position) => all.swap_remove(position).1,
            None => {
                let names: Vec<&String> = all.iter().map(|(name, _)| name).collect();
                Err(format!("the public functions are {names:?}"))
            }
        }
    }

    pub fn parse_all(text: &str) -> Result<Signatures, String> {
        let all = Module::parse(text)?.root;
        let failures = all.attribute("failures").and_then(Attribute::items);
        let failures = failures.into_iter().flatten().filter_map(Attribute::string);
        let failures: Vec<String> = failures.map(String::from).collect();
        let read = |(position, header): (usize, &Operation<'_>)| {
            let name = header.symbol().ok_or(UNREADABLE)?;
            Ok((
                name.to_string(),
                Self::read(&name, position, header, &failures),
            ))
        };
        all.children().enumerate().map(read).collect()
    }

    fn read(
        name: &str,
        position: usize,
        header: &Operation<'_>,
        failures: &[String],
    ) -> Result<Self, String> {
        let items = |name| {
            header
                .attribute(name)
                .and_then(Attribute::items)
                .ok_or(UNREADABLE)
        };
        let results = items("results")?.into_iter().map(Formal::read);
        let declared = header
            .attribute("declared_results")
            .and_then(Attribute::integer);
        let plain = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let mut signature = Self {
            name: name.into(),
            entry: format!("call{position}_{plain}"),
            sizes_entry: None,
            has_state: header.attribute(HAS_STATE).is_some(),
            arguments: Vec::new(),
            results: results.collect::<Result<_, _>>()?,
            declared_results: declared.ok_or(UNREADABLE)? as usize,
            buffers: Vec::new(),
            scalars: Vec::new(),
            failures: header.attribute(HAS_STATUS).map(|_| failures.into()),
        };
        for argument in items("arguments")? {
            signature.add_argument(argument)?;
        }
        for result in 0..signature.results.len() {
            signature.add_result(result)?;
        }
        let is_open = |slot: &Slot| slot.argument.is_none() && slot.tensor.shape.contains(&None);
        if signature.buffers.iter().any(is_open) {
            signature.sizes_entry = Some(format!("sizes{position}_{plain}"));
        }
        Ok(signature)
    }

    /// Whether the entry point takes one more buffer, and leaves the status in it.
    pub fn has_status(&self) -> bool {
        self.failures.is_some()
    }

    /// What a status other than zero means.
    pub fn failure(&self, code: i32) -> String {
        let mut failures = self.failures.iter().flatten().enumerate();
        let known = failures.find(|(position, _)| failure_code(*position) == code);
        known.map_or_else(
            || format!("its status is {code}"),
            |(_, message)| message.clone(),
        )
    }

    fn add_argument(&mut self, entries: Attribute<'_>) -> Result<(), String> {
        let formal = Formal::read(entries)?;
        let type_name = formal.ty.as_str();
        let tied = entries.get("result").and_then(Attribute::integer);
        let source = match tied.map(|result| result as usize) {
            Some(result) if result >= self.results.len() || self.slot_of(result).is_some() => {
                return Err(format!("iree.abi.output = {result} names no free result"));
            }
            Some(_) if type_name == "!hal.buffer" => Source::Storage,
            None if is_scalar(type_name) => {
                self.scalars.push(type_name.into());
                Source::Scalar(self.scalars.len() - 1)
            }
            result => {
                self.buffers.push(Slot {
                    tensor: buffer_type(type_name)?,
                    argument: Some(self.arguments.len()),
                    result,
                    is_read: result.is_none() || entries.get("unused").is_none(),
                });
                Source::Buffer(self.buffers.len() - 1)
            }
        };
        self.arguments.push((source, formal));
        Ok(())
    }

    fn add_result(&mut self, result: usize) -> Result<(), String> {
        let tensor = match self.results[result].ty.as_str() {
            "index" => buffer_type("tensor<i64>"),
            scalar if is_scalar(scalar) => buffer_type(&format!("tensor<{scalar}>")),
            other => buffer_type(other),
        }?;
        match self.slot_of(result) {
            Some(slot) if self.buffers[slot].tensor != tensor => {
                return Err(format!("result {result} and its argument differ in type"));
            }
            Some(_) => {}
            None => self.buffers.push(Slot {
                tensor,
                argument: None,
                result: Some(result),
                is_read: false,
            }),
        }
        Ok(())
    }

    /// The buffers of the arguments, which come first.
    pub fn argument_slots(&self) -> &[Slot] {
        &self.buffers[..self.buffers.partition_point(|slot| slot.argument.is_some())]
    }

    /// The buffer that receives a result.
    pub fn slot_of(&self, result: usize) -> Option<usize> {
        (self.buffers.iter()).position(|slot| slot.result == Some(result))
    }

    /// Checks all about a call but its memory.
    pub fn check(&self, buffers: &[Argument], scalars: &[Scalar]) -> Result<(), String> {
        let scalars = Scalar::values(scalars);
        let count = scalars.clone().count();
        if buffers.len() != self.buffers.len() || count != self.scalars.len() {
            let slots: Vec<String> = self.buffers.iter().map(Slot::to_string).collect();
            return Err(format!(
                "it takes {} buffers [{}] and {} scalars [{}], but got {} and {}",
                slots.len(),
                slots.join("; "),
                self.scalars.len(),
                self.scalars.join(", "),
                buffers.len(),
                count,
            ));
        }
        for (index, (slot, buffer)) in self.buffers.iter().zip(buffers).enumerate() {
            let describe = |problem| format!("buffer {index} is {slot}, but {problem}");
            slot.check(buffer).map_err(describe)?;
        }
        for (index, (want, got)) in self.scalars.iter().zip(scalars).enumerate() {
            if !accepts(want, got.element()) || (want == "i1" && bits(got) > 1) {
                let got = (got.rust_type.name)();
                return Err(format!("scalar {index} is {want}, but got {got}"));
            }
        }
        Ok(())
    }
}

fn accepts(type_name: &str, element: Element) -> bool {
    elements(type_name).is_some_and(|accepted| accepted.contains(&element))
}

impl Slot {
    fn check(&self, buffer: &Argument) -> Result<(), String> {
        let Argument { element, shape, .. } = buffer;
        // IREE's extents are signed.
        let bytes = (shape.iter()).try_fold(element.size(), |bytes, &extent| {
            isize::try_from(extent).ok().and(bytes.checked_mul(extent))
        });
        if !accepts(&self.tensor.element, *element) {
            Err(format!("its elements are {element:?}").to_lowercase())
        } else if !self.tensor.fits(shape) {
            Err(format!("its shape is {shape:?}"))
        } else if bytes != Some(buffer.bytes) {
            Err(format!("it has {} bytes for {shape:?}", buffer.bytes))
        } else if self.is_read && !buffer.reads {
            Err("the task may not read it".into())
        } else if self.result.is_some() && !buffer.writes {
            Err("the task may not write it".into())
        } else {
            Ok(())
        }
    }
}

impl Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let argument = self.argument.map(|index| format!("argument {index}"));
        let result = self.result.map(|index| format!("result {index}"));
        let roles: Vec<String> = argument.into_iter().chain(result).collect();
        write!(f, "{}, a {}", roles.join(" and "), self.tensor)
    }
}

/// The bits of a number, with zeros above them.
pub(super) fn bits(number: ScalarValue<'_>) -> u64 {
    let word = number.words().next().unwrap_or(0);
    let [a, b, c, d, ..] = word.to_ne_bytes();
    match number.rust_type.size {
        1 => a.into(),
        2 => u16::from_ne_bytes([a, b]).into(),
        4 => u32::from_ne_bytes([a, b, c, d]).into(),
        _ => word,
    }
}
