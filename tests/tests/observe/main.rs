//! Pictures and answers: the graph, the timeline, counters, the critical path, dumps and spans.

mod counters;
mod critical_path;
mod dump;
mod files;
mod graph;
mod layers;
mod spans;
mod support;
mod timeline;
mod trace_format;
