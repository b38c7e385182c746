//! opmeter's host. It has no special case for any executor or collector.
//!
//! Programs should depend on the `opmeter` crate: only what that exports is a stable interface.
//!
//! A call goes from `profiler` to `recorder`, whose hooks write a log; `fold` turns the log into `stats`; and
//! `snapshot` turns those into a [`Report`]. `docs/architecture.md` follows that path in full.

mod adapter;
mod catalog;
mod config;
mod cpus;
mod derived;
mod describe;
mod ending;
mod error;
mod estimates;
pub mod executor;
mod flow;
mod fold;
mod fork;
mod function;
mod limits;
mod loader;
mod lock;
mod note;
mod passes;
mod phase;
mod plan;
mod profiler;
mod quantiles;
mod quiet;
mod recorder;
pub mod report;
mod schedule;
mod select;
mod session;
mod site;
mod snapshot;
mod stats;
mod text;
mod threads;
mod waiting;
pub mod work;

pub use catalog::{Catalog, catalog};
pub use config::{Config, Settings, split_metrics};
pub use cpus::{ALL_CPUS, usable_cpus, usable_threads};
pub use derived::{Family, Formula, derive};
pub use ending::hold_finished_runs;
pub use error::{Error, ErrorKind, Result, suggestion};
pub use estimates::mark_estimates;
pub use flow::{Flow, Step};
pub use fork::PerProcess;
pub use function::{FunctionOptions, Isolation, Subject, profile_function, profile_subject};
pub use loader::{Bundled, Language, is_source_file, load_plugin};
pub use lock::lock;
pub use phase::{PhaseGuard, PhaseName, current_phase, phase, set_phase};
pub use profiler::{Profiler, Run};
pub use quantiles::{Distribution, median, nearest_rank};
pub use quiet::Quiet;
pub use recorder::RunToken;
pub use report::Report;
pub use schedule::{Employer, MODEL_SUFFIX_SEPARATOR, Outcome, PlannedRun};
pub use session::Overhead;
pub use site::{CallDetails, ShapeRange, Shapes, Site, SiteInfo, TensorList, TensorType, TensorUse, common_layer};
pub use snapshot::{Detail, Explainer};
pub use text::{SizeLimit, read_text};
