//! opmeter's hooks for llama.cpp and ggml, in a program that `opmeter record` runs. Not a public interface.
//!
//! ```text
//! preloaded library ─> hooks ─┬─> contexts ─> runs                   one run for each batch
//!                             └─> schedulers ─> plan ─> watch        one call for each node
//! ```
//!
//! `library` finds the functions of the build that is loaded, and `layout` finds where that build keeps what has no
//! function. `contexts` takes a run's phase from `batches`, its name from `models`, and asks `warmup` about it. `plan`
//! turns a graph's `node`s into sites, with `lineage`, `names` and `operands`; `attention` reads the masks.

mod attention;
mod batches;
mod calibration;
mod contexts;
mod hooks;
mod kept;
mod layout;
mod library;
mod lineage;
mod models;
mod names;
mod node;
mod operands;
mod plan;
mod runs;
mod schedulers;
mod warmup;
mod watch;

pub use hooks::hook_for;
