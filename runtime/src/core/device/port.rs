//! An open device with its streams: all of a place that lives outside the engine's lock.

use std::ops::Range;
use std::sync::Arc;

use taskweft_places::{Device, Fault, Stream};
use taskweft_scheduler::Stamp;

use super::info::{Driver, PlaceInfo};
use super::watch::Watchlist;
use crate::base::error::Error;
use crate::base::log::{Event, EventLog, OperationId, StreamName};
use crate::core::kernel::Programs;

/// After the kernels' streams come these. Copies that wait for nothing never queue behind one that
/// does, and the two directions overlap.
pub(crate) const COPY_STREAMS: usize = 4;

pub(crate) struct Lane {
    pub stream: Stream,
    pub watchlist: Watchlist,
}

/// Programs and streams are declared before the device, so they go before it.
pub(crate) struct Port {
    pub programs: Programs,
    pub(crate) lanes: Vec<Lane>,
    pub device: Arc<dyn Device>,
    pub info: PlaceInfo,
    /// The engine's index for the device, and for its first stream.
    pub(crate) index: usize,
    pub(crate) first_stream: usize,
    pub(crate) compute_streams: usize,
    pub(crate) budget: usize,
    pub(crate) max_in_flight: usize,
    pub(crate) log: Arc<EventLog>,
}

impl Port {
    pub(crate) fn kernel_streams(&self) -> Range<usize> {
        self.first_stream..self.first_stream + self.compute_streams
    }

    pub(crate) fn stream_in(&self) -> usize {
        self.kernel_streams().end
    }

    pub(crate) fn stream_out(&self) -> usize {
        self.stream_in() + 1
    }

    /// For copies that must wait for other work.
    pub(crate) fn chained_streams(&self) -> Range<usize> {
        self.stream_out() + 1..self.stream_in() + COPY_STREAMS
    }

    pub(crate) fn lane(&self, stream: usize) -> &Lane {
        &self.lanes[stream - self.first_stream]
    }

    /// Whether the two can wait for each other's events and copy directly.
    pub(crate) fn shares_domain(&self, other: &Self) -> bool {
        let (a, b) = (&self.info.device, &other.info.device);
        a.kind == b.kind && a.domain == b.domain
    }

    pub fn error(&self, fault: Fault, doing: &str) -> Error {
        Error::from_fault(fault, format_args!("{doing} on {}", self.info.name()))
    }
}

impl Port {
    /// Names its streams in the log.
    pub(crate) fn announce_streams(&self) {
        for (index, stream) in (self.first_stream..).take(self.lanes.len()).enumerate() {
            let role = match index.checked_sub(self.compute_streams) {
                None => format!("stream {index}"),
                Some(copies) => format!("copy stream {copies}"),
            };
            let name = StreamName {
                place: self.info.name().to_owned(),
                role,
                is_thread: self.info.driver() == Driver::Cpu,
            };
            self.log.emit(Event::StreamOpened { stream, name });
        }
    }
}

pub(crate) fn operation_id(stamp: Stamp) -> OperationId {
    OperationId {
        stream: stamp.stream,
        number: stamp.sequence,
    }
}
