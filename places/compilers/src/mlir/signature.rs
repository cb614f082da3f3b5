//! A function's parameters, and the check of a call against them.

use std::fmt::{self, Display};

use taskweft_places::{Argument, Element, Scalar, ScalarValue};

use super::text::{bracketed, items, split_at};

/// How the header of a public function of the outermost module starts.
pub(super) const PUBLIC: &str = "  util.func public ";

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

/// A ranked tensor type.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Tensor {
    /// `None` for a dynamic extent.
    pub shape: Vec<Option<usize>>,
    pub element: String,
}

impl Tensor {
    pub fn parse(text: &str) -> Option<Self> {
        let mut rest = text.strip_prefix("tensor<")?.strip_suffix('>')?;
        let mut shape = Vec::new();
        while let Some((extent, after)) = rest.split_once('x')
            && (extent == "?" || extent.parse::<usize>().is_ok())
        {
            shape.push(extent.parse().ok());
            rest = after;
        }
        Some(Self {
            shape,
            element: rest.into(),
        })
    }

    pub fn dynamic_axes(&self) -> impl Iterator<Item = usize> {
        (0..self.shape.len()).filter(|&axis| self.shape[axis].is_none())
    }

    /// The number of elements, if it is static.
    fn length(&self) -> Option<usize> {
        (self.shape.iter()).try_fold(1usize, |length, &extent| length.checked_mul(extent?))
    }

    /// The size, if it is static.
    pub fn bytes(&self) -> Option<usize> {
        self.length()?
            .checked_mul(elements(&self.element)?[0].size())
    }

    fn fits(&self, shape: &[usize]) -> bool {
        let is_flat = matches!(shape, [length] if Some(*length) == self.length());
        let agrees = |(want, got): (&Option<usize>, &usize)| want.is_none_or(|want| want == *got);
        is_flat || (shape.len() == self.shape.len() && self.shape.iter().zip(shape).all(agrees))
    }
}

impl Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("tensor<")?;
        for extent in &self.shape {
            match extent {
                Some(extent) => write!(f, "{extent}x")?,
                None => f.write_str("?x")?,
            }
        }
        write!(f, "{}>", self.element)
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
}

/// Where an argument of the function comes from.
#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Buffer(usize),
    Scalar(usize),
    /// A `!hal.buffer` that stands for the storage of this result.
    Storage(usize),
}

/// A function, and how a call's buffers and scalars map to it.
#[derive(Clone, Debug)]
pub(super) struct Signature {
    /// With its `@`, and any quotes.
    pub symbol: String,
    /// With their types.
    pub arguments: Vec<(Source, String)>,
    /// The types of the results.
    pub results: Vec<String>,
    pub buffers: Vec<Slot>,
    /// The types of the scalars.
    pub scalars: Vec<String>,
}

/// The name in a function's header.
pub(super) fn function_name(header: &str) -> Option<&str> {
    let (symbol, _) = split_at(header.strip_prefix(PUBLIC)?, b'(')?;
    Some(symbol.strip_prefix('@')?.trim_matches('"'))
}

/// A type, and the attributes after it.
fn split_type(text: &str) -> (&str, &str) {
    split_at(text, b' ').unwrap_or((text, ""))
}

/// The symbol, the arguments and the results.
fn split_header(header: &str) -> Option<(&str, Vec<&str>, Vec<&str>)> {
    let header = header.strip_prefix(PUBLIC)?;
    let (symbol, _) = split_at(header, b'(')?;
    let (arguments, rest) = bracketed(&header[symbol.len()..])?;
    let results = match rest.strip_prefix(" -> ") {
        Some(list) if list.starts_with('(') => items(bracketed(list)?.0),
        Some(single) => vec![split_type(single).0],
        None => Vec::new(),
    };
    Some((symbol, items(arguments), results))
}

/// The result that an argument's attributes tie it to.
fn tied_result(attributes: &str) -> Option<usize> {
    let (_, value) = attributes.split_once("iree.abi.output = ")?;
    value.split([' ', ',', '}']).next()?.parse().ok()
}

fn is_scalar(type_name: &str) -> bool {
    ["i1", "i8", "i16", "i32", "i64", "index", "f32", "f64"].contains(&type_name)
}

fn buffer_type(type_name: &str) -> Result<Tensor, String> {
    Tensor::parse(type_name)
        .filter(|tensor| tensor.element != "index" && elements(&tensor.element).is_some())
        .ok_or_else(|| format!("a call cannot pass the type {type_name}"))
}

impl Signature {
    /// Reads a public function's header, or says why the function cannot be called.
    pub fn parse(header: &str) -> Result<Self, String> {
        let (symbol, arguments, results) =
            split_header(header).ok_or("its header is unreadable")?;
        let mut signature = Self {
            symbol: symbol.into(),
            arguments: Vec::new(),
            results: results.iter().map(|r| split_type(r).0.into()).collect(),
            buffers: Vec::new(),
            scalars: Vec::new(),
        };
        for argument in arguments {
            let (_, typed) = argument.split_once(": ").ok_or("it has no body")?;
            signature.add_argument(typed)?;
        }
        for result in 0..signature.results.len() {
            signature.add_result(result)?;
        }
        Ok(signature)
    }

    fn add_argument(&mut self, typed: &str) -> Result<(), String> {
        let (type_name, attributes) = split_type(typed);
        let source = match tied_result(attributes) {
            Some(result) if result >= self.results.len() || self.slot_of(result).is_some() => {
                return Err(format!("iree.abi.output = {result} names no free result"));
            }
            Some(result) if type_name == "!hal.buffer" => Source::Storage(result),
            None if is_scalar(type_name) => {
                self.scalars.push(type_name.into());
                Source::Scalar(self.scalars.len() - 1)
            }
            result => {
                self.buffers.push(Slot {
                    tensor: buffer_type(type_name)?,
                    argument: Some(self.arguments.len()),
                    result,
                });
                Source::Buffer(self.buffers.len() - 1)
            }
        };
        self.arguments.push((source, type_name.into()));
        Ok(())
    }

    fn add_result(&mut self, result: usize) -> Result<(), String> {
        let tensor = match self.results[result].as_str() {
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
            }),
        }
        Ok(())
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
        } else if self.argument.is_some() && !buffer.reads {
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
