//! Statements.

use naga::proc::any_statement;
use naga::{
    AtomicFunction, Barrier, Block, Expression, Function, Handle, Statement, SwitchCase,
    SwitchValue,
};

use super::body::{Body, Operand, Scope};
use super::dialect::Dialect;
use super::place::Place;
use super::types::{Form, Value};
use crate::wgsl::refusal::Result;

/// What a call counts for among an item's variables, so that inlining them all has a bound too.
const CALL_BYTES: u32 = 4;
/// Clang takes 256 nested braces. WGSL's own may be 127, but a chain of `else if`s has no limit.
const MOST_ELSE_DEPTH: usize = 64;

/// What the statements of a block know of those around it.
#[derive(Clone, Copy, Default)]
pub(super) struct Around {
    /// The label of the innermost loop's continuing block.
    continuing: usize,
    /// Whether that block sees this one's variables, and has a barrier.
    pauses_later: bool,
}

impl Scope<'_> {
    /// Whether the host leaves the function within this statement, to run the other items.
    pub fn pauses(&self, statement: &Statement) -> bool {
        let mut is_pause = |statement: &Statement| match statement {
            Statement::ControlBarrier(_) | Statement::WorkGroupUniformLoad { .. } => true,
            Statement::Call { function, .. } => self.callees[function.index()].is_resumable,
            _ => false,
        };
        let blocks: Vec<&Block> = match statement {
            _ if self.dialect != Dialect::Host => return false,
            Statement::Block(block) => vec![block],
            Statement::If { accept, reject, .. } => vec![accept, reject],
            Statement::Switch { cases, .. } => cases.iter().map(|case| &case.body).collect(),
            Statement::Loop {
                body, continuing, ..
            } => vec![body, continuing],
            _ => return is_pause(statement),
        };
        (blocks.into_iter()).any(|block| any_statement(block, &mut is_pause))
    }
}

impl Body<'_, '_> {
    pub fn block(&mut self, block: &Block, around: Around) -> Result<()> {
        let last_pause = block.iter().rposition(|own| self.scope.pauses(own));
        for (index, (statement, &span)) in block.span_iter().enumerate() {
            self.span = if span.is_defined() { span } else { self.span };
            self.must_last = around.pauses_later || last_pause >= Some(index);
            let inside = Around {
                pauses_later: false,
                ..around
            };
            self.statement(statement, inside)?;
        }
        Ok(())
    }

    fn statement(&mut self, statement: &Statement, around: Around) -> Result<()> {
        match *statement {
            Statement::Emit(ref range) => range.clone().try_for_each(|own| self.emit(own))?,
            Statement::Block(ref block) => self.block(block, around)?,
            Statement::If {
                condition,
                ref accept,
                ref reject,
            } => self.branch(condition, [accept, reject], around)?,
            Statement::Switch {
                selector,
                ref cases,
            } => self.switch(selector, cases, around)?,
            Statement::Loop {
                ref body,
                ref continuing,
                break_if,
            } => self.repeat(body, continuing, break_if)?,
            Statement::Break => self.line("break;"),
            Statement::Continue => self.line(format!("goto next{};", around.continuing)),
            Statement::Return { value } => {
                let value = value.map(|own| self.value(own)).transpose()?;
                self.leave(value.as_ref());
            }
            Statement::ControlBarrier(flags) => self.barrier(flags)?,
            Statement::Store { pointer, value } => {
                let place = self.place(pointer)?;
                self.write_to(&place, value)?;
            }
            Statement::Atomic {
                pointer,
                fun,
                value,
                result,
            } => self.update(pointer, fun, value, result)?,
            Statement::WorkGroupUniformLoad { pointer, result } => {
                let (place, value) = (self.place(pointer)?, self.result(result)?);
                self.barrier(Barrier::WORK_GROUP)?;
                self.load(&value, &place);
                self.barrier(Barrier::WORK_GROUP)?;
                self.operands[result.index()] = Some(Operand::Value(value));
            }
            Statement::Call {
                function,
                ref arguments,
                result,
            } => self.call(function, arguments, result)?,
            _ => return self.unsupported(),
        }
        Ok(())
    }

    fn branch(
        &mut self,
        on: Handle<Expression>,
        [accept, reject]: [&Block; 2],
        around: Around,
    ) -> Result<()> {
        let condition = self.value(on)?.text;
        if let Some(own) = self.short_circuit(accept, reject) {
            self.block(accept, around)?;
            let result = self.place(own.result)?.value.text;
            let sign = if own.otherwise { "|= !" } else { "&= " };
            self.line(format!("{result} {sign}{condition};"));
            return Ok(());
        }
        self.line(format!("if ({condition}) {{"));
        self.block(accept, around)?;
        if !reject.is_empty() && self.depth > MOST_ELSE_DEPTH {
            let label = self.fresh();
            self.line(format!("goto end{label};"));
            self.line("}");
            self.block(reject, around)?;
            self.line(format!("end{label}:;"));
            return Ok(());
        } else if !reject.is_empty() {
            self.line("} else {");
            self.block(reject, around)?;
        }
        self.line("}");
        Ok(())
    }

    fn switch(
        &mut self,
        on: Handle<Expression>,
        cases: &[SwitchCase],
        around: Around,
    ) -> Result<()> {
        let selector = self.value(on)?;
        if selector.ty.size != 4 {
            return self.unsupported();
        }
        self.line(format!("switch ((u32){}) {{", selector.text));
        for case in cases {
            self.line(match case.value {
                SwitchValue::I32(own) => format!("case {}u:;", own.cast_unsigned()),
                SwitchValue::U32(own) => format!("case {own}u:;"),
                SwitchValue::Default => "default:;".into(),
            });
            self.block(&case.body, around)?;
            if !case.fall_through {
                self.line("break;");
            }
        }
        self.line("}");
        Ok(())
    }

    /// A compiler may take it that every loop ends, and drop the bounds checks behind one that does not.
    /// So each does end, after some 2^64 passes. Where it can tell that a loop ends sooner, it drops the count.
    fn repeat(
        &mut self,
        body: &Block,
        continuing: &Block,
        break_if: Option<Handle<Expression>>,
    ) -> Result<()> {
        self.cut();
        let label = self.fresh();
        let left = self.declare("u64", &format!("left{label}"));
        // PoCL 7 runs a loop in step for all items if its first exit is uniform, whatever the others are.
        let is_divergent =
            self.scope.dialect == Dialect::OpenCl && self.scope.divergent.contains(body);
        let end = if is_divergent { "get_local_id(0)" } else { "0" };
        self.line(format!(
            "for ({left} = ~(u64)0; {left} != {end}; {left}--) {{"
        ));
        let around = Around {
            continuing: label,
            pauses_later: continuing.iter().any(|own| self.scope.pauses(own)),
        };
        self.block(body, around)?;
        self.line(format!("next{label}:;"));
        self.note_bypassed(body);
        self.block(continuing, around)?;
        if let Some(condition) = break_if {
            let condition = self.value(condition)?;
            self.line(format!("if ({}) break;", condition.text));
        }
        self.line("}");
        Ok(())
    }

    /// naga lets a continuing block use what a `continue` has passed over, which C would leave undefined.
    fn note_bypassed(&mut self, body: &Block) {
        for statement in body.iter().skip_while(|own| !continues(own)) {
            match *statement {
                Statement::Emit(ref range) => self.bypassed.extend(range.clone()),
                Statement::Call { result, .. } | Statement::Atomic { result, .. } => {
                    self.bypassed.extend(result)
                }
                Statement::WorkGroupUniformLoad { result, .. } => self.bypassed.extend([result]),
                _ => {}
            }
        }
    }

    pub fn leave(&mut self, value: Option<&Value>) {
        self.line(match (value, self.own.is_resumable) {
            (Some(own), true) => format!("{} = {}; return 0;", self.own.field("result"), own.text),
            (Some(own), false) => format!("return {};", own.text),
            (None, true) => "return 0;".into(),
            (None, false) => "return;".into(),
        });
    }

    /// A new label, and the statement that pauses so as to go on there.
    fn pause(&mut self) -> (String, String) {
        let label = self.fresh();
        self.resumptions.push(label);
        let at = self.own.field("at");
        (
            format!("resume{label}:;"),
            format!("{{ {at} = {label}; return 1; }}"),
        )
    }

    fn barrier(&mut self, flags: Barrier) -> Result<()> {
        let fence = match flags {
            Barrier::WORK_GROUP => "LOCAL",
            Barrier::STORAGE => "GLOBAL",
            _ => return self.unsupported(),
        };
        self.cut();
        match self.scope.dialect {
            Dialect::Host => {
                let (label, pause) = self.pause();
                self.line(format!("{pause} {label}"));
            }
            Dialect::CudaAndHip => self.line("__syncthreads();"),
            Dialect::OpenCl => self.line(format!("barrier(CLK_{fence}_MEM_FENCE);")),
        }
        Ok(())
    }

    pub fn write_to(&mut self, place: &Place, value: Handle<Expression>) -> Result<()> {
        if let Form::Atomic(_) = place.value.ty.form {
            let (value, exchange) = (
                self.value(value)?,
                AtomicFunction::Exchange { compare: None },
            );
            return self.atomic(place, exchange, &value.text, None).map(drop);
        }
        let value = match self.function.expressions[value] {
            Expression::ZeroValue(_) => None,
            _ => Some(self.value(value)?),
        };
        self.store(place, value.as_ref());
        Ok(())
    }

    fn update(
        &mut self,
        pointer: Handle<Expression>,
        function: AtomicFunction,
        value: Handle<Expression>,
        result: Option<Handle<Expression>>,
    ) -> Result<()> {
        let (place, value) = (self.place(pointer)?, self.value(value)?);
        let compare = match function {
            AtomicFunction::Exchange { compare: Some(own) } => Some(self.value(own)?.text),
            _ => None,
        };
        let mut old = self.atomic(&place, function, &value.text, compare.as_deref())?;
        let Some(result) = result else { return Ok(()) };
        if let Some(compare) = compare {
            let lanes = vec![old.text.clone(), format!("{} == {compare}", old.text)];
            old = self.result(result)?;
            self.assign(&old, lanes)?;
        }
        self.operands[result.index()] = Some(Operand::Value(old));
        Ok(())
    }

    fn call(
        &mut self,
        function: Handle<Function>,
        given: &[Handle<Expression>],
        result: Option<Handle<Expression>>,
    ) -> Result<()> {
        let callee = self.scope.callees[function.index()].clone();
        self.count(callee.bytes + CALL_BYTES)?;
        if callee.has_cuts {
            self.cut();
        }
        let mut arguments = Vec::new();
        for (index, &own) in given.iter().enumerate() {
            match self.operand(own)? {
                Operand::Value(own) => arguments.push((format!("a{index}"), own.text)),
                Operand::Pointer(own) => arguments.extend([
                    (
                        format!("a{index}"),
                        format!("{} ? &{} : 0", own.guard(), own.value.text),
                    ),
                    (format!("a{index}_ok"), own.guard()),
                ]),
            }
        }
        let mut call = self.scope.call(&callee, &arguments);
        if callee.is_resumable {
            let (label, pause) = self.pause();
            self.line(callee.start(&arguments));
            self.line(format!("{label} if ({call}) {pause}"));
            call = callee.field("result");
        }
        if let Some(result) = result {
            let value = self.result(result)?;
            self.line(format!("{} = {call};", value.text));
            self.operands[result.index()] = Some(Operand::Value(value));
        } else if !callee.is_resumable {
            self.line(format!("{call};"));
        }
        Ok(())
    }
}

/// Whether it holds a `continue` of the loop around it.
fn continues(statement: &Statement) -> bool {
    let within = |block: &Block| block.iter().any(continues);
    match statement {
        Statement::Continue => true,
        Statement::Block(block) => within(block),
        Statement::If { accept, reject, .. } => within(accept) || within(reject),
        Statement::Switch { cases, .. } => cases.iter().any(|case| within(&case.body)),
        _ => false,
    }
}
