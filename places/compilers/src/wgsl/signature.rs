//! What an entry point takes, and the check of a launch against that.

use taskweft_places::{Argument, Dimensions, Element, Scalar};

/// The lengths of arrays and of axes stay below this, so that a negative index is out of bounds.
pub(crate) const INDEX_LIMIT: usize = 1 << 31;

/// Rust has no `f16`.
pub(super) const HALF: Element = Element::Other(2);

/// The function of the C text that stands for the `nth` entry point.
pub(crate) fn symbol(nth: usize) -> String {
    format!("taskweft_wgsl_{nth}")
}

/// An entry point, as a launch sees it. It holds nothing of the C text.
#[derive(Debug)]
pub(crate) struct Signature {
    pub(crate) entry: String,
    pub(super) group: [usize; 3],
    /// The buffers that it uses, by their numbers.
    pub(super) buffers: Vec<Buffer>,
    /// The numbers of the module's other buffers, which a task may give or leave out.
    pub(super) unused: Vec<usize>,
    /// The uniform struct that it uses, or else all that the module has.
    pub(super) uniforms: Vec<Uniform>,
    pub(super) uses_uniform: bool,
}

#[derive(Debug)]
pub(super) struct Buffer {
    pub number: usize,
    pub variable: Variable,
    pub reads: bool,
    pub writes: bool,
}

#[derive(Debug)]
pub(super) struct Uniform {
    pub number: usize,
    /// Each with its offset.
    pub members: Vec<(Variable, usize)>,
    pub size: usize,
}

#[derive(Debug)]
pub(super) struct Variable {
    /// Its name, type and position, for errors.
    pub label: String,
    pub layout: Layout,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Layout {
    /// Its bytes, without those of a runtime-sized array.
    pub size: usize,
    /// The same with the padding that follows a `vec3`.
    pub padded_size: usize,
    /// That of the array or matrix that it is, or of the runtime-sized array that it ends in.
    pub stride: Option<usize>,
    pub is_runtime_sized: bool,
    /// Each type of number in it, once.
    pub numbers: Vec<Element>,
    /// Whether padding lies between those.
    pub has_gaps: bool,
}

impl Layout {
    /// That of its widest number.
    pub fn alignment(&self) -> usize {
        self.numbers.iter().map(|own| own.size()).max().unwrap_or(1)
    }

    /// The elements of its runtime-sized array, in so many bytes.
    pub fn length(&self, bytes: usize) -> usize {
        let stride = self.stride.filter(|_| self.is_runtime_sized);
        stride.map_or(0, |stride| bytes.saturating_sub(self.size) / stride)
    }

    fn has_header(&self) -> bool {
        self.is_runtime_sized && self.size > 0
    }

    fn holds(&self, element: Element, bytes: usize) -> bool {
        let is_it = |&own: &Element| own == element || (own, element) == (HALF, Element::U16);
        let is_whole = |size| size == bytes && (self.has_header() || !self.is_runtime_sized);
        match element {
            _ if self.numbers.iter().all(is_it) && !self.has_gaps => true,
            // No Rust type has a header and a tail.
            _ if self.has_header() && self.numbers.iter().any(is_it) => true,
            Element::Other(_) => self.stride == Some(element.size()) || is_whole(element.size()),
            _ => false,
        }
    }

    fn check_size(&self, bytes: usize) -> Result<(), String> {
        let (size, stride) = (self.size, self.stride.unwrap_or(1));
        Err(match self.is_runtime_sized {
            false if bytes != size && bytes != self.padded_size => format!("takes {size} bytes"),
            true if bytes < size => format!("takes at least {size} bytes"),
            true if size == 0 && !bytes.is_multiple_of(stride) => {
                format!("takes a multiple of {stride} bytes")
            }
            true if self.length(bytes) >= INDEX_LIMIT => {
                format!("takes fewer than {INDEX_LIMIT} elements")
            }
            _ => return Ok(()),
        })
    }
}

impl Signature {
    /// The uniform struct, if the entry point uses one.
    pub(super) fn uniform(&self) -> Option<&Uniform> {
        self.uniforms.first().filter(|_| self.uses_uniform)
    }

    pub(super) fn check(&self, buffers: &[Argument], scalars: &[Scalar]) -> Result<(), String> {
        self.check_count(buffers.len())?;
        for buffer in &self.buffers {
            buffer.check(&buffers[buffer.number])?;
        }
        if scalars.is_empty() && !self.uses_uniform {
            return Ok(());
        }
        let mut outcome = None;
        for uniform in &self.uniforms {
            if uniform.number == buffers.len() && outcome != Some(Ok(())) {
                outcome = Some(uniform.check(scalars));
            }
        }
        outcome.unwrap_or_else(|| {
            let (given, next) = (Scalar::values(scalars).count(), buffers.len());
            Err(format!(
                "it was given {given} scalars, but has no `var<uniform>` at binding {next}"
            ))
        })
    }

    fn check_count(&self, given: usize) -> Result<(), String> {
        let least = self.buffers.last().map_or(0, |last| last.number + 1);
        let wanted = match self.uniform() {
            Some(uniform) => uniform.number,
            None if (least..given).all(|number| self.unused.contains(&number)) => given.max(least),
            None => least,
        };
        if wanted != given {
            return Err(format!("it takes {wanted} buffers, but was given {given}"));
        }
        Ok(())
    }

    /// The launch in whole groups.
    pub(super) fn dimensions(&self, asked: Dimensions) -> Result<Dimensions, String> {
        let group = self.group;
        if let Some(other) = asked.group.filter(|&other| other != group) {
            return Err(format!(
                "its @workgroup_size is {group:?}, but the task's group size is {other:?}"
            ));
        }
        if asked.shared_bytes > 0 {
            return Err("WGSL has no dynamic shared memory: use a `var<workgroup>`".into());
        }
        let mut items = asked.items;
        for (items, size) in items.iter_mut().zip(group) {
            *items = (items.checked_next_multiple_of(size))
                .filter(|&whole| whole < INDEX_LIMIT)
                .ok_or_else(|| {
                    format!("an axis takes fewer than {INDEX_LIMIT} items, but has {items}")
                })?;
        }
        Ok(Dimensions {
            items,
            group: Some(group),
            shared_bytes: 0,
        })
    }
}

impl Buffer {
    fn check(&self, given: &Argument) -> Result<(), String> {
        let (number, Variable { label, layout }) = (self.number, &self.variable);
        let is_other = |_: &_| !layout.holds(given.element, given.bytes);
        let problem = if let Some(own) = given.rust_type.filter(is_other) {
            let (name, size) = ((own.name)(), own.size);
            let apart = (layout.stride).map(|stride| format!(", not elements of {stride}"));
            let apart = apart.filter(|_| layout.stride != Some(size));
            format!("holds {name} ({size} bytes{})", apart.unwrap_or_default())
        } else if let Err(wanted) = layout.check_size(given.bytes) {
            format!("has {} bytes, where it {wanted}", given.bytes)
        } else if self.writes && !given.writes {
            "is written, though the task only reads it".into()
        } else if self.reads && !self.writes && !given.reads && given.rust_type.is_some() {
            "is only read, though the task overwrites it".into()
        } else {
            return Ok(());
        };
        Err(format!("buffer {number} is {label}, but {problem}"))
    }
}

impl Uniform {
    fn check(&self, scalars: &[Scalar]) -> Result<(), String> {
        let values = Scalar::values(scalars);
        let (wanted, given) = (self.members.len(), values.clone().count());
        if wanted != given {
            return Err(format!("it takes {wanted} scalars, but was given {given}"));
        }
        for (index, ((member, _), value)) in self.members.iter().zip(values).enumerate() {
            let (Variable { label, layout }, size) = (member, value.rust_type.size);
            if !layout.holds(value.element(), size) || layout.check_size(size).is_err() {
                let name = (value.rust_type.name)();
                return Err(format!(
                    "scalar {index} is {label}, but was given {name} ({size} bytes)"
                ));
            }
        }
        Ok(())
    }
}
