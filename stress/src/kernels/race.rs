//! The task of `weft race`: it logs the words that it sees, and writes words that no other task does.

use std::hint::black_box;

use taskweft::{Bindings, Call, DeviceAccess, DeviceTaskBuilder, Kernel, Parameter};

use super::bench::{WGSL_MIX, mix};
use super::slots;

/// The words of a block. A datum is a block, or some of its words.
pub const WORDS: usize = 8;
/// The most data that one task names.
pub const OPERANDS: usize = 3;

const WGSL: &str = "
struct Scalars {
    input: u64, seed: u64, first: u32, second: u32, third: u32, passes: u32, mishap: u32, has_journal: u32
}
@group(0) @binding(0) var<storage, read_write> receipt: array<u64>;

// A word of an operand, by eight times its slot plus its number. `at` is its index in the buffer.
struct Word { is_there: bool, mode: u32, is_aimed_at: bool, at: u32 }

fn word(n: u32) -> Word {
    let operand = vec3(scalars.first, scalars.second, scalars.third)[n / 8];
    let bit = 1u << (n % 8);
    return Word((operand & bit) != 0, (operand >> 8) & 7, n % 8 == ((operand >> 11) & 7), countOneBits(operand & (bit - 1)));
}

@compute @workgroup_size(1)
fn weft_race() {
    var start = 0u;
    if scalars.has_journal != 0 {
        start = 3 + select(0, u32(receipt[0]), receipt[0] < receipt[1]) * 26;
        receipt[0] += 1;
    }
    var state = scramble(scalars.seed ^ scalars.input);
    var torn = 0lu;
    for (var n = 0u; n < 24 * (1 + scalars.passes); n++) {
        let own = word(n % 24);
        if !own.is_there || own.mode > 1 { continue; }
        let seen = load(n % 24 / 8, own.at);
        if n < 24 {
            receipt[start + 2 + n] = seen;
            state = scramble(state + seen);
        }
        torn |= seen ^ receipt[start + 2 + n % 24];
    }
    for (var n = 0u; n < 24; n++) {
        let own = word(n);
        if !own.is_there || own.mode == 0 { continue; }
        let made = scramble(state + u64(n));
        if own.mode <= 2 {
            store(n / 8, own.at, made);
        } else if own.is_aimed_at {
            store(n / 8, own.at, load(n / 8, own.at) + made);
        }
    }
    receipt[start] = scalars.input;
    receipt[start + 1] = torn;
}
";

/// An access mode. The kernel knows them by number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Sees every word.
    #[default]
    Read,
    /// Sees and replaces every word.
    Write,
    /// Replaces every word.
    Overwrite,
    /// Adds to one word.
    Commute,
    /// Adds to one word, or to its accumulator.
    Reduce,
}

/// One datum of a task, and what the task does to it. The default has no words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operand {
    /// The block that the datum belongs to.
    pub block: u16,
    /// A bit for each of the block's words that the datum has.
    pub mask: u8,
    /// How the task uses it.
    pub mode: Mode,
    /// The word that a commuter or reducer adds to.
    pub target: u8,
    /// Whether it stays good if the task never starts.
    pub intact: bool,
}

/// The numbers of a mask's bits, ascending.
pub fn words_of(mask: u8) -> impl Iterator<Item = usize> {
    (0..WORDS).filter(move |word| mask >> word & 1 != 0)
}

impl Operand {
    /// The words that the task logs.
    pub fn seen(self) -> u8 {
        match self.mode {
            Mode::Read | Mode::Write => self.mask,
            _ => 0,
        }
    }

    /// The words that the task changes.
    pub fn changed(self) -> u8 {
        match self.mode {
            Mode::Read => 0,
            Mode::Write | Mode::Overwrite => self.mask,
            Mode::Commute | Mode::Reduce => 1 << self.target,
        }
    }

    /// The new contents of a changed word.
    pub fn after(self, before: u64, made: u64) -> u64 {
        match self.mode {
            Mode::Commute | Mode::Reduce => before.wrapping_add(made),
            _ => made,
        }
    }

    fn pack(self) -> u32 {
        let detail = self.mode as u8 | self.target << 3 | u8::from(self.intact) << 6;
        u32::from(self.block) << 16 | u32::from(detail) << 8 | u32::from(self.mask)
    }

    fn unpack(code: u32) -> Self {
        use Mode::{Commute, Overwrite, Read, Reduce, Write};
        Self {
            block: (code >> 16) as u16,
            mask: code as u8,
            mode: [Read, Write, Overwrite, Commute, Reduce][code as usize >> 8 & 7],
            target: (code >> 11 & 7) as u8,
            intact: code >> 14 & 1 != 0,
        }
    }
}

/// What befalls a task between its reads and its writes. Only Rust code heeds it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mishap {
    /// Nothing.
    #[default]
    None,
    /// It gives up its core.
    Yield,
    /// It sleeps.
    Sleep,
    /// It panics.
    Panic,
}

/// What a task logs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Receipt {
    /// The result of its input task, or zero.
    pub input: u64,
    /// Whether a word changed while it ran.
    pub torn: bool,
    /// By operand and word. Only the [seen](Operand::seen) ones mean anything.
    pub seen: [[u64; WORDS]; OPERANDS],
}

impl Receipt {
    /// The elements of the buffer that a kernel logs to.
    pub const LEN: usize = 2 + OPERANDS * WORDS;

    /// Reads such a buffer.
    pub fn from_buffer(buffer: &[u64]) -> Self {
        Self {
            input: buffer[0],
            torn: buffer[1] != 0,
            seen: bytemuck::pod_read_unaligned(bytemuck::cast_slice(&buffer[2..])),
        }
    }

    /// Fills such a buffer.
    pub fn to_buffer(&self, buffer: &mut [u64]) {
        buffer[..2].copy_from_slice(&[self.input, self.torn.into()]);
        buffer[2..].copy_from_slice(self.seen.as_flattened());
    }
}

/// The buffer of a task that runs many times: the number of its runs, its room for them, the run in which
/// Rust code panics, and then a [`Receipt`] for each.
pub struct Journal;

impl Journal {
    const HEADER: usize = 3;

    /// One with room for so many runs.
    pub fn empty(room: u64, fuse: Option<u64>) -> Vec<u64> {
        let mut journal = vec![0, room, fuse.unwrap_or(u64::MAX)];
        journal.resize(Self::start_of(room.max(1)), 0);
        journal
    }

    fn start_of(entry: u64) -> usize {
        Self::HEADER + entry as usize * Receipt::LEN
    }

    /// How often its task has run.
    pub fn runs(journal: &[u64]) -> u64 {
        journal[0]
    }

    /// The receipt of a run that it has room for, if there was one.
    pub fn get(journal: &[u64], entry: u64) -> Option<Receipt> {
        let buffer = &journal[Self::start_of(entry)..][..Receipt::LEN];
        (entry < Self::runs(journal)).then(|| Receipt::from_buffer(buffer))
    }

    /// Logs one more run. One too many takes the place of the first.
    pub fn add(journal: &mut [u64], program: &Program, run: impl FnOnce(&Program) -> Receipt) {
        let (entry, room, fuse, mut program) = (journal[0], journal[1], journal[2], *program);
        if entry == fuse {
            program.mishap = Mishap::Panic;
        }
        let start = Self::start_of(if entry < room { entry } else { 0 });
        run(&program).to_buffer(&mut journal[start..][..Receipt::LEN]);
        journal[0] += 1;
    }
}

/// An operand's words, in order.
#[derive(Debug)]
pub enum Loan<'a> {
    /// To read.
    Shared(Vec<&'a u64>),
    /// To change.
    Exclusive(Vec<&'a mut u64>),
}

impl Loan<'_> {
    /// Loads the word again, though the compiler may assume that nobody else changes it.
    fn load(&self, index: usize) -> u64 {
        *black_box::<&u64>(match self {
            Self::Shared(words) => words[index],
            Self::Exclusive(words) => words[index],
        })
    }
}

/// All that one task does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Program {
    /// Makes what it writes unique.
    pub seed: u64,
    /// In the order of its accesses. The unused ones come last.
    pub operands: [Operand; OPERANDS],
    /// How often it checks that what it saw is still there.
    pub passes: u32,
    /// What befalls it.
    pub mishap: Mishap,
    /// Whether it logs to a [`Journal`], rather than to the buffer of one receipt.
    pub has_journal: bool,
}

impl Program {
    /// The operand and word of everything that it logs.
    pub fn sights(&self) -> impl Iterator<Item = (usize, usize)> {
        let operands = self.operands.iter().enumerate();
        operands.flat_map(|(slot, operand)| words_of(operand.seen()).map(move |word| (slot, word)))
    }

    /// The task's result, from which all that it writes follows.
    pub fn result(&self, receipt: &Receipt) -> u64 {
        let seen = self.sights().map(|(slot, word)| receipt.seen[slot][word]);
        seen.fold(mix(self.seed ^ receipt.input), |state, value| {
            mix(state.wrapping_add(value))
        })
    }

    /// What a task with this result stores in a word, or adds to it.
    pub fn made(result: u64, slot: usize, word: usize) -> u64 {
        mix(result.wrapping_add((slot * WORDS + word) as u64))
    }

    /// Runs it, with `pause` between its reads and its writes.
    pub fn execute(&self, input: u64, loans: &mut [Loan<'_>], pause: impl FnOnce()) -> Receipt {
        let index = |slot: usize, word: usize| {
            (self.operands[slot].mask & ((1 << word) - 1)).count_ones() as usize
        };
        let look = |loans: &[Loan<'_>]| {
            let mut seen = [[0; WORDS]; OPERANDS];
            for (slot, word) in self.sights() {
                seen[slot][word] = loans[slot].load(index(slot, word));
            }
            seen
        };
        let seen = look(loans);
        pause();
        let torn = (0..self.passes).any(|_| look(loans) != seen);
        let receipt = Receipt { input, torn, seen };
        let result = self.result(&receipt);
        for (slot, (loan, operand)) in loans.iter_mut().zip(self.operands).enumerate() {
            if let Loan::Exclusive(words) = loan {
                for word in words_of(operand.changed()) {
                    let contents = &mut *words[index(slot, word)];
                    *contents = operand.after(*contents, Self::made(result, slot, word));
                }
            }
        }
        receipt
    }

    /// Adds the scalars that follow `input`.
    pub fn pass_to<'a, A: DeviceAccess>(
        &self,
        task: DeviceTaskBuilder<'a, A>,
    ) -> DeviceTaskBuilder<'a, A> {
        let operands = self.operands.map(Operand::pack).into_iter();
        self.pass_rest_to(operands.fold(task.arg(self.seed), DeviceTaskBuilder::arg))
    }

    fn pass_rest_to<'a, A: DeviceAccess>(
        &self,
        task: DeviceTaskBuilder<'a, A>,
    ) -> DeviceTaskBuilder<'a, A> {
        let scalars = [self.passes, self.mishap as u32, self.has_journal.into()];
        (scalars.into_iter()).fold(task.items(1), DeviceTaskBuilder::arg)
    }

    fn of_call(call: &Call<'_>) -> taskweft::Result<Self> {
        let mishaps = [Mishap::None, Mishap::Yield, Mishap::Sleep, Mishap::Panic];
        Ok(Self {
            seed: call.scalar(1)?,
            operands: [call.scalar(2)?, call.scalar(3)?, call.scalar(4)?].map(Operand::unpack),
            passes: call.scalar(5)?,
            mishap: mishaps[call.scalar::<u32>(6)? as usize],
            has_journal: call.scalar::<u32>(7)? != 0,
        })
    }
}

/// The scalars of a recorded launch that a binding changes.
pub struct Parameters {
    seed: Parameter<u64>,
    operands: [Parameter<u32>; OPERANDS],
}

impl Parameters {
    /// Unless they are bound, they are this program's.
    pub fn new(program: &Program) -> Self {
        Self {
            seed: Parameter::new(program.seed),
            operands: (program.operands).map(|operand| Parameter::new(operand.pack())),
        }
    }

    /// As [`Program::pass_to`].
    pub fn pass_to<'a, A: DeviceAccess>(
        &self,
        task: DeviceTaskBuilder<'a, A>,
        program: &Program,
    ) -> DeviceTaskBuilder<'a, A> {
        let task = task.parameter(&self.seed);
        program.pass_rest_to((self.operands.iter()).fold(task, DeviceTaskBuilder::parameter))
    }

    /// Makes them those of another program.
    pub fn bind(&self, bindings: Bindings, program: &Program) -> Bindings {
        let operands = self.operands.iter().zip(program.operands);
        operands.fold(
            bindings.scalar(&self.seed, program.seed),
            |bindings, (parameter, operand)| bindings.scalar(parameter, operand.pack()),
        )
    }
}

/// The kernel. Its parameters are the buffer that it logs to, three more buffers, the input, and what
/// [`Program::pass_to`] adds.
pub struct Kernels([Kernel; 1 << OPERANDS]);

impl Kernels {
    /// `cpu` places run `perform`, and all others the WGSL.
    pub fn new(
        perform: impl Fn(&Program, u64, &mut [Loan<'_>]) -> Receipt + Send + Sync + 'static,
    ) -> Self {
        let kernel = kernel(perform);
        // WGSL fixes which buffers are written, so there is one for each set of them.
        Self(std::array::from_fn(|set| {
            let written = (0..OPERANDS).map(|slot| set >> slot & 1 != 0);
            (kernel.clone()).wgsl(slots::declare(written) + WGSL_MIX + WGSL)
        }))
    }

    /// The one for a program.
    pub fn of(&self, program: &Program) -> &Kernel {
        let bit = |slot: usize| usize::from(program.operands[slot].mode != Mode::Read) << slot;
        &self.0[(0..OPERANDS).map(bit).sum::<usize>()]
    }

    /// All that a place may have to load.
    pub fn all(&self) -> &[Kernel] {
        &self.0
    }
}

fn kernel(
    perform: impl Fn(&Program, u64, &mut [Loan<'_>]) -> Receipt + Send + Sync + 'static,
) -> Kernel {
    Kernel::new("weft_race").rust(move |call| {
        let lend = |buffer: usize| {
            Ok(match call.is_writable(buffer) {
                true => Loan::Exclusive(call.write(buffer)?.iter_mut().collect()),
                false => Loan::Shared(call.read(buffer)?.iter().collect()),
            })
        };
        let loans: taskweft::Result<Vec<Loan<'_>>> = (1..=OPERANDS).map(lend).collect();
        let (program, input, mut loans) = (Program::of_call(call)?, call.scalar(0)?, loans?);
        let mut run = |program: &Program| perform(program, input, &mut loans);
        match program.has_journal {
            true => Journal::add(call.write(0)?, &program, run),
            false => run(&program).to_buffer(call.write(0)?),
        }
        Ok(())
    })
}
