//! Infers the order of recorded nodes from their accesses, by the tracker's rules.

use std::collections::{BTreeMap, HashMap};

use taskweft_scheduler::{Mode, RawAccess};

/// A longer epoch gets a join node before a shared one, or each of one would precede each of the other.
const LONGEST_UNJOINED: usize = 4;
/// Implied edges are not looked for behind a node with more predecessors, to keep recording linear.
const WIDEST_SEARCHED: usize = 64;

/// One access that covers several to one datum.
#[derive(Clone, Copy)]
pub(super) struct Cover {
    pub access: RawAccess,
    pub mode: Mode,
}

/// The covers of some accesses, by address.
#[derive(Default)]
pub(super) struct Covers(pub BTreeMap<usize, Cover>);

impl Covers {
    pub fn add(&mut self, raw_accesses: &[RawAccess]) {
        for &access in raw_accesses
            .iter()
            .filter(|access| access.mode() != Mode::Untracked)
        {
            let mode = access.mode();
            let cover = self
                .0
                .entry(access.address())
                .or_insert(Cover { access, mode });
            if cover.mode != mode || cover.access.number() != access.number() {
                cover.mode = Mode::Exclusive;
            }
        }
    }
}

/// The last two epochs of compatible accesses to a datum.
#[derive(Default)]
struct Epochs {
    /// The key that lets an access join the current epoch. Commuters keep their recorded order.
    key: Option<u64>,
    current: Vec<usize>,
    previous: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Edges {
    epochs: HashMap<usize, Epochs>,
    /// Of each node so far, sorted.
    pub predecessors: Vec<Vec<usize>>,
}

impl Edges {
    /// Adds a node, after any join nodes that it needs: nodes that do nothing. Returns its index.
    pub fn add(&mut self, raw_accesses: &[RawAccess]) -> usize {
        let mut covers = Covers::default();
        covers.add(raw_accesses);
        let mut before = Vec::new();
        for (&address, cover) in &covers.0 {
            let epochs = self.epochs.entry(address).or_default();
            let key = (cover.mode == Mode::Shared).then(|| cover.access.number());
            if key.is_none() || key != epochs.key {
                (epochs.key, epochs.previous) = (key, std::mem::take(&mut epochs.current));
                if key.is_some() && epochs.previous.len() > LONGEST_UNJOINED {
                    let join_node = vec![self.predecessors.len()];
                    let joined = std::mem::replace(&mut epochs.previous, join_node);
                    self.predecessors.push(joined);
                }
            }
            before.extend(&epochs.previous);
        }
        let index = self.predecessors.len();
        for &address in covers.0.keys() {
            self.epochs.entry(address).or_default().current.push(index);
        }
        self.predecessors.push(self.without_implied(before));
        index
    }

    /// Drops the predecessors that directly precede another of them.
    fn without_implied(&self, mut before: Vec<usize>) -> Vec<usize> {
        before.sort_unstable();
        before.dedup();
        let mut implied = vec![false; before.len()];
        let lists = before.iter().map(|&node| &self.predecessors[node]);
        for earlier in lists.filter(|list| list.len() <= WIDEST_SEARCHED).flatten() {
            if let Ok(position) = before.binary_search(earlier) {
                implied[position] = true;
            }
        }
        let kept = before.into_iter().zip(implied);
        kept.filter_map(|(node, implied)| (!implied).then_some(node))
            .collect()
    }
}
