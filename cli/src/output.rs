//! Results go to stdout and files; notes and errors go to stderr.

use crate::flags::Output;
use anyhow::{Context, Result};
use opmeter::{Format, Report, View};
use opmeter_job::Job;
use opmeter_report::printable;
use std::io::{ErrorKind, Write};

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

/// Saves a report to each of the job's files that can be written, prints it and its notes, and then gives the first error.
pub fn deliver(
    job: &Job,
    output: &Output,
    report: &Report,
    render: impl Fn(Format, &View) -> opmeter::Result<String>,
) -> Result<()> {
    let every_row = output.view().all_rows(true);
    let saved = job.deliver_with(|format| render(format, &every_row), 1).into_result();

    // What goes to a file is not poured onto the terminal as well.
    let format = output.format.filter(|&format| !job.saves(format)).unwrap_or(Format::Table);
    let mut view = output.view().hide_notes();
    if let Some(columns) = terminal_width() {
        view = view.width(columns);
    }
    let text = render(format, &view)?;
    let printed = print(&text);
    for note in &report.notes {
        tell("note", note);
    }
    saved?;
    printed
}
