//! What the device was told, as one JSON object per launch.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};

use serde::Serialize;
use taskweft::device::{Operation, OperationKind, Trace};

/// A launch waits for a copy only if the place is too small for the workflow.
const COPY: &str = "(a copy)";

#[derive(Serialize)]
struct Line<'a> {
    task: Option<&'a str>,
    stream: Option<usize>,
    waits: Vec<&'a str>,
}

fn launches(trace: &Trace) -> impl Iterator<Item = &Operation> {
    (trace.operations().iter()).filter(|operation| operation.kind() == OperationKind::Launch)
}

/// The waits that streams were given before launches.
pub fn count_waits(trace: &Trace) -> usize {
    launches(trace).map(|launch| launch.waits().len()).sum()
}

pub fn write(trace: &Trace, out: impl Write) -> io::Result<()> {
    let names: HashMap<u64, &str> = launches(trace)
        .filter_map(|launch| launch.id().zip(launch.task_name()))
        .collect();
    let name = |id: &u64| names.get(id).copied().unwrap_or(COPY);
    let mut out = BufWriter::new(out);
    for launch in launches(trace) {
        let line = Line {
            task: launch.task_name(),
            stream: launch.stream(),
            waits: launch.waits().iter().map(name).collect(),
        };
        serde_json::to_writer(&mut out, &line)?;
        out.write_all(b"\n")?;
    }
    out.flush()
}
