//! The public API, as a program uses it. Every test runs under a watchdog.

mod admission;
mod api;
mod asynchronous;
mod cancellation;
#[cfg(not(sanitized))]
mod compile_fail;
mod deadlocks;
mod fairness;
mod fault_injection;
mod field;
mod frozen;
mod groups;
mod inputs;
mod join;
mod lu;
mod model;
mod modes;
mod parts;
mod priorities;
mod promises;
mod result_memory;
mod retrieval;
mod scopes;
mod support;
mod views;
mod volumes;
mod workers;

#[global_allocator]
static ALLOCATOR: taskweft_tests::heap::Counting = taskweft_tests::heap::Counting;
