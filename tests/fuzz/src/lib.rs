//! The readers of `weft`, compiled from its sources. Depending on its crate would build and instrument
//! its linear algebra too, which takes minutes.

#[path = "../../../stress/src/matrix_market/mod.rs"]
pub mod matrix_market;
#[path = "../../../stress/src/text_input.rs"]
mod text_input;
#[path = "../../../stress/src/workflow/mod.rs"]
pub mod workflow;
