//! Recorded graphs and parallel loops.

mod graphs;
mod loops;
mod reductions;
mod shapes;
mod spread;
mod stopping;
