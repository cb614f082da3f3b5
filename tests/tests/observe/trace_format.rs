//! A strict reader of the Trace Event Format.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use taskweft::Context;

#[derive(Debug)]
pub struct Slice {
    pub name: String,
    pub category: String,
    /// The names of its process and its thread, with a slash between them.
    pub track: String,
    pub start: u64,
    pub end: u64,
    pub args: Value,
    ids: (u64, u64),
}

#[derive(Debug)]
pub struct Timeline {
    pub tracks: Vec<String>,
    pub slices: Vec<Slice>,
    /// Pairs of indices into `slices`.
    pub arrows: Vec<(usize, usize)>,
}

fn text(event: &Value, field: &str) -> Result<String, String> {
    let text = event[field].as_str().map(str::to_owned);
    text.ok_or_else(|| format!("no {field} in {event}"))
}

fn whole(event: &Value, field: &str) -> Result<u64, String> {
    (event[field].as_u64()).ok_or_else(|| format!("no {field} in {event}"))
}

fn nanos(event: &Value, field: &str) -> Result<u64, String> {
    let micros = event[field].as_f64().filter(|&micros| micros >= 0.0);
    let nanos = micros.map(|micros| (micros * 1000.0).round() as u64);
    nanos.ok_or_else(|| format!("no {field} in {event}"))
}

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), String> {
    holds.then_some(()).ok_or_else(problem)
}

impl Timeline {
    pub fn of(ctx: &Context) -> Self {
        let mut bytes = Vec::new();
        ctx.recording().unwrap().write_trace(&mut bytes).unwrap();
        Self::parse(&bytes).unwrap()
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let document: Value = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
        let events = document["traceEvents"].as_array().ok_or("no events")?;
        let (mut processes, mut tracks) = (BTreeMap::new(), BTreeMap::new());
        let (mut slices, mut flows) = (Vec::new(), BTreeMap::new());
        for event in events {
            let (ids, name) = (
                (whole(event, "pid")?, whole(event, "tid")?),
                text(event, "name")?,
            );
            let repeated = match (text(event, "ph")?.as_str(), name.as_str()) {
                ("M", "process_name") => {
                    (processes.insert(ids.0, text(&event["args"], "name")?)).is_some()
                }
                ("M", "thread_name") => {
                    let process = processes.get(&ids.0).ok_or("an unnamed process")?;
                    let track = format!("{process}/{}", text(&event["args"], "name")?);
                    tracks.insert(ids, track).is_some()
                }
                ("X", _) => {
                    let start = nanos(event, "ts")?;
                    slices.push(Slice {
                        name,
                        category: text(event, "cat")?,
                        track: tracks.get(&ids).ok_or("an unnamed track")?.clone(),
                        start,
                        end: start + nanos(event, "dur")?,
                        args: event["args"].clone(),
                        ids,
                    });
                    false
                }
                (phase @ ("s" | "f"), _) => {
                    require(phase == "s" || event["bp"] == "e", || {
                        "an unbound flow".into()
                    })?;
                    let key = (whole(event, "id")?, text(event, "cat")?, name);
                    let ends: &mut [Option<_>; 2] = flows.entry(key).or_default();
                    let end = (ids, nanos(event, "ts")?);
                    ends[usize::from(phase == "f")].replace(end).is_some()
                }
                _ => return Err(format!("an unknown event: {event}")),
            };
            require(!repeated, || format!("a repeat: {event}"))?;
        }
        check_nesting(&slices)?;
        let enclosing = |(ids, time)| {
            let inside = |slice: &Slice| slice.ids == ids && slice.start < time && time < slice.end;
            slices
                .iter()
                .rposition(inside)
                .ok_or("a flow outside any slice")
        };
        let mut arrows = Vec::new();
        for (key, ends) in flows {
            let [Some(from), Some(to)] = ends else {
                return Err(format!("an unmatched flow: {key:?}"));
            };
            require(from.1 < to.1, || format!("a backward flow: {key:?}"))?;
            arrows.push((enclosing(from)?, enclosing(to)?));
        }
        Ok(Self {
            tracks: tracks.into_values().collect(),
            slices,
            arrows,
        })
    }

    pub fn named(&self, name: &str) -> &Slice {
        let found = self.slices.iter().find(|slice| slice.name == name);
        found.unwrap_or_else(|| panic!("no slice {name:?} in {self:#?}"))
    }

    pub fn in_category(&self, category: &str) -> impl Iterator<Item = &Slice> {
        (self.slices.iter()).filter(move |slice| slice.category == category)
    }
}

/// On each track, slices come in order of their starts, and two either nest or are apart.
fn check_nesting(slices: &[Slice]) -> Result<(), String> {
    for track in slices
        .iter()
        .map(|slice| slice.ids)
        .collect::<BTreeSet<_>>()
    {
        let (mut open, mut last_start) = (Vec::new(), 0);
        for slice in slices.iter().filter(|slice| slice.ids == track) {
            open.retain(|&end| end > slice.start);
            let nested = slice.start >= last_start && open.iter().all(|&end| slice.end <= end);
            require(nested, || format!("an overlap: {slice:?}"))?;
            open.push(slice.end);
            last_start = slice.start;
        }
    }
    Ok(())
}

#[test]
fn the_reader_refuses_each_kind_of_flaw() {
    let meta = |name| json!({"ph": "M", "name": name, "pid": 1, "tid": 1, "args": {"name": "n"}});
    let event = |phase, tid, ts| json!({"ph": phase, "name": "n", "cat": "c", "pid": 1, "tid": tid, "ts": ts, "dur": 5, "id": 1, "bp": "e"});
    let parse = |extra: &[Value]| {
        let mut events = vec![meta("process_name"), meta("thread_name"), event("X", 1, 0)];
        events.extend_from_slice(extra);
        Timeline::parse(json!({"traceEvents": events}).to_string().as_bytes())
    };
    let good = parse(&[event("X", 1, 6), event("s", 1, 1), event("f", 1, 7)]);
    assert_eq!(good.unwrap().arrows, [(0, 1)]);
    for (extra, problem) in [
        (vec![event("X", 1, 3)], "overlap"),
        (vec![event("X", 2, 9)], "unnamed track"),
        (vec![event("s", 1, 1)], "unmatched"),
        (vec![event("s", 1, 1), event("s", 1, 2)], "repeat"),
        (vec![event("s", 1, 2), event("f", 1, 1)], "backward"),
        (vec![event("s", 1, 1), event("f", 1, 9)], "outside"),
    ] {
        assert!(parse(&extra).unwrap_err().contains(problem), "{problem}");
    }
}
