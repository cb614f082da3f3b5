//! Writes a recording in the Trace Event Format: a process per place, and a track per thread or stream.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};

use super::json::Object;
use super::stream_times::{GRAIN, Timed, estimate_times};
use crate::base::log::{History, Interval, OperationKind, OperationRecord, Time};

const HOST: usize = 1;

#[derive(Clone, Copy)]
struct Track {
    process: usize,
    thread: usize,
}

struct Timeline<'a> {
    history: &'a History,
    out: &'a mut dyn Write,
    separator: &'static str,
    /// The last number given to a process or a track. Viewers expect no two to share one.
    numbered: usize,
}

fn micros(time: Time) -> f64 {
    time as f64 / 1000.0
}

fn event(phase: &str, name: &str) -> Object {
    Object::default().text("ph", phase).text("name", name)
}

fn naming(what: &str, name: &str) -> Object {
    event("M", what).value("args", Object::default().text("name", name))
}

pub(super) fn write_timeline(history: &History, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(br#"{"displayTimeUnit":"ns","traceEvents":["#)?;
    let mut timeline = Timeline {
        history,
        out,
        separator: "\n",
        numbered: 0,
    };
    timeline.process("host")?;
    timeline.host_tasks()?;
    timeline.compiles()?;
    timeline.streams()?;
    timeline.truncation()?;
    let about = Object::default()
        .value("dropped_tasks", history.dropped_tasks)
        .value("dropped_events", history.dropped_details);
    writeln!(out, "\n],\"otherData\":{about}}}")
}

impl Timeline<'_> {
    fn emit(&mut self, track: Track, event: Object) -> io::Result<()> {
        let event = event.value("pid", track.process).value("tid", track.thread);
        let separator = std::mem::replace(&mut self.separator, ",\n");
        write!(self.out, "{separator}{event}")
    }

    fn process(&mut self, name: &str) -> io::Result<usize> {
        self.numbered += 1;
        let (process, thread) = (self.numbered, 0);
        let event = naming("process_name", name);
        self.emit(Track { process, thread }, event)?;
        Ok(process)
    }

    fn track(&mut self, process: usize, name: &str) -> io::Result<Track> {
        self.numbered += 1;
        let thread = self.numbered;
        let track = Track { process, thread };
        let event = naming("thread_name", name);
        self.emit(track, event).map(|()| track)
    }

    fn slice(
        &mut self,
        track: Track,
        (category, name): (&str, &str),
        time: Interval,
        args: Object,
    ) -> io::Result<()> {
        let (ts, dur) = (micros(time.start), micros(time.length()));
        let event = event("X", name)
            .text("cat", category)
            .value("ts", ts)
            .value("dur", dur)
            .value("args", args);
        self.emit(track, event)
    }

    fn task_args(&self, index: usize) -> Object {
        let task = &self.history.tasks[index];
        let args = Object::default()
            .value("task", index + 1)
            .text("source", &task.source());
        match task.failure {
            Some(kind) => args.text("failure", &format!("{kind:?}")),
            None => args,
        }
    }

    fn host_tasks(&mut self) -> io::Result<()> {
        let history = self.history;
        let seen: HashSet<&String> = history.threads.iter().collect();
        let idle = (history.workers.iter().filter(|name| !seen.contains(name))).cloned();
        let mut names: Vec<_> = (history.threads.iter().cloned().chain(idle).enumerate()).collect();
        names.sort_by(|(_, a), (_, b)| (a.len(), a).cmp(&(b.len(), b)));
        let mut tracks = BTreeMap::new();
        for (thread, name) in names {
            tracks.insert(thread, self.track(HOST, &name)?);
        }
        // A slice is recorded when it ends, but viewers want an outer one before those inside it.
        let mut slices: Vec<_> = history.slices.iter().rev().collect();
        slices.sort_by_key(|slice| slice.time.start);
        for slice in slices {
            let (title, args) = (
                history.tasks[slice.task].title(),
                self.task_args(slice.task),
            );
            self.slice(tracks[&slice.thread], ("task", &title), slice.time, args)?;
        }
        Ok(())
    }

    /// Each compile has a thread of its own, so they are packed onto as few tracks as they fit.
    fn compiles(&mut self) -> io::Result<()> {
        let mut compiles: Vec<_> = self.history.compiles.iter().collect();
        compiles.sort_by_key(|(_, time)| time.start);
        let mut rows: Vec<(Track, Time)> = Vec::new();
        for (name, time) in compiles {
            let free = rows.iter().position(|&(_, end)| end < time.start);
            let row = free.unwrap_or(rows.len());
            if free.is_none() {
                rows.push((self.track(HOST, &format!("compiler {row}"))?, 0));
            }
            rows[row].1 = time.end;
            let title = format!("compile {name}");
            self.slice(rows[row].0, ("compile", &title), *time, Object::default())?;
        }
        Ok(())
    }

    fn streams(&mut self) -> io::Result<()> {
        let history = self.history;
        let (mut processes, mut tracks) = (BTreeMap::new(), BTreeMap::new());
        for (stream, name) in history.streams.iter().collect::<BTreeMap<_, _>>() {
            if !processes.contains_key(&name.place) {
                processes.insert(&name.place, self.process(&name.place)?);
            }
            tracks.insert(stream, self.track(processes[&name.place], &name.role)?);
        }
        let track_of = |index: usize| tracks[&history.operations[index].id.stream];
        let timed = estimate_times(history);
        let mut arrows = 0u64;
        for (index, operation) in history.operations.iter().enumerate() {
            self.operation(track_of(index), operation, &timed[index])?;
            for &awaited in &timed[index].waits {
                arrows += 1;
                // Each end of an arrow binds to the slice that its time falls in.
                for (phase, track, time) in [
                    ("s", track_of(awaited), timed[awaited].time.end - GRAIN / 2),
                    ("f", track_of(index), timed[index].time.start + GRAIN / 2),
                ] {
                    let ts = micros(time);
                    let event = event(phase, "wait")
                        .text("cat", "wait")
                        .text("bp", "e")
                        .value("id", arrows)
                        .value("ts", ts);
                    self.emit(track, event)?;
                }
            }
        }
        Ok(())
    }

    fn operation(
        &mut self,
        track: Track,
        record: &OperationRecord,
        timed: &Timed,
    ) -> io::Result<()> {
        let args = timed.task.map(|task| self.task_args(task));
        let timing = match (timed.measured, record.seen_at) {
            (true, _) => "measured",
            (_, Some(_)) => "seen from the host",
            _ => "unfinished",
        };
        let mut args = args.unwrap_or_default().text("timing", timing);
        let title = timed.task.map(|task| self.history.tasks[task].title());
        let label = match record.kind {
            OperationKind::CopyIn => ("copy", "copy in"),
            OperationKind::CopyOut => ("copy", "copy out"),
            OperationKind::CopyLocal => ("copy", "copy within the device"),
            OperationKind::CopyPeer => ("copy", "copy from peer"),
            _ => {
                let name = title.as_deref().or(record.task_name.as_deref());
                ("launch", name.unwrap_or("launch"))
            }
        };
        if record.kind != OperationKind::Launch {
            args = args.value("bytes", record.bytes);
        }
        self.slice(track, label, timed.time, args)
    }

    fn truncation(&mut self) -> io::Result<()> {
        let Some(notice) = self.history.truncation() else {
            return Ok(());
        };
        let track = self.track(HOST, "recording")?;
        let (start, end) = (0, self.history.now);
        self.slice(
            track,
            ("notice", &notice),
            Interval { start, end },
            Object::default(),
        )
    }
}
