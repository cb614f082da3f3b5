//! Host memory with the alignment that IREE's runtime needs.

use super::ALIGNMENT;

/// A unit of memory with the alignment that IREE needs.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Line([u8; ALIGNMENT]);

/// A copy of some bytes, aligned and padded with zeros.
pub(super) fn aligned_copy(bytes: &[u8]) -> Vec<Line> {
    let line = |chunk: &[u8]| {
        let mut line = Line([0; ALIGNMENT]);
        line.0[..chunk.len()].copy_from_slice(chunk);
        line
    };
    let mut lines: Vec<Line> = bytes.chunks(ALIGNMENT).map(line).collect();
    lines.resize(lines.len().max(1), line(&[]));
    lines
}
