//! Which cells each task reads.

use crate::kernels::bench::mix;

/// The cells that task `i` of step `t` reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Pattern {
    /// Cell i
    Independent,
    /// Cells i - 1, i and i + 1
    Stencil,
    /// Cell i and its partner in a butterfly
    Fft,
    /// Up to three cells, drawn from the task's seed
    Random,
    /// Every cell
    AllToAll,
}

/// Up to three cells, without repeats.
#[derive(Default)]
pub struct Few {
    cells: [usize; 3],
    count: usize,
}

impl Few {
    #[inline]
    fn add(&mut self, cell: usize) {
        if !self.cells().contains(&cell) {
            self.cells[self.count] = cell;
            self.count += 1;
        }
    }

    #[inline]
    pub fn cells(&self) -> &[usize] {
        &self.cells[..self.count]
    }
}

impl Pattern {
    /// The inputs of a task in their order, or `None` for all cells.
    #[inline]
    pub fn inputs(self, width: usize, step: u32, i: usize, seed: u64) -> Option<Few> {
        let mut few = Few::default();
        match self {
            Self::Independent => few.add(i),
            Self::Stencil => (i.saturating_sub(1)..width.min(i + 2)).for_each(|cell| few.add(cell)),
            Self::Fft => {
                few.add(i);
                few.add(i ^ (1 << (step % width.trailing_zeros())));
            }
            Self::Random => {
                let mut draw = seed;
                for _ in 0..3 {
                    draw = mix(draw);
                    few.add(((draw >> 32) as u32 % width as u32) as usize);
                }
            }
            Self::AllToAll => return None,
        }
        Some(few)
    }

    /// The most cells that a task reads.
    pub fn most_inputs(self, width: usize) -> usize {
        match self {
            Self::Independent => 1,
            Self::Fft => 2,
            Self::Stencil | Self::Random => width.min(3),
            Self::AllToAll => width,
        }
    }
}
