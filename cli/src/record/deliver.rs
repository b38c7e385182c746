//! Printing and saving what a recording has gathered.

use crate::flags::Output;
use crate::output::{Stream, format_to_print, tell};
use opmeter::{Report, ReportExt};
use opmeter_job::Job;
use opmeter_recording::Gathered;
use opmeter_report::{label, left_out, printable};

/// What is made of a program's runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Reports {
    /// One report, printed to stderr.
    OneForAll,
    /// One for each session and VM, printed to stdout.
    OneForEach,
}

/// Whether all that was asked for has been done.
#[derive(Clone, Copy, PartialEq)]
pub enum Success {
    Yes,
    /// Something was not measured.
    Partly,
    /// A report could not be made or saved as asked.
    No,
}

impl Success {
    /// For a program that has itself succeeded. Only `python -m opmeter` fails when something was not measured.
    pub fn exit_status(self, reports: Reports) -> u8 {
        match (self, reports) {
            (Self::Yes, _) | (Self::Partly, Reports::OneForAll) => 0,
            (Self::No, _) | (Self::Partly, Reports::OneForEach) => 1,
        }
    }
}

/// When a report is made.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    /// While the program runs.
    Meanwhile,
    AtEnd,
}

pub struct Delivery<'a> {
    pub job: &'a Job,
    pub output: &'a Output,
    pub reports: Reports,
}

fn has_unseen_runs(report: &Report) -> bool {
    report.runs.is_some_and(|runs| runs.unseen > 0)
}

impl Delivery<'_> {
    /// `notes` are added to each report.
    pub fn deliver(&self, gathered: &Gathered, notes: &[String], moment: Moment) -> Success {
        let made = match self.reports {
            Reports::OneForAll => gathered.whole().map(Vec::from_iter),
            Reports::OneForEach => gathered.each_unit(),
        };
        let (mut reports, empty): (Vec<_>, Vec<_>) = match made {
            Ok(all) => all.into_iter().partition(|report| !report.rows.is_empty()),
            Err(why) => {
                tell("error", &why.to_string());
                return Success::No;
            }
        };
        for report in &mut reports {
            report.notes.extend(notes.iter().chain(&gathered.problems).cloned());
            if has_unseen_runs(report) {
                report.notes.extend(gathered.causes_of_unseen());
            }
        }
        let mut problems = gathered.problems.clone();
        for report in &empty {
            tell_of_runs_left_out(report);
            if has_unseen_runs(report) {
                problems.extend(gathered.causes_of_unseen());
            }
        }
        if reports.is_empty() {
            for note in gathered.notes().iter().chain(notes) {
                tell("note", note);
            }
            if moment == Moment::Meanwhile {
                tell("note", "nothing has been measured yet");
            } else if problems.is_empty() {
                problems.insert(nothing_measured(gathered, self.reports).into());
            }
        }

        let errors = self.print_and_save_all(&reports);
        for text in problems.iter().chain(&errors) {
            tell("error", text);
        }
        match (errors.is_empty(), problems.is_empty()) {
            (false, _) => Success::No,
            (true, false) => Success::Partly,
            (true, true) => Success::Yes,
        }
    }

    /// Returns what went wrong.
    fn print_and_save_all(&self, reports: &[Report]) -> Vec<String> {
        let mut output = self.output.clone();
        let (mut chosen, mut errors) = (Vec::new(), Vec::new());
        for report in reports {
            match output.view().apply(report) {
                Ok(_) => chosen.push(report),
                Err(why) => errors.push(why.to_string()),
            }
        }
        if chosen.is_empty() {
            // They are delivered whole, so that a slip in a name loses nothing.
            output.phase = None;
            output.sort = None;
            chosen.extend(reports);
        } else {
            // A phase that only some of the reports have is no mistake.
            errors.clear();
        }
        for (report, number) in chosen.into_iter().zip(1..) {
            let delivery = self.job.deliver(report, &output.view(), number);
            errors.extend(delivery.errors.iter().map(ToString::to_string));
            if let Err(why) = self.print(report, &output) {
                errors.push(format!("{why:#}"));
            }
            for path in delivery.saved {
                // With stderr gone there is nowhere to report that.
                let _ = Stream::Stderr.print(format!("saved {}\n", printable(&path.to_string_lossy())));
            }
        }
        errors
    }

    fn print(&self, report: &Report, output: &Output) -> anyhow::Result<()> {
        let stream = if self.reports == Reports::OneForAll { Stream::Stderr } else { Stream::Stdout };
        stream.print(report.render(format_to_print(self.job, output), &stream.view(output))?)
    }
}

/// A model with no counted call gets no file, but must not go missing in silence.
fn tell_of_runs_left_out(report: &Report) {
    for phase in &report.phases {
        let mut reasons = left_out(phase.runs);
        if phase.runs.counted > 0 {
            reasons.push(format!("{} with no call", phase.runs.counted));
        }
        let (name, reasons) = (label(phase), reasons.join(", "));
        tell("note", &format!("'{name}' has no report, because no call of its runs was counted: {reasons}"));
    }
}

fn nothing_measured(gathered: &Gathered, reports: Reports) -> &'static str {
    match (gathered.has_profiler(), reports) {
        (true, Reports::OneForAll) => {
            "nothing was measured: the command ran llama.cpp, imported PyTorch, or made a TVM VM or an ONNX Runtime session, but no run of it was counted"
        }
        (true, Reports::OneForEach) => {
            "nothing was measured: the command made a TVM VM or an ONNX Runtime session, but no run of it was counted"
        }
        (false, Reports::OneForAll) => {
            "nothing was measured: no Python process that opmeter could follow imported PyTorch, or made a TVM VM or an ONNX Runtime session, other than with a profiler of its own; and no graph of llama.cpp was seen"
        }
        (false, Reports::OneForEach) => {
            "nothing was measured: no Python process that opmeter could follow made a TVM VM or an ONNX Runtime session, other than with a profiler of its own; for PyTorch and llama.cpp, use `opmeter record -- python SCRIPT`"
        }
    }
}
