//! Infers the order of recorded steps from their links, by the tracker's rules.

use std::collections::{BTreeMap, HashMap};

use taskweft_scheduler::{Link, Mode};

/// A longer run gets a joint before a shared one, or each of one would precede each of the other.
const LONGEST_UNJOINED: usize = 4;
/// Implied edges are not looked for behind a step with more predecessors, to keep recording linear.
const WIDEST_SEARCHED: usize = 64;

/// One access that covers several to one datum.
#[derive(Clone, Copy)]
pub(super) struct Cover {
    pub link: Link,
    pub mode: Mode,
}

/// The covers of some links, by address.
#[derive(Default)]
pub(super) struct Covers(pub BTreeMap<usize, Cover>);

impl Covers {
    pub fn add(&mut self, links: &[Link]) {
        for &link in links.iter().filter(|link| link.mode() != Mode::Untracked) {
            let mode = link.mode();
            let cover = self.0.entry(link.address()).or_insert(Cover { link, mode });
            if cover.mode != mode || cover.link.number() != link.number() {
                cover.mode = Mode::Exclusive;
            }
        }
    }
}

/// The last two runs of compatible accesses to a datum.
#[derive(Default)]
struct Runs {
    /// The key that lets an access join the current run. Commuters keep their recorded order.
    key: Option<u64>,
    current: Vec<usize>,
    previous: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Edges {
    runs: HashMap<usize, Runs>,
    /// Of each step so far, sorted.
    pub predecessors: Vec<Vec<usize>>,
}

impl Edges {
    /// Adds a step, after any joints that it needs: steps that do nothing. Returns its index.
    pub fn add(&mut self, links: &[Link]) -> usize {
        let mut covers = Covers::default();
        covers.add(links);
        let mut before = Vec::new();
        for (&address, cover) in &covers.0 {
            let runs = self.runs.entry(address).or_default();
            let key = (cover.mode == Mode::Shared).then(|| cover.link.number());
            if key.is_none() || key != runs.key {
                (runs.key, runs.previous) = (key, std::mem::take(&mut runs.current));
                if key.is_some() && runs.previous.len() > LONGEST_UNJOINED {
                    let joint = vec![self.predecessors.len()];
                    let joined = std::mem::replace(&mut runs.previous, joint);
                    self.predecessors.push(joined);
                }
            }
            before.extend(&runs.previous);
        }
        let index = self.predecessors.len();
        for &address in covers.0.keys() {
            self.runs.entry(address).or_default().current.push(index);
        }
        self.predecessors.push(self.without_implied(before));
        index
    }

    /// Drops the predecessors that directly precede another of them.
    fn without_implied(&self, mut before: Vec<usize>) -> Vec<usize> {
        before.sort_unstable();
        before.dedup();
        let mut implied = vec![false; before.len()];
        let lists = before.iter().map(|&step| &self.predecessors[step]);
        for earlier in lists.filter(|list| list.len() <= WIDEST_SEARCHED).flatten() {
            if let Ok(position) = before.binary_search(earlier) {
                implied[position] = true;
            }
        }
        let kept = before.into_iter().zip(implied);
        kept.filter_map(|(step, implied)| (!implied).then_some(step))
            .collect()
    }
}
