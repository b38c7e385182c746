//! The report of TVM 0.23 and earlier: its JSON in `record`, its CSV and table in `text`, and to and from ours in `convert`.

mod convert;
mod record;
mod text;

pub use record::TvmReport;
