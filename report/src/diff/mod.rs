//! What changed from an old model to a new one, and how sure that is. `docs/gate.md` gives the reasoning.
//!
//! `reports` compares two reports of separate processes, with the statistics of `typical` and `noise`. `turns`
//! compares two models that run in turns in one process, with those of `rounds` and `interval`. Both give the `Diff` of `change`.

mod change;
mod comparable;
mod interval;
mod noise;
mod options;
mod pairs;
mod phases;
mod reports;
mod rounds;
mod show;
mod table;
mod turns;
mod typical;

pub use change::{Change, Diff, Verdict};
pub use options::{DiffChoices, DiffOptions};
pub use reports::compare;
pub use rounds::RUNS_IN_A_TURN;
pub use show::RenderedDiff;
pub use turns::Turns;
