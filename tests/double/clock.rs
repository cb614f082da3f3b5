//! Vector clocks. With them a check asks what is *known* to be over, not what happens to be.

/// For each stream, the number of its last operation that lies before some point.
#[derive(Clone, Debug, Default)]
pub struct Clock(Vec<u64>);

impl Clock {
    pub fn get(&self, stream: usize) -> u64 {
        self.0.get(stream).copied().unwrap_or(0)
    }

    pub fn raise(&mut self, stream: usize, number: u64) {
        if self.0.len() <= stream {
            self.0.resize(stream + 1, 0);
        }
        self.0[stream] = self.0[stream].max(number);
    }

    pub fn join(&mut self, other: &Self) {
        other
            .entries()
            .for_each(|(stream, number)| self.raise(stream, number));
    }

    pub fn entries(&self) -> impl Iterator<Item = (usize, u64)> {
        self.0.iter().copied().enumerate()
    }
}
