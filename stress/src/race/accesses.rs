//! Turns operands into a task's accesses, and what those lend back into loans.

use taskweft::access::{FrozenRead, Read, Reduce, Write};
use taskweft::{Access, Data, DeviceAccess, Matrix, Reduction, Task};

use super::block::View;
use super::draw::Draft;
use crate::kernels::race::{Loan, Mode, Operand};

/// The lists, in the order that operands are sorted in. The reducers follow them.
pub type Plain = (
    Vec<Read<[u64]>>,
    Vec<Write<[u64]>>,
    Vec<Read<Matrix<u64>>>,
    Vec<Write<Matrix<u64>>>,
    Vec<FrozenRead<[u64]>>,
);
pub type Reducers = Vec<Reduce<[u64]>>;

fn change<T: ?Sized>(data: &Data<T>, operand: Operand) -> Write<T> {
    let access = match operand.mode {
        Mode::Overwrite => data.overwrite(),
        Mode::Commute => data.commute(),
        _ => data.write(),
    };
    match operand.intact {
        true => access.intact_if_skipped(),
        false => access,
    }
}

pub fn declare(draft: &Draft<'_>) -> (Plain, Reducers) {
    let (mut plain, mut reducers) = (Plain::default(), Reducers::new());
    for (view, operand) in draft.views.iter().zip(draft.op.program.operands) {
        match (view, operand.mode) {
            (View::Slice(data), Mode::Read) => plain.0.push(data.read()),
            (View::Slice(data), Mode::Reduce) => reducers.push(match operand.intact {
                true => data.reduce(&Reduction::sum()).intact_if_skipped(),
                false => data.reduce(&Reduction::sum()),
            }),
            (View::Slice(data), _) => plain.1.push(change(data, operand)),
            (View::Grid(data), Mode::Read) => plain.2.push(data.read()),
            (View::Grid(data), _) => plain.3.push(change(data, operand)),
            (View::Frozen(data), _) => plain.4.push(data.read()),
        }
    }
    (plain, reducers)
}

fn shared<'a>(words: impl IntoIterator<Item = &'a u64>) -> Loan<'a> {
    Loan::Shared(words.into_iter().collect())
}

fn exclusive<'a>(words: impl IntoIterator<Item = &'a mut u64>) -> Loan<'a> {
    Loan::Exclusive(words.into_iter().collect())
}

pub fn loans(lent: <Plain as Access>::Ref<'_>) -> Vec<Loan<'_>> {
    let (reads, writes, grid_reads, grid_writes, frozen) = lent;
    (reads.into_iter().map(shared))
        .chain(writes.into_iter().map(exclusive))
        .chain(
            grid_reads
                .into_iter()
                .map(|grid| shared(grid.iter_rows().flatten())),
        )
        .chain(
            grid_writes
                .into_iter()
                .map(|grid| exclusive(grid.iter_rows_mut().flatten())),
        )
        .chain(frozen.into_iter().map(shared))
        .collect()
}

/// What follows the plain accesses. The runtime picks its path by their type, so a task that has no
/// reducer or input must not have even an empty list of them.
pub trait Extra: DeviceAccess {
    const HAS_INPUT: bool = false;

    /// Adds the loans, and gives the input.
    fn unpack<'a>(lent: Self::Ref<'a>, loans: &mut Vec<Loan<'a>>) -> u64;
}

impl Extra for () {
    fn unpack<'a>((): Self::Ref<'a>, _: &mut Vec<Loan<'a>>) -> u64 {
        0
    }
}

impl Extra for Reducers {
    fn unpack<'a>(lent: Self::Ref<'a>, loans: &mut Vec<Loan<'a>>) -> u64 {
        loans.extend(lent.into_iter().map(exclusive));
        0
    }
}

impl Extra for (Reducers, Task<u64>) {
    const HAS_INPUT: bool = true;

    fn unpack<'a>((reducers, input): Self::Ref<'a>, loans: &mut Vec<Loan<'a>>) -> u64 {
        Reducers::unpack(reducers, loans);
        input
    }
}
