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

pub struct Delivery<'a> {
    pub job: &'a Job,
    pub output: &'a Output,
    pub reports: Reports,
}

impl Delivery<'_> {
    /// `notes` are added to each report.
    pub fn deliver(&self, gathered: &Gathered, notes: &[String]) -> Success {
        let made = match self.reports {
            Reports::OneForAll => gathered.whole().map(Vec::from_iter),
            Reports::OneForEach => gathered.each_unit(),
        };
        let mut errors = Vec::new();
        let (mut reports, empty): (Vec<_>, Vec<_>) = made
            .inspect_err(|why| errors.push(why.to_string()))
            .unwrap_or_default()
            .into_iter()
            .partition(|it| !it.rows.is_empty());
        let mut problems = Vec::from_iter(gathered.problems.iter().cloned());
        let causes = gathered.causes_of_unseen();
        if empty.iter().any(|report| report.runs.is_some_and(|runs| runs.unseen > 0)) {
            problems.extend(causes.iter().cloned());
        }
        for report in &mut reports {
            report.notes.extend(notes.iter().chain(&gathered.problems).cloned());
            if report.runs.is_some_and(|runs| runs.unseen > 0) {
                report.notes.extend(causes.iter().cloned());
            }
        }

        // A model with no counted run gets no file, but must not go missing in silence.
        for phase in empty.iter().flat_map(|report| &report.phases) {
            let mut reasons = left_out(phase.runs);
            reasons.extend((phase.runs.counted > 0).then(|| format!("{} counted", phase.runs.counted)));
            tell(
                "note",
                &format!(
                    "'{}' has no report, because no call of its runs was counted: {}",
                    label(phase),
                    reasons.join(", ")
                ),
            );
        }
        if reports.is_empty() {
            for note in gathered.notes().iter().chain(notes) {
                tell("note", note);
            }
            if problems.is_empty() && errors.is_empty() {
                problems.push(nothing_measured(gathered).into());
            }
        }
        errors.extend(self.deliver_each(&reports));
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
    fn deliver_each(&self, reports: &[Report]) -> Vec<String> {
        // A phase that only some of the reports have is no mistake.
        let refusals: Vec<_> = reports.iter().map(|report| self.output.view().apply(report).err()).collect();
        let (mut errors, mut output) = (Vec::new(), self.output.clone());
        let mut chosen: Vec<_> =
            reports.iter().zip(&refusals).filter(|(_, why)| why.is_none()).map(|(it, _)| it).collect();
        if chosen.is_empty() {
            // They are delivered whole, so that a slip in a name loses nothing.
            errors.extend(refusals.iter().flatten().map(ToString::to_string));
            (output.phase, output.sort, chosen) = (None, None, reports.iter().collect());
        }
        let stream = if self.reports == Reports::OneForAll { Stream::Stderr } else { Stream::Stdout };
        for (report, number) in chosen.into_iter().zip(1..) {
            let delivery = self.job.deliver(report, &output.view(), number);
            errors.extend(delivery.errors.iter().map(ToString::to_string));
            let text = report.render(format_to_print(self.job, &output), &stream.view(&output));
            errors.extend(
                text.map_err(Into::into).and_then(|text| stream.print(&text)).err().map(|why| format!("{why:#}")),
            );
            for path in delivery.saved {
                // With stderr gone there is nowhere to report that.
                let _ = Stream::Stderr.print(&format!("saved {}\n", printable(&path.to_string_lossy())));
            }
        }
        errors
    }
}

fn nothing_measured(gathered: &Gathered) -> &'static str {
    if gathered.has_profiler() {
        "nothing was measured: no TVM VM or ONNX Runtime session had a run past the warm-up"
    } else {
        "nothing was measured: no Python process of the command made a TVM VM or an ONNX Runtime session"
    }
}
