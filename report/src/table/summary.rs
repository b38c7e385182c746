//! One line for each model and phase: its runs, its latency and its share.

use super::cells::{Body, marked};
use crate::phases::{is_sweep, model_name, phase_name, weight};
use crate::text::{count, grid, left_out, primary, printable, shorten, time};
use crate::view::View;
use opmeter_core::report::{Metric, ModelPhase, Number, Report, Total, WALL_CLOCK};
use unicode_width::UnicodeWidthStr;

/// Past this many phases, only the greatest get a line.
const MOST_LINES: usize = 25;
/// How many of the columns are names, which stand first and may be cut.
const NAMES: usize = 2;
/// The place of the column `Percent`.
const PERCENT: usize = 6;

/// The phases, from the greatest share of the lead metric to the least. The settings of a sweep keep their order.
pub fn greatest_first(report: &Report) -> Vec<&ModelPhase> {
    let mut phases: Vec<_> = report.phases.iter().collect();
    if let Some(lead) = primary(report).filter(|_| !is_sweep(report)) {
        phases.sort_by(|a, b| weight(b, lead).unwrap_or(0.0).total_cmp(&weight(a, lead).unwrap_or(0.0)));
    }
    phases
}

/// A statistic of whole runs.
pub fn of_runs(statistic: Option<Number>, total: &Total, metric: &Metric) -> String {
    marked(statistic.map(|steps| steps.to_f64() * metric.step()), total.status, metric)
}

/// The nanoseconds of a typical run with the hooks off: the median where the profiled runs have one too, or the mean.
pub fn unprofiled_run(phase: &ModelPhase) -> Option<f64> {
    let total = phase.totals.get(WALL_CLOCK)?;
    let latency = total.comparable_unprofiled()?;
    Some(total.median.and(latency.median).map_or(latency.mean(), Number::to_f64))
}

pub fn render(report: &Report, view: &View) -> Body {
    let mut phases = greatest_first(report);
    let hidden = if view.all_rows { 0 } else { phases.len().saturating_sub(MOST_LINES) };
    phases.truncate(phases.len() - hidden);
    let has_left_out = phases.iter().any(|phase| !left_out(phase.runs).is_empty());
    let has_unprofiled = phases.iter().any(|phase| unprofiled_run(phase).is_some());

    let mut titles = vec!["Model", "Phase", "Runs", "Mean", "Median", "p99", "Percent"];
    titles.extend(has_unprofiled.then_some("Unprofiled"));
    titles.push(if has_left_out { "Left out" } else { "" });
    let mut lines = vec![Vec::from_iter(titles.iter().map(|title| title.to_string()))];
    let lead = primary(report);
    let whole: f64 = report.phases.iter().filter_map(|phase| weight(phase, lead?)).sum();
    for phase in phases {
        let mut line =
            vec![printable(model_name(phase)), printable(phase_name(phase)), count(phase.runs.counted as f64)];
        line.extend(lead.map_or_else(Default::default, |lead| {
            let (total, metric) = (&phase.totals[lead], &report.metrics[lead]);
            let share = weight(phase, lead).map(|weight| 100.0 * weight / whole).filter(|share| share.is_finite());
            let is_sum = phase.runs.counted == 0 && !phase.rows.is_empty();
            [
                marked(total.figure(metric), total.status, metric) + if is_sum { " in all" } else { "" },
                of_runs(total.median, total, metric),
                of_runs(total.p99, total, metric),
                share.map_or(String::new(), |share| format!("{share:.1}%")),
            ]
        }));
        line.extend(has_unprofiled.then(|| unprofiled_run(phase).map(time).unwrap_or_default()));
        line.push(left_out(phase.runs).join(", "));
        lines.push(line);
    }
    if is_sweep(report) {
        // A setting's share of a sweep means nothing.
        titles.remove(PERCENT);
        for line in &mut lines {
            line.remove(PERCENT);
        }
    }
    if let Some(terminal) = view.width {
        cut_names(&mut lines, terminal);
    }

    let last = titles.len() - 1;
    let laid_out = grid(lines, |column| column < NAMES || column == last);
    let mut text: Vec<_> = laid_out.lines().map(String::from).collect();
    text.insert(1, "─".repeat(text.iter().map(|line| line.width()).max().unwrap_or(0)));
    if hidden > 0 {
        text.push(format!("({hidden} more)"));
    }
    Body { text: text.join("\n") + "\n", is_cut: hidden > 0 }
}

/// Narrows the wider column of names until the lines fit, but to no less than can be read.
fn cut_names(lines: &mut [Vec<String>], terminal: usize) {
    let width_of = |column: usize| lines.iter().map(|line| line[column].width()).max().unwrap_or(0);
    let mut widths: Vec<_> = (0..lines[0].len()).map(width_of).collect();
    let gaps = 2 * (widths.len() - 1);
    while widths.iter().sum::<usize>() + gaps > terminal {
        let wider = if widths[0] >= widths[1] { 0 } else { 1 };
        if widths[wider] <= 10 {
            break;
        }
        widths[wider] -= 1;
    }
    for line in lines {
        for column in 0..NAMES {
            line[column] = shorten(&line[column], widths[column], true);
        }
    }
}
