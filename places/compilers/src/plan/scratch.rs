//! Lays a stage's temporaries out in one block, where those that are never alive together share bytes.

use std::ops::RangeInclusive;

/// Each starts at a multiple of this, as a driver's allocations do.
const ALIGNMENT: usize = 256;

/// Takes the size of each, and its first and last step, in the order of their first steps. Gives their
/// offsets and the size of the block, unless that overflows.
pub(super) fn lay_out(
    temporaries: impl Iterator<Item = (usize, RangeInclusive<usize>)>,
) -> Option<(Vec<usize>, usize)> {
    // The start, the end and the last step of each that is alive, by their starts.
    let mut alive: Vec<(usize, usize, usize)> = Vec::new();
    let (mut offsets, mut total) = (Vec::new(), 0);
    for (bytes, steps) in temporaries {
        alive.retain(|(.., last)| last >= steps.start());
        let bytes = bytes.checked_next_multiple_of(ALIGNMENT)?;
        let (mut offset, mut position) = (0usize, 0);
        while let Some(&(start, end, _)) = alive.get(position)
            && start - offset < bytes
        {
            (offset, position) = (end, position + 1);
        }
        let end = offset.checked_add(bytes)?;
        alive.insert(position, (offset, end, *steps.end()));
        offsets.push(offset);
        total = total.max(end);
    }
    Some((offsets, total))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_temporaries_that_are_never_alive_together_share_bytes() {
        let temporaries = [
            (1, 0..=1),
            (512, 0..=3),
            (256, 1..=2),
            (257, 2..=2),
            (256, 2..=9),
            (1024, 4..=4),
        ];
        let layout = lay_out(temporaries.into_iter());
        assert_eq!(layout, Some((vec![0, 256, 768, 1024, 0, 256], 1536)));
        assert_eq!(lay_out([const { (1 << 63, 0..=0) }; 2].into_iter()), None);
    }
}
