//! Writes the inferred graph in Graphviz's DOT language.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::{self, Write};

use super::epochs::Epochs;
use crate::base::log::{History, TaskRecord};

/// The data named on one edge.
const MOST_NAMES: usize = 3;
const HEADER: &str = r##"digraph taskweft {
  graph [fontname="Helvetica"];
  node [fontname="Helvetica", fontsize=12, shape=box, style="rounded,filled", color="#55606e"];
  edge [fontname="Helvetica", fontsize=11, color="#55606e"];
"##;

/// A quoted string that Graphviz shows as it is. It would otherwise expand escapes and entities.
fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' => quoted.push_str("\\\""),
            '\\' => quoted.push_str("\\\\"),
            '\n' => quoted.push_str("\\n"),
            '&' => quoted.push_str("&amp;"),
            // Unicode's pictures of these: NUL would end the string, and SVG forbids most of the rest.
            '\0'..='\x1f' => quoted.extend(char::from_u32(0x2400 + u32::from(character))),
            '\x7f'..='\u{9f}' | '\u{fffe}' | '\u{ffff}' => quoted.push('\u{fffd}'),
            _ => quoted.push(character),
        }
    }
    quoted.push('"');
    quoted
}

pub(super) fn write_dot(history: &History, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(HEADER.as_bytes())?;
    if let Some(notice) = history.truncation() {
        writeln!(out, "  label={}; labelloc=t;", quoted(&notice))?;
    }
    let tasks = &history.tasks;
    let awaited: HashSet<_> = tasks.iter().flat_map(|task| &task.awaited).collect();
    let epochs = history.epochs();
    let mut edges = Vec::new();
    for (index, task) in tasks.iter().enumerate() {
        // Loading a kernel is a task too, but it has no place in the graph.
        let alone =
            task.accesses.is_empty() && task.awaited.is_empty() && !awaited.contains(&index);
        if !(task.internal && alone) {
            write_node(history, index, task, out)?;
            write_edges_to(index, task, &epochs, &mut edges)?;
        }
    }
    for (index, epoch) in epochs.all.iter().enumerate() {
        if let Some(previous) = joined(&epochs, index) {
            let name = quoted(&epoch.datum.to_string());
            writeln!(out, "  j{index} [shape=point, xlabel={name}];")?;
            for task in &epochs.all[previous].tasks {
                writeln!(edges, "  t{} -> j{index} [arrowhead=none];", task + 1)?;
            }
        }
    }
    out.write_all(&edges)?;
    out.write_all(b"}\n")
}

/// The epoch before this one, if both have several tasks. They meet at a point, since an edge for every
/// pair would grow with the square.
fn joined(epochs: &Epochs<'_>, epoch: usize) -> Option<usize> {
    let several = |epoch: usize| epochs.all[epoch].tasks.len() > 1;
    (epochs.all[epoch].previous).filter(|&previous| several(previous) && several(epoch))
}

fn write_node(
    history: &History,
    index: usize,
    task: &TaskRecord,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut label = task.title().into_owned();
    if let Some(operation) = task.operation {
        label += &format!("\n{}", history.streams[&operation.stream].place);
    }
    if let Some(kind) = task.failure {
        label += &format!("\n{kind:?}").to_lowercase();
    }
    let fill = match task {
        _ if task.failure.is_some() => "#f8d0cc",
        _ if task.on_device => "#d3eed8",
        _ if task.internal => "#eeeeee",
        _ => "#d9e7fa",
    };
    // Graphviz expands the escapes of a tooltip twice, so it gets no backslash.
    let (label, source) = (quoted(&label), quoted(&task.source().replace('\\', "/")));
    let number = index + 1;
    writeln!(
        out,
        "  t{number} [label={label}, tooltip={source}, fillcolor=\"{fill}\"];"
    )
}

fn write_edges_to(
    index: usize,
    task: &TaskRecord,
    epochs: &Epochs<'_>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let to = index + 1;
    let mut reasons: BTreeMap<usize, BTreeSet<String>> = BTreeMap::new();
    for &epoch in &epochs.of_task[index] {
        if joined(epochs, epoch).is_some() {
            writeln!(out, "  j{epoch} -> t{to};")?;
        } else if let Some(previous) = epochs.all[epoch].previous {
            let name = epochs.all[epoch].datum.to_string();
            for &from in &epochs.all[previous].tasks {
                reasons.entry(from).or_default().insert(name.clone());
            }
        }
    }
    for &from in &task.awaited {
        reasons.entry(from).or_default().insert("result".into());
    }
    for (from, names) in reasons {
        let mut shown: Vec<&str> = names.iter().take(MOST_NAMES).map(String::as_str).collect();
        shown.extend((names.len() > MOST_NAMES).then_some("…"));
        let label = quoted(&format!(" {}", shown.join(", ")));
        writeln!(out, "  t{} -> t{to} [label={label}];", from + 1)?;
    }
    if let Some((parent, _)) = task.parent {
        writeln!(out, "  t{} -> t{to} [style=dotted];", parent + 1)?;
    }
    Ok(())
}
