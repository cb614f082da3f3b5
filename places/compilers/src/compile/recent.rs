//! The latest artifacts that are not on disk, so that equal kernels compile once even with no cache.

use std::collections::VecDeque;
use std::sync::Mutex;

use taskweft_places::locking::lock;

use super::{Artifact, Key};

const MOST_BYTES: usize = 64 << 20;
const MOST_ARTIFACTS: usize = 1024;

/// Oldest first.
#[derive(Debug, Default)]
pub(super) struct Recent(Mutex<VecDeque<(Key, Artifact)>>);

fn size(artifact: &Artifact) -> usize {
    artifact.bytes.len()
        + artifact
            .parts
            .values()
            .map(|part| part.len())
            .sum::<usize>()
}

impl Recent {
    pub fn load(&self, key: &Key) -> Option<Artifact> {
        let all = lock(&self.0);
        let (_, artifact) = all.iter().rfind(|(own, _)| own == key)?;
        Some(artifact.clone())
    }

    pub fn store(&self, key: &Key, artifact: &Artifact) {
        if size(artifact) > MOST_BYTES {
            return;
        }
        let mut all = lock(&self.0);
        all.push_back((*key, artifact.clone()));
        let mut bytes: usize = all.iter().map(|(_, artifact)| size(artifact)).sum();
        while bytes > MOST_BYTES || all.len() > MOST_ARTIFACTS {
            bytes -= all.pop_front().map_or(0, |(_, oldest)| size(&oldest));
        }
    }

    pub fn remove(&self, key: &Key) {
        lock(&self.0).retain(|(own, _)| own != key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_go_at_the_limit() {
        let recent = Recent::default();
        for (number, bytes) in [
            (0, MOST_BYTES / 2),
            (1, 1),
            (2, MOST_BYTES / 2),
            (3, MOST_BYTES + 1),
        ] {
            let artifact = Artifact {
                bytes: vec![0; bytes].into(),
                ..Artifact::default()
            };
            recent.store(&[number; 32], &artifact);
        }
        let kept = [0, 1, 2, 3].map(|number| recent.load(&[number; 32]).is_some());
        assert_eq!(kept, [false, true, true, false]);
    }
}
