//! The data of a report. `docs/reports.md` describes each field as it is in JSON.

mod data;
mod finding;
mod mean;
mod work;

pub use data::*;
pub use finding::{Finding, FindingKind};
pub use work::{Floor, MemoryLevel, Peaks, RowWork, WorkKind};
