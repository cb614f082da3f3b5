//! Reads one kernel from PTX, as LLVM prints it.

use std::collections::HashMap;

use super::arithmetic::{Type, function, source_lane};
use super::{Action, CONSTANT, Instruction, Kernel, LOCAL, PARAMETERS, Register, SHARED, SPECIAL};
use crate::host_kernel::Parameter;

/// Every variable starts at a multiple of this.
const ALIGN: usize = 256;

fn immediate(text: &str) -> Option<u64> {
    match ["0f", "0d", "0x"].map(|prefix| text.strip_prefix(prefix)) {
        [None, None, None] => Some(text.parse::<i128>().ok()? as u64),
        digits => u64::from_str_radix(
            digits.into_iter().flatten().next()?.trim_end_matches('U'),
            16,
        )
        .ok(),
    }
}

/// Splits at the commas outside braces.
fn operands(text: &str) -> Vec<&str> {
    let mut is_inside = false;
    let is_comma = |c: char| {
        is_inside = (is_inside || c == '{') && c != '}';
        c == ',' && !is_inside
    };
    text.split(is_comma).map(str::trim).collect()
}

struct Parser {
    kernel: Kernel,
    /// Registers, immediate values, variables and labels alike.
    names: HashMap<String, Register>,
}

impl Kernel {
    /// The error is the statement that it cannot run.
    pub fn parse(text: &str, name: &str) -> Result<Self, String> {
        let (_, rest) = (text.split_once(&format!(".entry {name}("))).ok_or("its header")?;
        let (parameters, rest) = rest.split_once(')').ok_or("its header")?;
        let body = rest
            .split_once('{')
            .and_then(|(_, rest)| rest.split_once("\n}"));
        let (body, _) = body.ok_or("its body")?;
        let mut parser = Parser {
            kernel: Self {
                name: name.into(),
                parameters: Vec::new(),
                instructions: Vec::new(),
                registers: Vec::new(),
                constants: Vec::new(),
                shared_bytes: 0,
                local_bytes: 0,
            },
            names: HashMap::new(),
        };
        for special in SPECIAL {
            for axis in ["x", "y", "z"] {
                parser.register(&format!("{special}.{axis}"));
            }
        }
        for parameter in parameters.split(',').filter(|own| own.contains(".param")) {
            parser.parameter(parameter).ok_or(parameter)?;
        }
        // Dynamic shared memory is external, and follows the rest.
        let variables = text
            .lines()
            .filter(|line| line.contains('[') && !line.contains(".local"));
        let variables = variables.chain(
            body.lines()
                .filter(|line| line.contains('[') && line.contains(".local")),
        );
        let mut variables = Vec::from_iter(
            variables
                .map(str::trim)
                .filter(|line| line.starts_with('.')),
        );
        variables.sort_by_key(|line| line.starts_with(".extern"));
        for line in variables {
            parser.variable(line).ok_or(line)?;
        }
        let code = body
            .lines()
            .map(|line| line.split("//").next().unwrap_or(line));
        for statement in code.flat_map(|line| line.split(';')).chain(["ret"]) {
            let statement = statement.trim().trim_start_matches(['{', '}', ' ']);
            parser.statement(statement).ok_or(statement)?;
        }
        Ok(parser.kernel)
    }
}

impl Parser {
    fn register(&mut self, name: &str) -> Register {
        let registers = &mut self.kernel.registers;
        *self.names.entry(name.into()).or_insert_with(|| {
            registers.push(immediate(name).unwrap_or(0));
            registers.len() - 1
        })
    }

    fn define(&mut self, name: &str, value: u64) {
        let register = self.register(name);
        self.kernel.registers[register] = value;
    }

    /// `{a, b}` or `a`.
    fn vector(&mut self, text: &str) -> Vec<Register> {
        let names = text.trim_matches(['{', '}']).split(',');
        names.map(|name| self.register(name.trim())).collect()
    }

    /// `[base+offset]` or `[base]`.
    fn address(&mut self, text: &str) -> [Register; 2] {
        let text = text.trim_matches(['[', ']']);
        <[&str; 2]>::from(text.split_once('+').unwrap_or((text, "0"))).map(|own| self.register(own))
    }

    fn parameter(&mut self, text: &str) -> Option<()> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let position = self.kernel.parameters.len() as u64;
        self.define(words.last()?, PARAMETERS + 8 * position);
        self.kernel.parameters.push(match words.contains(&".ptr") {
            true => Parameter::Pointer,
            false => Parameter::Value(Type::parse(&words.get(1)?[1..])?.bytes()),
        });
        Some(())
    }

    /// `.SPACE .align N .TYPE NAME[COUNT] = {VALUES};`
    fn variable(&mut self, line: &str) -> Option<()> {
        let (head, rest) = line.split_once('[')?;
        let (count, values) = rest.split_once(']')?;
        let [.., type_name, name] = head.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let size = Type::parse(&type_name[1..])?.bytes();
        let bytes = (count.parse().unwrap_or(0) * size).next_multiple_of(ALIGN);
        let kernel = &mut self.kernel;
        let reserve = |used: &mut usize| std::mem::replace(used, *used + bytes) as u64;
        let address = if head.contains(".shared") {
            SHARED + reserve(&mut kernel.shared_bytes)
        } else if head.contains(".local") {
            LOCAL + reserve(&mut kernel.local_bytes)
        } else {
            let start = kernel.constants.len();
            for value in values
                .split(|c| "={},; ".contains(c))
                .filter(|own| !own.is_empty())
            {
                (kernel.constants).extend(&immediate(value)?.to_le_bytes()[..size]);
            }
            kernel.constants.resize(start + bytes, 0);
            CONSTANT + start as u64
        };
        self.define(name, address);
        Some(())
    }

    fn statement(&mut self, text: &str) -> Option<()> {
        if let Some(label) = text.strip_suffix(':') {
            self.define(label, self.kernel.instructions.len() as u64);
        } else if !text.is_empty() && !text.starts_with('.') {
            let (guard, text) = match text.strip_prefix('@') {
                Some(guarded) => {
                    let (predicate, text) = guarded.split_once(' ')?;
                    let register = self.register(predicate.trim_start_matches('!'));
                    (Some((register, !predicate.starts_with('!'))), text.trim())
                }
                None => (None, text),
            };
            let (name, rest) = text.split_once([' ', '\t']).unwrap_or((text, ""));
            let action = self.action(&Vec::from_iter(name.split('.')), &operands(rest))?;
            self.kernel.instructions.push(Instruction { guard, action });
        }
        Some(())
    }

    fn action(&mut self, words: &[&str], operands: &[&str]) -> Option<Action> {
        let own = Type::parse(words.last()?);
        // No other special register is set, and no operand is negated or gets two results.
        let is_known = |name: &&str| {
            !name.contains(['!', '|']) && !["%laneid", "%warpid", "%clock"].contains(name)
        };
        Some(match (words[0], operands) {
            _ if !operands.iter().all(is_known) => return None,
            ("ret" | "exit", _) => Action::Return,
            ("bar" | "barrier", _) if words[1] == "sync" => Action::Barrier,
            ("bra", [label]) => Action::Branch(self.register(label)),
            ("ld", [to, from]) => Action::Load(self.vector(to), own?, self.address(from)),
            ("st", [to, from]) => Action::Store(self.vector(from), own?, self.address(to)),
            ("shfl", [to, value, b, c, _]) => {
                let [to, value, b, c] = [to, value, b, c].map(|name| self.register(name));
                Action::Shuffle(to, value, source_lane(words.get(2)?)?, [b, c])
            }
            ("mov", [to, from]) if to.starts_with('{') => {
                let parts = self.vector(to);
                let bits = own?.bits / parts.len() as u32;
                Action::Unpack(parts, bits, self.register(from))
            }
            ("mov", [to, from]) if from.starts_with('{') => {
                let ([low, high], bits) = (self.vector(from).try_into().ok()?, own?.bits / 2);
                let join = move |[a, b, _]: [u64; 3]| a & ((1 << bits) - 1) | b << bits;
                Action::Compute(self.register(to), Box::new(join), [low, high, low])
            }
            (_, [to, from @ ..]) if from.len() <= 3 => {
                let from = [0, 1, 2].map(|at| self.register(from.get(at).unwrap_or(&"0")));
                Action::Compute(self.register(to), function(words)?, from)
            }
            _ => return None,
        })
    }
}
