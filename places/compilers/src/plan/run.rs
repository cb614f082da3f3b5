//! Interprets a plan for one call.

use std::any::Any;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use taskweft_places::locking::lock;
use taskweft_places::{Dimensions, Fault, FaultKind, Pattern, Scalar};

use super::code::{Instruction, Part, Plan, Register, Routine};
use super::memory::{Memory, Range, Value};
use super::numbers::Format;
use super::stage::{Draft, Reader, Stage, Step};
use crate::blob::Blob;

/// A stage ends after so many instructions, so that a long loop holds no thread and little memory.
const MOST_INSTRUCTIONS: usize = 1 << 18;
/// A range of at most so many bytes is read whole, since its other numbers are often read next.
const SMALL_READ: usize = 4096;

type Outcome<T = ()> = Result<T, String>;

/// One call of a function, or of a module's initialisers.
pub struct Run {
    plan: Arc<Plan>,
    routine: usize,
    /// What its failures start with.
    name: Arc<str>,
    has_begun: bool,
    next: usize,
    registers: Vec<Value>,
    /// Those that it may change: all for an initialiser, and else the mutable ones.
    pub(super) globals: HashMap<usize, Value>,
    /// The last range that was read, until a step may have changed it.
    window: Option<(Range, Arc<OnceLock<Vec<u8>>>)>,
    /// What is read after the last step.
    status: Option<(Range, Reader)>,
    draft: Draft,
    released: Vec<Arc<Memory>>,
    results: Vec<u64>,
}

fn failure(name: &str, reason: &str) -> Fault {
    Fault::new(FaultKind::Failed, format!("{name} failed: {reason}"))
}

impl Run {
    pub(crate) fn new(
        plan: &Arc<Plan>,
        routine: usize,
        name: Arc<str>,
        arguments: impl IntoIterator<Item = Value>,
    ) -> Self {
        let code = &plan.routines[routine];
        let mut registers = code.registers.clone();
        for (&register, value) in code.arguments.iter().zip(arguments) {
            registers[register] = value;
        }
        Self {
            plan: plan.clone(),
            routine,
            name,
            next: 0,
            registers,
            globals: HashMap::new(),
            has_begun: false,
            window: None,
            status: None,
            draft: Draft::default(),
            released: Vec::new(),
            results: Vec::new(),
        }
    }

    /// Has the last stage fail if it leaves anything but zero in a range of four bytes.
    pub(crate) fn watch(
        &mut self,
        status: Range,
        explain: impl Fn(i32) -> String + Send + Sync + 'static,
    ) {
        let name = self.name.clone();
        let check = move |bytes: &[u8]| match bytes.first_chunk().copied().map(i32::from_le_bytes) {
            None | Some(0) => Ok(()),
            Some(code) => Err(failure(&name, &explain(code))),
        };
        self.status = Some((status, Arc::new(check)));
    }

    /// If it uses mutable globals, where its launcher keeps what makes such runs take turns. A turn lasts
    /// from before the first stage until the run is [finished](Self::finish) or dropped.
    pub fn turns(&self) -> Option<&OnceLock<Box<dyn Any + Send + Sync>>> {
        let has_state = !self.plan.routines[self.routine].mutable.is_empty();
        has_state.then_some(&self.plan.turns)
    }

    /// Leaves the mutable globals to the next call, once the last stage has succeeded. Without this, that
    /// call finds them as the initialisers made them.
    pub fn finish(&mut self) {
        if self.turns().is_some() {
            let globals = std::mem::take(&mut self.globals);
            *lock(&self.plan.state) = globals;
        }
    }

    /// What the initialisers left in a global.
    fn initial(&self, global: usize) -> Value {
        let globals = self.plan.globals.get();
        globals.map_or(Value::Nothing, |own| own.values[global].clone())
    }

    /// Takes the mutable globals over, and copies those that no call has left.
    fn take_state(&mut self, mutable: &BTreeSet<usize>) -> Outcome {
        let state = std::mem::take(&mut *lock(&self.plan.state));
        self.globals = state;
        for &global in mutable {
            if !self.globals.contains_key(&global) {
                let value = match self.initial(global) {
                    Value::Range(range) => Value::Range(self.copy_of(&range)?),
                    other => other,
                };
                self.globals.insert(global, value);
            }
        }
        Ok(())
    }

    /// The numbers that the function has returned, once its last stage is made.
    pub fn results(&self) -> &[u64] {
        &self.results
    }

    /// Goes on to the end, or until the host must hear from the device. The stage before has completed.
    pub fn next_stage(&mut self) -> Result<Stage, Fault> {
        self.advance().map_err(|why| failure(&self.name, &why))
    }

    fn advance(&mut self) -> Outcome<Stage> {
        let plan = self.plan.clone();
        let routine = &plan.routines[self.routine];
        if !std::mem::replace(&mut self.has_begun, true) && !routine.mutable.is_empty() {
            self.take_state(&routine.mutable)?;
        }
        for _ in 0..MOST_INSTRUCTIONS {
            let Some(instruction) = routine.instructions.get(self.next) else {
                break;
            };
            match *instruction {
                Instruction::Jump(label) => self.next = routine.labels[label],
                Instruction::JumpUnless(condition, label) if self.number(condition)? == 0 => {
                    self.next = routine.labels[label];
                }
                Instruction::Load(result, format, at) => match self.load(format, at)? {
                    Some(number) => {
                        self.registers[result] = Value::Number(number);
                        self.next += 1;
                    }
                    None => break,
                },
                _ => {
                    if let Err(why) = self.execute(instruction) {
                        return Err(self.failed_assertion(routine).unwrap_or(why));
                    }
                    self.next += 1;
                }
            }
        }
        let is_last = self.next == routine.instructions.len();
        if is_last {
            let numbers = routine.results.iter().map(|&result| self.number(result));
            self.results = numbers.flatten().collect();
            if let Some((status, check)) = self.status.take() {
                let status = self.draft.span(&status, false)?;
                self.push(Step::Read(status, check));
            }
            (self.registers, self.window) = (Vec::new(), None);
        }
        let released: HashSet<_> = self.released.iter().map(Arc::as_ptr).collect();
        let is_released = |memory: &Arc<Memory>| released.contains(&Arc::as_ptr(memory));
        for value in &mut self.registers {
            if value.memory().is_some_and(is_released) {
                *value = Value::Nothing;
            }
        }
        self.released.clear();
        std::mem::take(&mut self.draft).finish(plan, is_last)
    }

    /// IREE may move a command ahead of the assertion that guards it, whose message says more.
    fn failed_assertion(&mut self, routine: &Routine) -> Option<String> {
        for (position, instruction) in routine.instructions.iter().enumerate().skip(self.next) {
            match instruction {
                Instruction::Assert(condition, message) if self.number(*condition) == Ok(0) => {
                    return Some(message.clone());
                }
                Instruction::Compute(..) | Instruction::Select(..) | Instruction::Move(_) => {
                    self.execute(instruction).ok()?;
                }
                Instruction::JumpUnless(..) | Instruction::Load(..) => return None,
                Instruction::Jump(label) if routine.labels[*label] != position + 1 => return None,
                _ => {}
            }
        }
        None
    }

    fn number(&self, register: Register) -> Outcome<u64> {
        match self.registers[register] {
            Value::Number(bits) => Ok(bits),
            _ => Err("it uses a number that only IREE's own runtime knows".into()),
        }
    }

    fn size(&self, register: Register) -> Outcome<usize> {
        let size = self.number(register)? as i64;
        usize::try_from(size).map_err(|_| format!("it has computed a size or an offset of {size}"))
    }

    fn range(&self, register: Register) -> Outcome<&Range> {
        match &self.registers[register] {
            Value::Range(range) => Ok(range),
            _ => Err("it uses a tensor that has no memory".into()),
        }
    }

    fn part(&self, part: Part) -> Outcome<Range> {
        (self.range(part.of)?).part(self.size(part.offset)?, self.size(part.bytes)?)
    }

    fn push(&mut self, step: Step) {
        self.window = None;
        self.draft.steps.push(step);
    }

    /// Any instruction that goes on to the next.
    fn execute(&mut self, instruction: &Instruction) -> Outcome {
        let (result, value) = match *instruction {
            Instruction::Compute(result, ref arithmetic, [a, b]) => {
                let number = arithmetic.apply(self.number(a)?, self.number(b)?);
                let number = number.ok_or("it divides by zero")?;
                (result, Value::Number(number))
            }
            Instruction::Select(result, [condition, a, b]) => {
                let chosen = if self.number(condition)? != 0 { a } else { b };
                (result, self.registers[chosen].clone())
            }
            Instruction::Move(ref pairs) => {
                let values = pairs.iter().map(|&(_, from)| self.registers[from].clone());
                for (value, &(to, _)) in Vec::from_iter(values).into_iter().zip(pairs) {
                    self.registers[to] = value;
                }
                return Ok(());
            }
            Instruction::Assert(condition, ref message) if self.number(condition)? == 0 => {
                return Err(message.clone());
            }
            Instruction::Global(result, global) => {
                let own = self.globals.get(&global).cloned();
                (result, own.unwrap_or_else(|| self.initial(global)))
            }
            Instruction::SetGlobal(global, value) => {
                let value = match self.registers[value].clone() {
                    // The call's buffers do not outlast it, and other calls' weights are not to change.
                    Value::Range(range) if self.turns().is_some() && !range.is_private() => {
                        Value::Range(self.copy_of(&range)?)
                    }
                    value => value,
                };
                self.globals.insert(global, value);
                return Ok(());
            }
            Instruction::Allocate(result, bytes) => {
                (result, Value::Range(Range::temporary(self.size(bytes)?)))
            }
            Instruction::Release(range) => {
                let memory = self.registers[range].memory();
                (self.released).extend(memory.filter(|own| !own.is_shared()).cloned());
                return Ok(());
            }
            Instruction::Length(result, range) => {
                (result, Value::Number(self.range(range)?.bytes as u64))
            }
            Instruction::View(result, part) => (result, Value::Range(self.part(part)?)),
            Instruction::Weights {
                result,
                part,
                is_writable,
            } => {
                let mut range = self.part(part)?;
                if is_writable || !range.offset.is_multiple_of(Blob::ALIGNMENT) {
                    range = self.copy_of(&range)?;
                }
                (result, Value::Range(range))
            }
            Instruction::Copy { from, to } => return self.copy(&self.part(from)?, &self.part(to)?),
            Instruction::Fill { value, format, to } => {
                return self.fill(self.number(value)?, format.bytes(), &self.part(to)?);
            }
            Instruction::Dispatch {
                kernel,
                groups,
                ref bindings,
                ref constants,
            } => return self.dispatch(kernel, groups, bindings, constants),
            Instruction::Assert(..)
            | Instruction::Jump(_)
            | Instruction::JumpUnless(..)
            | Instruction::Load(..) => return Ok(()),
        };
        self.registers[result] = value;
        Ok(())
    }

    /// `None` if the stage must end here, to fetch the number.
    fn load(&mut self, format: Format, [range, offset]: [Register; 2]) -> Outcome<Option<u64>> {
        let whole = self.range(range)?;
        let wanted = whole.part(self.size(offset)?, format.bytes())?;
        if let Some((window, bytes)) = &self.window
            && window.buffer.is(&wanted.buffer)
            && let Some(start) = wanted.offset.checked_sub(window.offset)
            && let Some(bytes) = bytes
                .get()
                .and_then(|all| all.get(start..start + wanted.bytes))
        {
            let number = (bytes.iter()).rfold(0, |high, &byte| high << 8 | u64::from(byte));
            return Ok(Some(format.cut(number)));
        }
        let window = match whole.bytes {
            ..=SMALL_READ => whole.clone(),
            _ => wanted,
        };
        let (from, answer) = (self.draft.span(&window, false)?, Arc::new(OnceLock::new()));
        let own = answer.clone();
        let keep = move |bytes: &[u8]| {
            own.get_or_init(|| bytes.to_vec());
            Ok(())
        };
        self.push(Step::Read(from, Arc::new(keep)));
        self.window = Some((window, answer));
        Ok(None)
    }

    fn copy(&mut self, from: &Range, to: &Range) -> Outcome {
        if to.bytes > 0 && !(from.buffer.is(&to.buffer) && from.offset == to.offset) {
            let step = Step::Copy(self.draft.span(from, false)?, self.draft.span(to, true)?);
            self.push(step);
        }
        Ok(())
    }

    fn copy_of(&mut self, range: &Range) -> Outcome<Range> {
        let copy = Range::temporary(range.bytes);
        self.copy(range, &copy).map(|()| copy)
    }

    /// Repeats the low `width` bytes of a number. Drivers repeat at most four.
    fn fill(&mut self, number: u64, width: usize, to: &Range) -> Outcome {
        let pattern = match width {
            _ if to.bytes == 0 => return Ok(()),
            _ if !(to.offset | to.bytes).is_multiple_of(width) => {
                return Err("a fill is not aligned to its elements".into());
            }
            1 => Pattern::U8(number as u8),
            2 => Pattern::U16(number as u16),
            4 => Pattern::U32(number as u32),
            _ if to.bytes == 8 => {
                self.fill(number, 4, &to.part(0, 4)?)?;
                return self.fill(number >> 32, 4, &to.part(4, 4)?);
            }
            _ => return Err("a fill repeats more than four bytes".into()),
        };
        let step = Step::Fill(pattern, self.draft.span(to, true)?);
        self.push(step);
        Ok(())
    }

    fn dispatch(
        &mut self,
        kernel: usize,
        groups: [Register; 3],
        bindings: &[(Part, bool)],
        constants: &[Register],
    ) -> Outcome {
        let (_, group) = self.plan.kernels[kernel];
        let mut items = group.items;
        for (items, groups) in items.iter_mut().zip(groups) {
            *items = (items.checked_mul(self.size(groups)?)).ok_or("a grid is too large")?;
        }
        if items.contains(&0) {
            return Ok(());
        }
        let constant = |&register: &Register| Ok(Scalar::new(self.number(register)? as u32));
        let constants = constants.iter().map(constant).collect::<Outcome<_>>()?;
        let binding = |&(part, writes): &(Part, bool)| {
            let range = self.part(part)?;
            self.draft.span(&range, writes)
        };
        let bindings = bindings.iter().map(binding).collect::<Outcome<_>>()?;
        self.push(Step::Dispatch {
            kernel,
            dimensions: Dimensions {
                items,
                group: Some(group.items),
                shared_bytes: group.shared_bytes,
            },
            bindings,
            constants,
        });
        Ok(())
    }
}
