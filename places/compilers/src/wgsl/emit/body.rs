//! The state of a function that is being written: its variables and its text.
//!
//! On the host one thread runs a whole workgroup. A function that reaches a barrier is *resumable* there:
//! it returns 1 at the barrier, and goes on behind it when it is called again. What must last meanwhile
//! lies in the item's struct `it`. WGSL has no recursion, so one such struct serves all functions.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use naga::valid::FunctionInfo;
use naga::{Expression, Function, Handle, Scalar, Span};

use super::dialect::Dialect;
use super::place::Place;
use super::runs::Runs;
use super::types::{Type, Types, Value};
use crate::wgsl::front::{DivergentLoops, Shader};
use crate::wgsl::refusal::{Result, refuse};

/// What an item's variables may take. They lie on a thread's stack, on the host and on PoCL.
pub(super) const MOST_ITEM_BYTES: u32 = 64 << 10;
/// A device's constant memory may be no larger.
const MOST_CONSTANT_BYTES: u32 = 64 << 10;
/// Temporaries up to the size of a matrix live in registers, and count only by [`Body::count_kept`].
const SMALL: u32 = 128;

#[derive(Clone)]
pub(super) enum Operand {
    Value(Value),
    Pointer(Place),
}

/// A function that has been written.
#[derive(Clone)]
pub(super) struct Callee {
    pub name: String,
    pub is_resumable: bool,
    /// Whether it reaches a barrier or a loop.
    pub has_cuts: bool,
    /// What its variables take, with those of each of its calls.
    pub bytes: u32,
}

impl Callee {
    /// Where a resumable function has a variable.
    pub fn field(&self, name: &str) -> String {
        format!("it->{}_{name}", self.name)
    }

    /// The statements that make the next call of a resumable function a new one, with these arguments.
    pub fn start(&self, arguments: &[(String, String)]) -> String {
        let all = arguments.iter();
        let all = all.map(|(name, value)| format!("{} = {value}; ", self.field(name)));
        format!("{}{} = 0;", String::from_iter(all), self.field("at"))
    }
}

/// What the functions of one entry point share.
pub(super) struct Scope<'a> {
    pub dialect: Dialect,
    pub shader: &'a Shader,
    pub divergent: &'a DivergentLoops,
    pub types: &'a mut Types,
    /// Starts each of its names that the whole text sees.
    pub prefix: String,
    /// By handle.
    pub globals: Vec<Place>,
    /// By handle.
    pub callees: Vec<Callee>,
    /// The C type and the name of each parameter through which a function reaches the globals.
    pub context: Vec<(String, String)>,
    /// The members of `it`.
    pub item: String,
    pub constants: String,
    /// By their types and initialisers.
    pub constant_names: HashMap<String, String>,
    pub constant_bytes: u32,
}

impl Scope<'_> {
    /// The expression that calls a function, with the name and the value of each parameter.
    pub fn call(&self, callee: &Callee, arguments: &[(String, String)]) -> String {
        let mut all: Vec<&str> = self.context.iter().map(|(_, name)| &**name).collect();
        match callee.is_resumable {
            true => all.push("it"),
            false => all.extend(arguments.iter().map(|(_, value)| &**value)),
        }
        format!("{}({})", callee.name, all.join(", "))
    }

    /// `initialiser` is not asked for a type that is too large.
    pub fn constant(
        &mut self,
        ty: &Rc<Type>,
        span: Span,
        initialiser: impl FnOnce() -> Result<String>,
    ) -> Result<Value> {
        let too_large = || {
            let most = MOST_CONSTANT_BYTES;
            refuse(
                span,
                format!("the constants may take {most} bytes: put this one in a buffer"),
            )
        };
        if ty.size > MOST_CONSTANT_BYTES {
            return too_large();
        }
        let initialiser = initialiser()?;
        if ty.parts() == 0 {
            return Ok(Value::new(initialiser, ty));
        }
        let next = format!("{}c{}", self.prefix, self.constant_names.len());
        let key = format!("{} {initialiser}", ty.name);
        let name = self.constant_names.entry(key).or_insert_with(|| {
            self.constants += &format!("CONSTANT {} {next} = {initialiser};\n", ty.name);
            self.constant_bytes += ty.size;
            next
        });
        match self.constant_bytes > MOST_CONSTANT_BYTES {
            true => too_large(),
            false => Ok(Value::new(&**name, ty)),
        }
    }
}

pub(super) struct Body<'a, 's> {
    pub scope: &'a mut Scope<'s>,
    pub function: &'s Function,
    pub info: &'s FunctionInfo,
    pub own: Callee,
    /// By expression, once it has been emitted.
    pub operands: Vec<Option<Operand>>,
    /// The expressions that a `continue` may pass over, which have no value in their loop's continuing block.
    pub bypassed: HashSet<Handle<Expression>>,
    /// The last expression before the latest cut. naga numbers them in the order of the source.
    pub before_cut: Option<usize>,
    /// The expressions that have been used behind a cut.
    pub kept: HashSet<Handle<Expression>>,
    pub arguments: Vec<Operand>,
    pub locals: Vec<Place>,
    pub runs: &'a Runs,
    /// Of the statement or expression at hand.
    pub span: Span,
    /// Whether a barrier may come between a new variable and its uses.
    pub must_last: bool,
    /// The labels at which a resumable function goes on.
    pub resumptions: Vec<usize>,
    pub declarations: String,
    pub text: String,
    pub depth: usize,
    pub names: usize,
}

impl Body<'_, '_> {
    pub fn line(&mut self, line: impl AsRef<str>) {
        let line = line.as_ref();
        self.depth -= usize::from(line.starts_with('}'));
        self.text += &format!("{:1$}{line}\n", "", 2 * self.depth.min(32));
        self.depth += usize::from(line.ends_with('{'));
    }

    /// A number for a variable or a label.
    pub fn fresh(&mut self) -> usize {
        self.names += 1;
        self.names
    }

    /// Declares a variable at the function's start, where no jump passes it.
    pub fn declare(&mut self, c_type: &str, name: &str) -> String {
        if self.own.is_resumable && self.must_last {
            self.scope.item += &format!("  {c_type} {}_{name};\n", self.own.name);
            return self.own.field(name);
        }
        self.declarations += &format!("  {c_type} {name};\n");
        name.into()
    }

    pub fn count_value(&mut self, ty: &Type) -> Result<()> {
        self.count(if ty.size > SMALL { ty.size } else { 0 })
    }

    /// An OpenCL driver for CPUs cuts a kernel at barriers and loops, and runs each piece for all items.
    pub fn cut(&mut self) {
        if self.scope.dialect == Dialect::OpenCl {
            self.own.has_cuts = true;
            self.before_cut = self.operands.iter().rposition(Option::is_some);
        }
    }

    /// What is used behind a cut lies on the stack, once for each item.
    pub fn count_kept(&mut self, handle: Handle<Expression>, operand: &Operand) -> Result<()> {
        if Some(handle.index()) > self.before_cut || !self.kept.insert(handle) {
            return Ok(());
        }
        self.count(match operand {
            Operand::Value(own) if own.ty.size > SMALL => 0,
            Operand::Value(own) => own.ty.size,
            Operand::Pointer(own) => 8 * own.guards.len() as u32,
        })
    }

    pub fn temporary(&mut self, ty: &Rc<Type>) -> Result<Value> {
        self.count_value(ty)?;
        let name = format!("v{}", self.fresh());
        Ok(Value::new(self.declare(&ty.name, &name), ty))
    }

    /// A variable for an expression's value.
    pub fn result(&mut self, handle: Handle<Expression>) -> Result<Value> {
        let (ty, module) = (&self.info[handle].ty, &self.scope.shader.module);
        let ty = self.scope.types.resolve(ty, module, self.span)?;
        self.temporary(&ty)
    }

    /// Adds to what an item's variables take.
    pub fn count(&mut self, bytes: u32) -> Result<()> {
        self.own.bytes = self.own.bytes.saturating_add(bytes);
        if self.own.bytes > MOST_ITEM_BYTES {
            let message = format!(
                "an item's variables may take {MOST_ITEM_BYTES} bytes, with those of each call"
            );
            return refuse(self.span, message);
        }
        Ok(())
    }

    /// Sets each number of a variable from one of its working type.
    pub fn assign(&mut self, to: &Value, lanes: Vec<String>) -> Result<()> {
        let numbers = to.numbers();
        if numbers.len() != lanes.len() {
            return self.unsupported();
        }
        for (number, lane) in numbers.into_iter().zip(lanes) {
            self.line(match number.ty.scalar() {
                Scalar::F16 => format!("{} = narrow({lane});", number.text),
                _ => format!("{} = {lane};", number.text),
            });
        }
        Ok(())
    }

    pub fn unsupported<T>(&self) -> Result<T> {
        refuse(self.span, "this operation is not supported")
    }
}
