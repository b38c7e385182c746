//! The formats, by name and by extension.

use crate::tvm::TvmReport;
use crate::view::View;
use opmeter_core::{Error, Report, Result, fail, suggestion};
use std::path::Path;

/// A way to write a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// For a terminal.
    Table,
    /// Everything; it can be opened again.
    Json,
    /// For a spreadsheet.
    Csv,
    /// One page that needs no network.
    Html,
    /// Chrome's trace format, of the calls that were kept.
    Trace,
    /// As TVM's `Report.json()` wrote it.
    TvmJson,
    /// As TVM's `Report.csv()` wrote it.
    TvmCsv,
    /// As TVM's `Report.table()` wrote it.
    TvmTable,
    /// The table, for a pull request or a wiki.
    Markdown,
    /// A compressed profile for pprof, with layers as the stack. It is not text, so it can only be saved.
    Pprof,
}

/// The columns that a pull request shows without much scrolling.
const MARKDOWN_WIDTH: usize = 120;
/// Why pprof's format cannot be printed.
pub const NOT_TEXT: &str = "a profile for pprof is not text; save it to a file that ends in .pb.gz";

/// Each format's name and extension. Longer extensions come first.
const FORMATS: [(Format, &str, &str); 10] = [
    (Format::Trace, "trace", ".trace.json"),
    (Format::TvmJson, "tvm-json", ".tvm.json"),
    (Format::TvmCsv, "tvm-csv", ".tvm.csv"),
    (Format::TvmTable, "tvm-table", ".tvm.txt"),
    (Format::Json, "json", ".json"),
    (Format::Csv, "csv", ".csv"),
    (Format::Html, "html", ".html"),
    (Format::Table, "table", ".txt"),
    (Format::Markdown, "markdown", ".md"),
    (Format::Pprof, "pprof", ".pb.gz"),
];

pub fn extension(name: &str) -> Option<(Format, &'static str)> {
    let name = name.to_ascii_lowercase();
    FORMATS
        .into_iter()
        .map(|(format, _, extension)| (format, extension))
        .find(|(_, extension)| name.ends_with(extension))
}

impl std::str::FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let names = FORMATS.map(|(_, name, _)| name);
        match names.iter().position(|known| known.eq_ignore_ascii_case(name.trim())) {
            Some(at) => Ok(FORMATS[at].0),
            None => fail!(
                Config,
                "unknown format `{name}`{} (the formats are {})",
                suggestion(name, names),
                names.join(", ")
            ),
        }
    }
}

impl Format {
    /// The format that a file's extension names.
    pub fn of_path(path: &Path) -> Result<Self> {
        match extension(&path.to_string_lossy()) {
            Some((format, _)) => Ok(format),
            None => fail!(
                Config,
                "cannot tell the format of {}; end it in one of {}",
                path.display(),
                FORMATS.map(|it| it.2).join(" ")
            ),
        }
    }

    /// How many single calls to keep for this format, unless the user says.
    #[doc(hidden)]
    pub fn calls_to_keep(self) -> usize {
        match self {
            Self::Trace => 1_000_000,
            Self::Html => 100_000,
            _ => 0,
        }
    }

    /// What a file of this format holds.
    #[doc(hidden)]
    pub fn encode(self, report: &Report, view: &View) -> Result<Vec<u8>> {
        let report = view.apply(report)?;
        if self == Self::Pprof {
            crate::pprof::write(&report)
        } else {
            self.render(&report, view).map(String::into_bytes)
        }
    }

    pub(crate) fn render(self, report: &Report, view: &View) -> Result<String> {
        Ok(match self {
            Self::Table => crate::table::render(report, view),
            Self::Json => crate::json::write(report)?,
            Self::Csv => crate::csv::write(report)?,
            Self::Html => crate::html::write(report, view)?,
            Self::Trace => crate::trace::write(report)?,
            Self::TvmJson => TvmReport::of(report).json(),
            Self::TvmCsv => TvmReport::of(report).csv(),
            Self::TvmTable => TvmReport::of_rows(report).table(true, true, true),
            Self::Markdown => {
                crate::markdown::fenced(&crate::table::render(report, &view.clone().width(MARKDOWN_WIDTH)))
            }
            Self::Pprof => fail!(Config, "{NOT_TEXT}"),
        })
    }
}
