//! The weft command: stress tests, benchmarks and conformance checks for Taskweft.
