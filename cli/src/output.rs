//! Results go to stdout and files; notes and errors go to stderr.

use crate::flags::Output;
use anyhow::{Context, Result};
use opmeter::{Format, Profiler, Report, View};
use opmeter_core::executor::{Counting, Executor};
use opmeter_job::Job;
use opmeter_report::printable;
use std::io::{ErrorKind, Write};

/// Where a result is printed.
#[derive(Clone, Copy)]
pub enum Stream {
    Stdout,
    /// For `record`, whose stdout is the program's.
    Stderr,
}

impl Stream {
    /// A closed pipe means that the reader has what it wants.
    pub fn print(self, text: impl AsRef<[u8]>) -> Result<()> {
        let (mut stream, name): (Box<dyn Write>, _) = match self {
            Self::Stdout => (Box::new(std::io::stdout().lock()), "output"),
            Self::Stderr => (Box::new(std::io::stderr().lock()), "error"),
        };
        match stream.write_all(text.as_ref()).and_then(|()| stream.flush()) {
            Err(why) if why.kind() == ErrorKind::BrokenPipe => Ok(()),
            result => result.with_context(|| format!("cannot write to standard {name}")),
        }
    }

    /// The columns of its terminal, if it has one.
    pub fn width(self) -> Option<usize> {
        let size = match self {
            Self::Stdout => terminal_size::terminal_size_of(std::io::stdout()),
            Self::Stderr => terminal_size::terminal_size_of(std::io::stderr()),
        };
        let stated = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
        stated.or(size.map(|(width, _)| width.0.into()))
    }

    /// The view that the flags ask for, fitted to this stream's terminal.
    pub fn view(self, output: &Output) -> View {
        match self.width() {
            Some(columns) => output.view().width(columns),
            None => output.view(),
        }
    }
}

pub fn print(text: &str) -> Result<()> {
    Stream::Stdout.print(text)
}

pub fn tell(kind: &str, text: &str) {
    // With stderr gone there is nowhere to report that.
    let _ = writeln!(std::io::stderr(), "{kind}: {}", printable(text));
}

/// Whether the job's collectors may be loaded here, just to try them. A plugin in Python may import the very program
/// that is profiled, or what only that program's Python has, so it is run only there.
pub fn can_try_collectors(job: &Job) -> bool {
    !job.settings().plugins.iter().flatten().any(|path| opmeter_core::is_source_file(path) && path.is_file())
}

/// A report with the job's metrics and no rows, on which a view can be tried before any work.
pub fn empty_report(job: &Job) -> Result<Report> {
    let like_ours = Executor { counting: Counting::ByFormula, ..Executor::PLAIN };
    Ok(Profiler::for_executor(job.config(), like_ours)?.report())
}

/// What goes to a file is not poured onto the terminal as well.
pub fn format_to_print(job: &Job, output: &Output) -> Format {
    output.format.filter(|&format| !job.saves(format)).unwrap_or(Format::Table)
}

/// Saves a report to each of the job's files that can be written, prints it and its notes, and then gives the first error.
pub fn deliver(
    job: &Job,
    output: &Output,
    report: &Report,
    render: impl Fn(Format, &View) -> opmeter::Result<Vec<u8>>,
) -> Result<()> {
    let every_row = output.view().all_rows(true);
    let saved = job.deliver_with(|format| render(format, &every_row), 1).into_result();
    let printed =
        Stream::Stdout.print(render(format_to_print(job, output), &Stream::Stdout.view(output).hide_notes())?);
    for note in report.notes.iter().chain(&output.view().notes(report)) {
        tell("note", note);
    }
    saved?;
    printed
}
