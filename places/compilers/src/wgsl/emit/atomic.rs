//! Atomic operations.

use naga::{AddressSpace, AtomicFunction, Scalar, ScalarKind};

use super::body::Body;
use super::dialect::Dialect;
use super::place::Place;
use super::types::{Value, name_of};
use crate::wgsl::refusal::Result;

impl Body<'_, '_> {
    /// Gives the old value. `compare` is what an exchange expects.
    pub fn atomic(
        &mut self,
        place: &Place,
        function: AtomicFunction,
        value: &str,
        compare: Option<&str>,
    ) -> Result<Value> {
        let scalar = place.value.ty.scalar();
        if scalar.kind == ScalarKind::Float {
            return self.unsupported();
        }
        self.scope.types.needs.wide_atomics |= scalar.width == 8;
        let ty = self.scope.types.number(scalar);
        let old = self.temporary(&ty)?;
        self.line(format!("{} = 0;", old.text));
        self.line(format!("if ({}) {{", place.guard()));
        let operation = Operation {
            function,
            scalar,
            memory: &place.value.text,
            old: &old.text,
            value,
            compare,
        };
        self.line(match self.scope.dialect {
            Dialect::Host => operation.on_host(),
            Dialect::CudaAndHip => operation.on_cuda_and_hip(),
            Dialect::OpenCl => operation.on_opencl(place.space),
        });
        self.line("}");
        Ok(old)
    }
}

struct Operation<'a> {
    function: AtomicFunction,
    scalar: Scalar,
    memory: &'a str,
    old: &'a str,
    value: &'a str,
    compare: Option<&'a str>,
}

impl Operation<'_> {
    /// The signed or unsigned type, and the unsigned one.
    fn types(&self) -> (String, String) {
        (name_of(self.scalar), format!("u{}", 8 * self.scalar.width))
    }

    fn new_value(&self) -> String {
        let (Self { old, value, .. }, (own, bits)) = (self, self.types());
        let infix = |sign: &str| format!("({own})(({bits}){old} {sign} ({bits}){value})");
        match (self.function, self.compare) {
            (AtomicFunction::Add, _) => infix("+"),
            (AtomicFunction::Subtract, _) => infix("-"),
            (AtomicFunction::And, _) => infix("&"),
            (AtomicFunction::InclusiveOr, _) => infix("|"),
            (AtomicFunction::ExclusiveOr, _) => infix("^"),
            (AtomicFunction::Min, _) => format!("min_{own}({old}, {value})"),
            (AtomicFunction::Max, _) => format!("max_{own}({old}, {value})"),
            (_, Some(compare)) => format!("{old} == {compare} ? {value} : {old}"),
            (_, None) => (*value).into(),
        }
    }

    /// One thread runs the whole launch.
    fn on_host(&self) -> String {
        let Self { memory, old, .. } = self;
        format!("{old} = {memory}; {memory} = {};", self.new_value())
    }

    fn on_cuda_and_hip(&self) -> String {
        let (
            Self {
                memory, old, value, ..
            },
            (own, bits),
        ) = (self, self.types());
        let call = |name: &str, ty: &str, operands: &str| {
            format!("{old} = ({own})atomic{name}(({ty}*)&{memory}, {operands});")
        };
        let unsigned = |name: &str| call(name, &bits, &format!("({bits}){value}"));
        match (self.function, self.compare) {
            (AtomicFunction::Add, _) => unsigned("Add"),
            (AtomicFunction::Subtract, _) => call("Add", &bits, &format!("0 - ({bits}){value}")),
            (AtomicFunction::And, _) => unsigned("And"),
            (AtomicFunction::InclusiveOr, _) => unsigned("Or"),
            (AtomicFunction::ExclusiveOr, _) => unsigned("Xor"),
            // Early HIP has neither for this type.
            (AtomicFunction::Min | AtomicFunction::Max, _) if self.scalar == Scalar::I64 => {
                let swap = call(
                    "CAS",
                    &bits,
                    &format!("(u64){old}, (u64){}", self.new_value()),
                );
                format!("for (;;) {{ i64 guess = {old}; {swap} if ({old} == guess) break; }};")
            }
            (AtomicFunction::Min, _) => call("Min", &own, value),
            (AtomicFunction::Max, _) => call("Max", &own, value),
            (_, Some(compare)) => {
                call("CAS", &bits, &format!("({bits}){compare}, ({bits}){value}"))
            }
            (_, None) => unsigned("Exch"),
        }
    }

    fn on_opencl(&self, space: AddressSpace) -> String {
        let (
            Self {
                memory, old, value, ..
            },
            (own, _),
        ) = (self, self.types());
        let name = match (self.function, self.compare) {
            (AtomicFunction::Add, _) => "add",
            (AtomicFunction::Subtract, _) => "sub",
            (AtomicFunction::And, _) => "and",
            (AtomicFunction::InclusiveOr, _) => "or",
            (AtomicFunction::ExclusiveOr, _) => "xor",
            (AtomicFunction::Min, _) => "min",
            (AtomicFunction::Max, _) => "max",
            (_, Some(_)) => "cmpxchg",
            (_, None) => "xchg",
        };
        let family = if self.scalar.width == 8 {
            "atom"
        } else {
            "atomic"
        };
        let space = if space == AddressSpace::WorkGroup {
            "LOCAL"
        } else {
            "GLOBAL"
        };
        let compare = self.compare.map(|compare| format!("({own}){compare}, "));
        let operands = format!("{}({own}){value}", compare.unwrap_or_default());
        format!("{old} = {family}_{name}((volatile {space} {own}*)&{memory}, {operands});")
    }
}
