//! Interprets the PTX that IREE makes, which has no C text to compile for the host.
//!
//! It knows the instructions for integers, `f32` and `f64`. A block's threads run one after another, each
//! until it waits at a barrier or a shuffle. Any access outside the arguments' allocations traps, but for the
//! end of an aligned load: LLVM loads four elements where it needs three, which no GPU minds.

mod arithmetic;
mod parse;

use std::ops::Range;
use std::{ptr, slice};

use crate::host_kernel::{Call, Parameter, trap};
use arithmetic::{Function, Type};

/// Where each state space but the global one starts. No allocation is this low, so an address tells its space.
const SPACE: u64 = 1 << 28;
const SHARED: u64 = SPACE;
const LOCAL: u64 = 2 * SPACE;
const CONSTANT: u64 = 3 * SPACE;
const PARAMETERS: u64 = 4 * SPACE;

const WARP: usize = 32;

/// The registers that a launch sets, which come first.
const SPECIAL: [&str; 4] = ["%tid", "%ctaid", "%ntid", "%nctaid"];

/// A position in a thread's registers. Each immediate value has one too.
type Register = usize;

enum Action {
    Compute(Register, Function, [Register; 3]),
    /// Cuts a register into equal parts, the lowest first.
    Unpack(Vec<Register>, u32, Register),
    /// Of consecutive elements, from a register's address and an offset.
    Load(Vec<Register>, Type, [Register; 2]),
    Store(Vec<Register>, Type, [Register; 2]),
    /// Goes to the instruction whose position a register holds.
    Branch(Register),
    Barrier,
    /// Takes a value from the lane that a function gives, by its own lane and two operands.
    Shuffle(Register, Register, Function, [Register; 2]),
    Return,
}

struct Instruction {
    /// It runs only if this predicate has this value.
    guard: Option<(Register, bool)>,
    action: Action,
}

pub struct Kernel {
    pub name: String,
    pub parameters: Vec<Parameter>,
    instructions: Vec<Instruction>,
    registers: Vec<u64>,
    constants: Vec<u8>,
    /// The static part, which the dynamic part follows.
    shared_bytes: usize,
    local_bytes: usize,
}

struct Thread {
    registers: Vec<u64>,
    local: Vec<u8>,
    /// The instruction that it is to run or waits at.
    next: usize,
}

/// The memory that all threads of a block see.
struct Memory {
    shared: Vec<u8>,
    constants: Vec<u8>,
    /// Eight bytes each.
    parameters: Vec<u8>,
    allocations: Vec<Range<usize>>,
}

impl Memory {
    /// Those of so many bytes that lie inside the same memory as the first.
    fn at<'a>(&'a mut self, local: &'a mut [u8], address: u64, bytes: usize) -> &'a mut [u8] {
        let (start, offset) = (address as usize, (address % SPACE) as usize);
        let space = match address / SPACE * SPACE {
            _ if !start.is_multiple_of(bytes) => trap(),
            SHARED => &mut self.shared[..],
            LOCAL => local,
            CONSTANT => &mut self.constants,
            PARAMETERS => &mut self.parameters,
            _ => {
                let whole = self.allocations.iter().find(|own| own.contains(&start));
                let bytes = bytes.min(whole.unwrap_or_else(|| trap()).end - start);
                // SAFETY: the call keeps the allocation alive. If the code under test lacks a wait this
                // races, as a host kernel does.
                return unsafe {
                    slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(start), bytes)
                };
            }
        };
        (space.get_mut(offset..offset + bytes)).unwrap_or_else(|| trap())
    }
}

/// All positions in a grid or a block, with `x` the fastest.
fn positions([x, y, z]: [u32; 3]) -> impl Iterator<Item = [u32; 3]> {
    (0..z).flat_map(move |k| (0..y).flat_map(move |j| (0..x).map(move |i| [i, j, k])))
}

impl Kernel {
    pub fn run(&self, call: &Call) {
        let padded = |(bytes, _): &(Vec<u8>, _)| [&bytes[..], &[0; 8]].concat().into_iter().take(8);
        let spans = call.arguments.iter().filter_map(|(_, span)| span.as_ref());
        let mut memory = Memory {
            shared: vec![0xff; self.shared_bytes + call.shared_bytes as usize],
            constants: self.constants.clone(),
            parameters: call.arguments.iter().flat_map(padded).collect(),
            allocations: spans.map(|span| span.allocation()).collect(),
        };
        for block in positions(call.grid) {
            let start = |thread| {
                let mut registers = self.registers.clone();
                let special = [thread, block, call.block, call.grid].concat();
                (registers.iter_mut().zip(special)).for_each(|(to, from)| *to = from.into());
                Thread {
                    registers,
                    local: vec![0xff; self.local_bytes],
                    next: 0,
                }
            };
            self.run_block(
                &mut Vec::from_iter(positions(call.block).map(start)),
                &mut memory,
            );
        }
    }

    fn run_block(&self, threads: &mut [Thread], memory: &mut Memory) {
        let action = |thread: &Thread| &self.instructions[thread.next].action;
        loop {
            for warp in threads.chunks_mut(WARP) {
                while {
                    warp.iter_mut().for_each(|own| self.advance(own, memory));
                    self.shuffle(warp)
                } {}
            }
            let mut waiting = (threads.iter_mut())
                .filter(|own| matches!(action(own), Action::Barrier))
                .peekable();
            if waiting.peek().is_none() {
                return;
            }
            waiting.for_each(|own| own.next += 1);
        }
    }

    /// Completes the shuffles that a warp's threads wait at. False if there are none.
    fn shuffle(&self, warp: &mut [Thread]) -> bool {
        let mut received = Vec::new();
        for (lane, own) in warp.iter().enumerate() {
            if let Action::Shuffle(to, value, source, [b, c]) = &self.instructions[own.next].action
            {
                let source = source([lane as u64, own.registers[*b], own.registers[*c]]);
                let source = warp.get(source as usize).unwrap_or(own);
                received.push((lane, *to, source.registers[*value]));
            }
        }
        for &(lane, to, value) in &received {
            warp[lane].registers[to] = value;
            warp[lane].next += 1;
        }
        !received.is_empty()
    }

    /// Runs a thread until it ends or must wait for others.
    fn advance(&self, thread: &mut Thread, memory: &mut Memory) {
        let Thread {
            registers,
            local,
            next,
        } = thread;
        loop {
            let Instruction { guard, action } = &self.instructions[*next];
            match action {
                _ if guard.is_some_and(|(own, wanted)| (registers[own] != 0) != wanted) => {}
                Action::Compute(to, function, [a, b, c]) => {
                    registers[*to] = function([registers[*a], registers[*b], registers[*c]]);
                }
                Action::Unpack(parts, bits, from) => {
                    let whole = registers[*from];
                    for (index, part) in (0..).zip(parts) {
                        registers[*part] = whole >> (index * bits) & (u64::MAX >> (64 - bits));
                    }
                }
                Action::Load(values, own, [base, offset])
                | Action::Store(values, own, [base, offset]) => {
                    let (address, size) = (
                        registers[*base].wrapping_add(registers[*offset]),
                        own.bytes(),
                    );
                    let (wanted, mut padded) = (size * values.len(), [0xff; 32]);
                    let mut bytes = memory.at(local, address, wanted);
                    match action {
                        _ if bytes.len() == wanted => {}
                        Action::Store(..) => trap(),
                        _ => {
                            padded[..bytes.len()].copy_from_slice(bytes);
                            bytes = &mut padded[..wanted];
                        }
                    }
                    for (bytes, value) in bytes.chunks_exact_mut(size).zip(values) {
                        if let Action::Store(..) = action {
                            bytes.copy_from_slice(&registers[*value].to_le_bytes()[..size]);
                        } else {
                            let mut word = [0; 8];
                            word[..size].copy_from_slice(bytes);
                            registers[*value] = own.integer(u64::from_le_bytes(word)) as u64;
                        }
                    }
                }
                Action::Branch(target) => {
                    *next = registers[*target] as usize;
                    continue;
                }
                Action::Barrier | Action::Shuffle(..) | Action::Return => return,
            }
            *next += 1;
        }
    }
}
