//! An open device with its streams: all of a place that lives outside the engine's lock.

use std::ops::Range;
use std::sync::Arc;

use taskweft_places::{Device, Fault, Stream};

use super::PlaceInfo;
use super::trace::Recorder;
use super::watch::Watchlist;
use crate::Error;
use crate::kernel::Programs;

/// After the kernels' streams come these. Copies that wait for nothing never queue behind one that
/// does, and the two directions overlap.
pub(super) const COPY_STREAMS: usize = 4;

pub(super) struct Lane {
    pub stream: Stream,
    pub watchlist: Watchlist,
}

/// Programs and streams are declared before the device, so they go before it.
pub(crate) struct Port {
    pub programs: Programs,
    pub(super) lanes: Vec<Lane>,
    pub device: Arc<dyn Device>,
    pub info: PlaceInfo,
    /// The engine's index for the device, and for its first stream.
    pub(super) index: usize,
    pub(super) first_stream: usize,
    pub(super) compute_streams: usize,
    pub(super) budget: usize,
    pub(super) max_in_flight: usize,
    pub(super) recorder: Arc<Recorder>,
}

impl Port {
    pub(super) fn kernel_streams(&self) -> Range<usize> {
        self.first_stream..self.first_stream + self.compute_streams
    }

    pub(super) fn stream_in(&self) -> usize {
        self.kernel_streams().end
    }

    pub(super) fn stream_out(&self) -> usize {
        self.stream_in() + 1
    }

    /// For copies that must wait for other work.
    pub(super) fn chained_streams(&self) -> Range<usize> {
        self.stream_out() + 1..self.stream_in() + COPY_STREAMS
    }

    pub(super) fn lane(&self, stream: usize) -> &Lane {
        &self.lanes[stream - self.first_stream]
    }

    /// Whether the two can wait for each other's events and copy directly.
    pub(super) fn shares_domain(&self, other: &Self) -> bool {
        let (a, b) = (&self.info.device, &other.info.device);
        a.kind == b.kind && a.domain == b.domain
    }

    pub fn error(&self, fault: Fault, doing: &str) -> Error {
        Error::from_fault(fault, format_args!("{doing} on {}", self.info.name()))
    }
}
