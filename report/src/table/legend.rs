//! The lines under the table, which say how to read it and how it was measured.

use super::summary::{of_runs, unprofiled_run};
use super::work;
use crate::disturbed::is_disturbed;
use crate::overhead::is_too_short;
use crate::phases::{is_sweep, label};
use crate::text::{count, has_overlap, left_out, plain, primary, quantity, time, unprofiled};
use crate::tokens;
use crate::view::View;
use indexmap::IndexSet;
use opmeter_core::report::{Metric, Report, Row, Status, WALL_CLOCK};

pub fn lines(report: &Report, view: &View, is_function: bool) -> Vec<String> {
    let mut lines = Vec::new();
    if !report.rows.is_empty() {
        lines.push(key(report, view, is_function));
    }
    lines.extend(runs(report));
    if let [only] = &report.phases[..] {
        lines.extend(only.totals.get(WALL_CLOCK).and_then(unprofiled).map(|text| format!("Unprofiled: {text}")));
    }

    lines.extend(report.phases.iter().filter_map(|phase| tokens::line(report, phase)));
    lines.extend(work::lines(report, is_function));

    let mut simulated = Vec::new();
    let (mut on_all_threads, mut on_the_caller) = (Vec::new(), Vec::new());
    for (metric, total) in report.metrics.iter().zip(report.totals.values()) {
        if total.status == Status::Simulated {
            simulated.push(metric.name.clone());
        }
        // Only these two collectors let the user choose whose work is counted.
        if matches!(&*metric.collector, "perf" | "papi") && metric.reason.is_none() {
            match metric.scope.as_deref() {
                Some("threads") => on_all_threads.push(metric.name.clone()),
                Some("thread") => on_the_caller.push(metric.name.clone()),
                _ => (),
            }
        }
    }
    let overheads = report.metrics.iter().filter_map(|metric| overhead(metric, is_function)).collect();
    let configuration = report.configuration.iter().map(|(key, value)| format!("{key}={}", plain(value))).collect();
    for (title, items) in [
        ("Simulated", simulated),
        ("Counted on all threads", on_all_threads),
        ("Counted on the calling thread", on_the_caller),
        (if is_function { "Overhead of a repeat" } else { "Overhead of a call" }, overheads),
        (
            if is_function { "Time in collectors, for a repeat" } else { "Time in collectors, for a call" },
            collector_costs(report),
        ),
        ("Configuration", configuration),
    ] {
        if !items.is_empty() {
            lines.push(format!("{title}: {}", items.join(", ")));
        }
    }
    lines
}

/// What the values are, and what the marks on them mean.
fn key(report: &Report, view: &View, is_function: bool) -> String {
    let has_phases = report.phases.len() > 1;
    let mut rows: Vec<&Row> = report.rows.iter().collect();
    let mut totals = Vec::from_iter(report.totals.values());
    if has_phases && !view.is_by_runs() {
        rows = report.phases.iter().flat_map(|phase| &phase.rows).collect();
        totals = report.phases.iter().flat_map(|phase| phase.totals.values()).collect();
    }
    let values = || rows.iter().flat_map(|row| row.values.values());

    let is_per_token = view.per_token && report.phases.iter().any(|phase| phase.tokens.is_some());
    let unit = if is_per_token { "token" } else { "run" };
    let of_calls = "Mean, Median, p99, Min and Max are for one call";
    let meaning = if is_function {
        "Values are for one call.".into()
    } else if has_phases && view.is_by_runs() {
        format!(
            "The first table is of whole runs. In the second, values are each group's part of the average {unit}; {of_calls}."
        )
    } else if is_sweep(report) {
        "The first table is of whole runs. In the second, values are for one run, without nested calls.".into()
    } else if has_phases {
        format!(
            "The first table is of whole runs. In the others, values are for one {unit}, without nested calls; {of_calls}, with them."
        )
    } else {
        format!("Values are for one {unit}, without nested calls; {of_calls}, with them.")
    };
    let mut sentences = vec![meaning.as_str()];
    if values()
        .map(|value| value.status)
        .chain(totals.iter().map(|total| total.status))
        .any(|it| it == Status::Estimated)
    {
        sentences.push("~ is an estimate.");
    }
    if has_phases && report.phases.iter().any(|phase| unprofiled_run(phase).is_some()) {
        sentences.push("Unprofiled is the median run with the hooks off, or the mean where Median is n/a.");
    }
    let overlaps = |lead: usize| report.phases.iter().any(|it| has_overlap(&it.totals[lead], &report.metrics[lead]));
    if primary(report).is_some_and(overlaps) {
        sentences.push("Overlap is time that calls on different threads shared, less the time in no call.");
    }
    let has_short_lead = primary(report).is_some_and(|lead| rows.iter().any(|row| is_too_short(&row.values[lead])));
    if has_short_lead && !is_sweep(report) || is_function && values().any(is_too_short) {
        sentences.push("* is too short to resolve: over a third of it is overhead.");
    }
    let has_disturbed = |rows: &[Row], totals| rows.iter().any(|row| is_disturbed(row, totals));
    let in_phases = report.phases.iter().any(|phase| has_disturbed(&phase.rows, &phase.totals));
    if !is_function
        && !is_sweep(report)
        && if has_phases { in_phases } else { has_disturbed(&report.rows, &report.totals) }
    {
        sentences.push("! ranks this high only through a few slow calls; `--sort median` ranks by the usual one.");
    }
    sentences.join(" ")
}

/// What became of every run; and for a single phase, which has no table of phases, its name and its latency.
fn runs(report: &Report) -> Option<String> {
    let runs = report.runs?;
    let mut counts = vec![format!("{} counted", count(runs.counted as f64))];
    counts.extend(left_out(runs));
    let [only] = &report.phases[..] else { return Some(format!("Runs: {}", counts.join(", "))) };
    let is_named = !(only.model.is_empty() && only.phase.is_empty());
    let mut line =
        format!("Runs{}: {}", if is_named { format!(" of {}", label(only)) } else { String::new() }, counts.join(", "));
    if let Some(lead) = primary(report).filter(|&lead| only.totals[lead].median.is_some()) {
        let (total, metric) = (&only.totals[lead], &report.metrics[lead]);
        line +=
            &format!("; median {}, p99 {}", of_runs(total.median, total, metric), of_runs(total.p99, total, metric));
    }
    Some(line)
}

fn collector_costs(report: &Report) -> Vec<String> {
    let mut costs = IndexSet::new();
    for metric in &report.metrics {
        if let Some(cost) = metric.collector_cost {
            costs.insert(format!("{} {}", metric.collector, time(cost)));
        }
    }
    costs.into_iter().collect()
}

fn overhead(metric: &Metric, is_function: bool) -> Option<String> {
    let inside = metric.overhead? * metric.step();
    let outside = metric.parent_overhead.unwrap_or(0.0) * metric.step();
    let mut text = format!("{} {}", metric.name, quantity(inside, metric));
    if outside > 0.0 && !is_function {
        text += &format!(" (+{} in its parent)", quantity(outside, metric));
    }
    (inside + outside > 0.0).then_some(text)
}
