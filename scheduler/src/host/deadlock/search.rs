//! One search: it asks the waits that seem stuck, and breaks those that have answered.

use std::collections::HashSet;
use std::ptr;

use super::graph::{HeldUp, Holdings, collect};
use super::knot::Knot;
use super::waits::{OpenWaits, Wait};

/// What a search came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// No open wait is left, so no search is needed before the next begins.
    NoWait,
    /// Jobs wait, but not for each other, or only by waits that have not answered.
    NoCycle,
    /// It may take another search to end the cycle, or to show the next.
    Cycle,
}

/// Only one thread at a time may search the waits of a scheduler.
pub(in crate::host) fn search(
    waits: &OpenWaits,
    holdings: Holdings<'_>,
    held_up: HeldUp<'_>,
) -> Found {
    let Some(waits) = waits.for_search() else {
        return Found::NoWait;
    };
    let waits = Vec::from_iter((waits.iter().map(|wait| &**wait)).filter(|wait| !wait.is_broken()));
    let graph = collect(&waits, holdings, held_up);
    let stuck: HashSet<_> = (Knot::of(&graph, |_| true).labels().map(ptr::from_ref)).collect();
    let mut has_acted = false;
    if !stuck.is_empty() {
        let cuts = Knot::of(&graph, Wait::is_confirmed).cuts();
        has_acted = !cuts.is_empty();
        cuts.into_iter().for_each(Wait::fail);
    }
    for wait in waits {
        match stuck.contains(&ptr::from_ref(wait)) {
            true => has_acted |= wait.ask(),
            false => wait.forget_answer(),
        }
    }
    match has_acted {
        true => Found::Cycle,
        false => Found::NoCycle,
    }
}
