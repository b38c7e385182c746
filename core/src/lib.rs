//! opmeter's host. It knows no metric and no executor.
//!
//! Programs should depend on the `opmeter` crate: only what that exports is a stable interface.
//!
//! A call goes `profiler` -> `recorder` (hooks write a log) -> `fold` (the log becomes `stats`)
//! -> `snapshot` (a [`Report`]).

mod catalog;
mod config;
mod derived;
mod error;
mod fold;
mod function;
mod loader;
mod passes;
mod plan;
mod profiler;
mod recorder;
mod repeats;
pub mod report;
mod schedule;
mod select;
mod session;
mod sites;
mod snapshot;
mod stats;
mod text;
mod threads;

pub use catalog::{Catalog, catalog};
pub use config::{Config, Settings, split_metrics};
pub use derived::{Formula, derive};
pub use error::{Error, ErrorKind, Result, suggestion};
pub use function::{FunctionOptions, Subject, profile_function, profile_subject};
pub use loader::{Bundled, load_plugin};
pub use profiler::{Profiler, Run};
pub use repeats::Isolation;
pub use report::Report;
pub use session::lock;
pub use sites::Site;
pub use text::read_text;
