//! Results go to stdout and files; notes and errors go to stderr.

use crate::args::Output;
use anyhow::{Context, Result};
use opmeter::{Format, Report, ReportExt, View};
use opmeter_report::{check_writable, printable, write_whole};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

/// Prints a result. A closed pipe means that the reader has what it wants.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(why) if why.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

pub fn tell(kind: &str, text: &str) {
    // With stderr gone there is nowhere to report that.
    let _ = writeln!(std::io::stderr(), "{kind}: {}", printable(text));
}

fn terminal_width() -> Option<usize> {
    let stated = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    stated.or(terminal_size::terminal_size_of(std::io::stdout()).map(|(width, _)| width.0.into()))
}

/// Where a report will go, checked before any work is done.
pub struct Destinations {
    pub printed: Format,
    pub files: Vec<(PathBuf, Format)>,
    pub view: View,
}

impl Destinations {
    pub fn new(output: &Output, default_file: Option<PathBuf>) -> Result<Self> {
        let paths = if output.output.is_empty() { Vec::from_iter(default_file) } else { output.output.clone() };
        let mut printed = output.format.unwrap_or(Format::Table);
        let mut files = Vec::new();
        for path in paths {
            let format = Format::of_path(&path).or_else(|why| output.format.ok_or(why))?;
            check_writable(&path)?;
            // What goes to a file is not poured onto the terminal as well.
            printed = if output.format == Some(format) { Format::Table } else { printed };
            files.push((path, format));
        }
        let mut view = View::new().subtract_overhead(output.subtract_overhead).all_rows(output.all);
        view = output.by.into_iter().fold(view, View::by);
        view = output.sort.iter().fold(view, |view, metric| view.sort(metric));
        view = output.filter.iter().fold(view, |view, text| view.filter(text));
        view = output.exclude.iter().fold(view, |view, text| view.exclude(text));
        Ok(Self { printed, files, view })
    }

    /// Writes every destination that can be written, and then gives the first error. `special` may render a format itself.
    pub fn write(&self, report: &Report, special: impl Fn(Format) -> Option<String>) -> Result<()> {
        let render = |format, view: View| special(format).map_or_else(|| report.render(format, &view), Ok);
        let mut results = Vec::new();
        for (path, format) in &self.files {
            results.push(
                render(*format, self.view.clone().all_rows(true))
                    .and_then(|text| write_whole(path, &text))
                    .map_err(Into::into),
            );
        }
        let view = terminal_width().into_iter().fold(self.view.clone().hide_notes(), View::width);
        results.push(render(self.printed, view).map_err(Into::into).and_then(|text| print(&text)));
        report.notes.iter().for_each(|note| tell("note", note));
        results.into_iter().collect()
    }
}
