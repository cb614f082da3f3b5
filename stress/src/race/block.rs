//! Blocks of words, and the data through which tasks reach them.

use std::sync::atomic::{AtomicU8, Ordering};

use taskweft::{Context, Data, Frozen, Matrix, Result};

use super::layout::ALL_WORDS;
use super::record::Record;
use crate::kernels::race::{Program, Receipt, WORDS};

#[derive(Clone)]
pub enum View {
    Slice(Data<[u64]>),
    Grid(Data<Matrix<u64>>),
    Frozen(Frozen<[u64]>),
}

pub struct Block {
    pub id: u16,
    /// The whole first, then two splits that cut across each other. Each has the mask of its words.
    pub views: Vec<(u8, View)>,
    leased: AtomicU8,
}

/// The sole right to submit tasks whose logs would not show their order on some words. Nobody waits
/// for it: a submitter that finds it taken does something else.
pub struct Lease<'a>(&'a Block, u8);

impl Block {
    /// A slice for an even `id` and a matrix for an odd one, and the record of its first contents.
    pub fn create(ctx: &Context, id: u16, seed: u64, now: u64) -> Result<(Self, Record)> {
        let record = Record::creation(id, seed, now);
        let result = record.op.program.result(&Receipt::default());
        let words: Vec<u64> = (0..WORDS)
            .map(|word| Program::made(result, 0, word))
            .collect();
        let (masks, views): (&[u8], Vec<View>) = if id.is_multiple_of(2) {
            let whole = ctx.data(words);
            let parts = [vec![whole.clone()], whole.chunks(4)?, whole.chunks(3)?];
            let masks = &[ALL_WORDS, 0x0F, 0xF0, 0b111, 0b11_1000, 0b1100_0000];
            (masks, parts.concat().into_iter().map(View::Slice).collect())
        } else {
            let whole = ctx.matrix(2, 4, words)?;
            let bands = [
                vec![vec![whole.clone()]],
                whole.tiles(1, 2)?,
                whole.tiles(2, 3)?,
            ];
            let masks = &[ALL_WORDS, 0x03, 0x0C, 0x30, 0xC0, 0x77, 0x88];
            (
                masks,
                bands
                    .concat()
                    .concat()
                    .into_iter()
                    .map(View::Grid)
                    .collect(),
            )
        };
        let block = Self {
            id,
            views: masks.iter().copied().zip(views).collect(),
            leased: AtomicU8::new(0),
        };
        Ok((block, record))
    }

    pub fn whole(&self) -> &View {
        &self.views[0].1
    }

    /// Freezes a slice, after the tasks submitted so far. Anything else stays as it is.
    pub fn freeze(&mut self) -> Result<()> {
        if let View::Slice(whole) = self.whole() {
            self.views = vec![(ALL_WORDS, View::Frozen(whole.freeze()?))];
        }
        Ok(())
    }

    pub fn lease(&self, words: u8) -> Option<Lease<'_>> {
        let take = |leased: u8| (leased & words == 0).then_some(leased | words);
        let taken = (self.leased).fetch_update(Ordering::Acquire, Ordering::Relaxed, take);
        taken.ok().map(|_| Lease(self, words))
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.0.leased.fetch_and(!self.1, Ordering::Release);
    }
}
