//! One C text: the prelude, the types, and all that each entry point uses.

use naga::{AddressSpace, GlobalVariable, Span};
use taskweft_places::Kind;

use super::body::{MOST_ITEM_BYTES, Scope};
use super::constant::{initialiser, zero};
use super::dialect::{Dialect, prelude};
use super::entry::Entry;
use super::place::{Place, at_address};
use super::runs::Runs;
use super::types::{Types, Value};
use crate::wgsl::front::{DivergentLoops, Shader};
use crate::wgsl::refusal::{Result, refuse};
use crate::wgsl::signature::{Signature, symbol};

/// No GPU gives a kernel more unasked.
const MOST_WORKGROUP_BYTES: u32 = 64 << 10;
/// An OpenCL driver for CPUs may put the variables of all of a group's items on one thread's stack.
const MOST_OPENCL_GROUP_BYTES: usize = 4 << 20;

pub(in crate::wgsl) struct Unit {
    dialect: Dialect,
    types: Types,
    text: String,
    entries: usize,
}

/// The variables of one address space, as the members of a struct.
#[derive(Default)]
struct Memory {
    members: String,
    bytes: u32,
}

#[derive(Default)]
struct Memories {
    private: Memory,
    workgroup: Memory,
    /// The initialiser of each private variable.
    initial: Vec<String>,
    /// The C type of the scalars.
    uniform: Option<String>,
}

impl Unit {
    pub fn new(kind: Kind) -> Self {
        Self {
            dialect: Dialect::of(kind),
            types: Types::default(),
            text: String::new(),
            entries: 0,
        }
    }

    pub fn add(
        &mut self,
        shader: &Shader,
        divergent: &DivergentLoops,
        signature: &Signature,
    ) -> Result<()> {
        let (module, prefix) = (&shader.module, format!("k{}_", self.entries));
        self.types.begin(module);
        let mut scope = Scope {
            dialect: self.dialect,
            shader,
            divergent,
            types: &mut self.types,
            prefix: prefix.clone(),
            globals: Vec::new(),
            callees: Vec::new(),
            context: Vec::new(),
            item: String::new(),
            constants: String::new(),
            constant_names: Default::default(),
            constant_bytes: 0,
        };
        let mut memories = Memories::default();
        for (handle, own) in module.global_variables.iter() {
            let span = module.global_variables.get_span(handle);
            let place = memories.add(&mut scope, signature, own, span)?;
            scope.globals.push(place);
        }
        let mut structs = memories.declare(&mut scope, signature);

        let (mut functions, none) = (String::new(), Runs::default());
        for (handle, own) in module.functions.iter() {
            let name = format!("{prefix}f{}", handle.index());
            let (callee, text) = scope
                .body(name, (own, &shader.info[handle]), &none)
                .write()?;
            scope.callees.push(callee);
            functions += &text;
        }
        let own = (&shader.entry().function, shader.info.get_entry_point(0));
        let has_groups = memories.workgroup.bytes > 0;
        let runs = match matches!(self.dialect, Dialect::Host | Dialect::OpenCl)
            && !has_groups
            && !shader.has_barrier()
        {
            true => Runs::of(module, own.0, own.1),
            false => Runs::default(),
        };
        let mut run_finder = None;
        if !runs.sites.is_empty() {
            let body = scope.body(prefix.clone() + "find_run", own, &none);
            let (callee, text) = body.write_run_finder(&runs)?;
            run_finder = Some(callee);
            functions += &text;
        }
        let (main, text) = scope.body(prefix.clone() + "main", own, &runs).write()?;
        check_stack(&scope, signature, main.bytes + memories.private.bytes)?;

        if self.dialect == Dialect::Host {
            let own = memories.private.bytes > 0;
            let own = own.then(|| format!("  {prefix}Private own;\n"));
            let members = own.unwrap_or_default() + &scope.item;
            structs += &format!("typedef struct {{\n  flag is_over;\n{members}}} {prefix}Item;\n");
        }
        let entry = Entry {
            scope: &scope,
            signature,
            symbol: symbol(self.entries),
            main,
            run_finder,
            uniform: memories.uniform,
            initial: memories.initial,
            has_workgroup_memory: has_groups,
        };
        let entry = entry.write()?;
        self.text += &[structs, scope.constants, functions, text, entry].concat();
        self.entries += 1;
        Ok(())
    }

    pub fn finish(self) -> String {
        prelude(self.dialect, &self.types.needs) + &self.types.text + &self.text
    }
}

fn check_stack(scope: &Scope<'_>, signature: &Signature, bytes: u32) -> Result<()> {
    let items: usize = signature.group.iter().product();
    let most = match scope.dialect {
        Dialect::OpenCl => (MOST_OPENCL_GROUP_BYTES / items).min(MOST_ITEM_BYTES as usize),
        _ => MOST_ITEM_BYTES as usize,
    };
    if bytes as usize > most {
        let message = format!(
            "an item's variables take {bytes} bytes, and in a group of {items} may take {most}"
        );
        return refuse(scope.shader.span(), message);
    }
    Ok(())
}

impl Memories {
    fn add(
        &mut self,
        scope: &mut Scope<'_>,
        signature: &Signature,
        own: &GlobalVariable,
        span: Span,
    ) -> Result<Place> {
        let (ty, module) = (scope.types.of(own.ty, span)?, &scope.shader.module);
        let member = format!("g{}", scope.globals.len());
        let add_to = |memory: &mut Memory, most: u32, space: &str| {
            memory.members += &format!("{} {member}; ", ty.name);
            memory.bytes = memory.bytes.saturating_add(ty.size);
            match memory.bytes > most {
                true => refuse(span, format!("the {space} variables may take {most} bytes")),
                false => Ok(()),
            }
        };
        let number = own.binding.as_ref().map(|own| own.binding as usize);
        let buffer = signature
            .buffers
            .iter()
            .find(|own| Some(own.number) == number);
        let text = match (own.space, buffer) {
            (AddressSpace::Storage { .. }, Some(buffer)) => {
                return Ok(Place {
                    length: format!("n{}", buffer.number),
                    is_written: buffer.writes,
                    ..Place::new(at_address(format!("b{}", buffer.number), &ty), own.space)
                });
            }
            (AddressSpace::Uniform, _) => {
                self.uniform = Some(ty.name.clone());
                "(*scalars)".into()
            }
            (AddressSpace::WorkGroup, _) => {
                add_to(&mut self.workgroup, MOST_WORKGROUP_BYTES, "workgroup")?;
                format!("group->v.{member}")
            }
            (AddressSpace::Private, _) => {
                add_to(&mut self.private, MOST_ITEM_BYTES, "private")?;
                let initial = own.init.map(|own| initialiser(module, own, &ty));
                self.initial.push(initial.unwrap_or_else(|| Ok(zero(&ty)))?);
                format!("own->{member}")
            }
            _ => return refuse(span, "this address space is not supported"),
        };
        Ok(Place::new(Value::new(text, &ty), own.space))
    }

    /// Sets the scope's context, and gives the structs that it points to.
    fn declare(&self, scope: &mut Scope<'_>, signature: &Signature) -> String {
        let (prefix, mut text) = (&scope.prefix, String::new());
        for buffer in &signature.buffers {
            scope
                .context
                .push(("GLOBAL char*".into(), format!("b{}", buffer.number)));
            scope
                .context
                .push(("u32".into(), format!("n{}", buffer.number)));
        }
        if let Some(name) = &self.uniform {
            scope
                .context
                .push((format!("const {name}*"), "scalars".into()));
        }
        if self.private.bytes > 0 {
            text += &format!(
                "typedef struct {{ {}}} {prefix}Private;\n",
                self.private.members
            );
            scope
                .context
                .push((format!("{prefix}Private*"), "own".into()));
        }
        if self.workgroup.bytes > 0 {
            let (members, name) = (&self.workgroup.members, format!("{prefix}Variables"));
            text += &format!(
                "typedef struct {{ {members}}} {name};\n\
                 typedef union {{ {name} v; u32 words[(sizeof({name}) + 3) / 4]; }} {prefix}Group;\n"
            );
            scope
                .context
                .push((format!("LOCAL {prefix}Group*"), "group".into()));
        }
        text
    }
}
