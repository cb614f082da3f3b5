//! What the model knows of one element. Races leave some things open, so it keeps sets of states.

use std::ops::BitOr;

use crate::model::program::Mode;

/// The states that an element may be in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct States(u8);

pub const GOOD: States = States(1);
pub const FAILED: States = States(2);
pub const UNWRITTEN: States = States(4);

impl States {
    pub fn may_be(self, state: Self) -> bool {
        self.0 & state.0 != 0
    }

    fn is_certain(self) -> bool {
        self.0.is_power_of_two()
    }
}

impl BitOr for States {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Consecutive accesses to one view that may reorder among themselves.
#[derive(Clone, Copy, Debug)]
pub struct Epoch {
    pub view: usize,
    pub mode: Mode,
    /// Every state that the element has had since the epoch began.
    pub states: States,
}

#[derive(Clone, Copy, Debug)]
pub struct Cell {
    pub states: States,
    /// What it holds, if that is known. Where the state is open, what it holds if it is good.
    pub value: Option<u64>,
    /// A failure may hide that it was never written.
    pub maybe_unwritten: bool,
    pub epoch: Option<Epoch>,
}

impl Cell {
    /// Marked as failed. `value` is what `clear_failure` would then find, given the value so far.
    pub fn failed(self, value: Option<u64>) -> Self {
        Self {
            states: FAILED,
            value: value.filter(|_| self.states.is_certain()),
            ..self
        }
    }

    /// One or the other.
    pub fn or(self, other: Self) -> Self {
        let value = match (self.states.may_be(GOOD), other.states.may_be(GOOD)) {
            (true, false) => self.value,
            (false, true) => other.value,
            _ => self.value.filter(|_| self.value == other.value),
        };
        Self {
            states: self.states | other.states,
            value,
            maybe_unwritten: self.maybe_unwritten || other.maybe_unwritten,
            ..self
        }
    }

    pub fn clear_failure(&mut self) {
        if self.states.may_be(FAILED) {
            self.value = self.value.filter(|_| self.states.is_certain());
            self.states = States(self.states.0 & !FAILED.0) | GOOD;
            if self.maybe_unwritten {
                self.states = self.states | UNWRITTEN;
            }
        }
    }
}
