//! Bounds on a number of failures, which a race may leave open.

use std::ops::AddAssign;

#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    pub least: usize,
    pub most: usize,
}

impl Count {
    pub fn exactly(count: usize) -> Self {
        Self {
            least: count,
            most: count,
        }
    }

    pub fn allows(self, count: usize) -> bool {
        (self.least..=self.most).contains(&count)
    }
}

impl AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        self.least += other.least;
        self.most += other.most;
    }
}
