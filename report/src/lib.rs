//! Reading, writing, merging and comparing reports.
//!
//! Programs should depend on the `opmeter` crate: only what that exports is a stable interface.

#![forbid(unsafe_code)]

mod combine;
mod csv;
mod diff;
mod disturbed;
mod files;
mod filter;
pub mod findings;
mod format;
mod html;
mod json;
mod layers;
mod markdown;
mod merge;
mod order;
mod overhead;
mod phases;
mod pprof;
mod table;
mod text;
mod text_format;
mod tokens;
mod trace;
pub mod tvm;
mod view;

pub use diff::{Change, Diff, DiffChoices, DiffOptions, RUNS_IN_A_TURN, RenderedDiff, Turns, Verdict};
pub use files::{check_writable, numbered, write_whole};
pub use format::{Format, NOT_TEXT};
pub use json::Document;
pub use merge::{NamedReport, merge, merge_parts};
pub use phases::{SWEEP, keep_phases, label};
pub use text::{grid, left_out, printable, size, wrap};
pub use text_format::TextFormat;
pub use view::{GroupBy, View};

use opmeter_core::report::Finding;
use opmeter_core::{Report, Result};
use std::path::Path;

mod sealed {
    pub trait Sealed {}
    impl Sealed for opmeter_core::Report {}
}

/// What can be done with a [`Report`].
pub trait ReportExt: Sized + sealed::Sealed {
    /// Reads opmeter's JSON or TVM's.
    fn from_json(text: &str) -> Result<Self>;
    /// Reads a file of opmeter's JSON or TVM's.
    fn load(path: impl AsRef<Path>) -> Result<Self>;
    /// Merges reports of the same metrics, from several processes or devices.
    fn merge(reports: &[Self]) -> Result<Self>;
    /// Why it is slow, from the most time to win to the least. They come from the rows, so an older report has them too.
    fn findings(&self) -> Vec<Finding>;
    /// The table, with the top findings and the notes.
    fn table(&self) -> String;
    /// The report in any format that is text, grouped, filtered and sorted as `view` says.
    fn render(&self, format: Format, view: &View) -> Result<String>;
    /// Writes the format that the extension names. The file is written whole or not at all.
    fn save(&self, path: impl AsRef<Path>) -> Result<()>;
    /// What changed from this report to `new`.
    fn diff(&self, new: &Self, options: &DiffOptions) -> Result<Diff>;
}

impl ReportExt for Report {
    fn from_json(text: &str) -> Result<Self> {
        Ok(Document::parse(text, "the report")?.into_report())
    }

    fn load(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Document::load(path.as_ref())?.into_report())
    }

    fn merge(reports: &[Self]) -> Result<Self> {
        let named = |(number, report)| NamedReport { name: format!("report {number}"), report };
        merge(&(1..).zip(reports).map(named).collect::<Vec<_>>())
    }

    fn findings(&self) -> Vec<Finding> {
        findings::stored_or_computed(self).into_owned()
    }

    fn table(&self) -> String {
        table::render(self, &View::new())
    }

    fn render(&self, format: Format, view: &View) -> Result<String> {
        format.render(&*view.apply(self)?, view)
    }

    fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        write_whole(path.as_ref(), &Format::of_path(path.as_ref())?.encode(self, &View::new().all_rows(true))?)
    }

    fn diff(&self, new: &Self, options: &DiffOptions) -> Result<Diff> {
        diff::compare(self, new, options)
    }
}
