//! The seven promises of `docs/contract.md`, a module each.

mod bounded_memory;
mod misuse;
mod no_needless_wait;
mod no_race;
mod order;
mod quiet_teardown;
mod small_failures;
