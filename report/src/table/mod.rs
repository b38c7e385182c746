//! The table for a terminal.

mod cells;
mod fit;
mod legend;
mod ranges;
mod rows;
mod scaling;
mod summary;
mod work;

pub use summary::unprofiled_run;

use crate::findings;
use crate::overhead::is_too_short;
use crate::phases::{as_report, label, tokens_per_run};
use crate::text::{grid, printable, wrap};
use crate::view::View;
use cells::{Body, single_calls};
use opmeter_core::report::{Number, Report, Row, Status};
use opmeter_core::work::FLOOR;

/// Past this many phases, only the greatest get a table of their rows.
const MOST_PHASE_TABLES: usize = 6;

pub fn render(report: &Report, view: &View) -> String {
    let is_function = report.configuration.get("executor").is_some_and(|executor| executor == "function");
    let mut body = Body::default();
    if report.phases.len() > 1 {
        body.add(summary::render(report, view));
    }
    match &report.rows[..] {
        [] => body.add(Body::of("No calls were recorded.\n".into())),
        [row] if is_function => body.add(Body::of(function(report, row))),
        _ if report.phases.len() > 1 && !view.is_by_runs() => match scaling::render(report, view) {
            Some(scaling) => body.add(scaling),
            None => add_each_phase(&mut body, report, view),
        },
        _ => body.add(rows::render(report, view, tokens_per_run(report))),
    }

    let mut text = body.text;
    if body.is_cut {
        text += "`--all` (all_rows in Python and Rust) shows every row.\n";
    }
    text += "\n";
    let top_findings = findings::top(&findings::stored_or_computed(report), view.width);
    if !top_findings.is_empty() {
        text += &(top_findings + "\n");
    }
    for line in legend::lines(report, view, is_function) {
        text += &wrap(&line, view.width);
    }
    for note in report.notes.iter().filter(|_| !view.hide_notes) {
        text += &wrap(&format!("note: {note}"), view.width);
    }
    text
}

fn add_each_phase(body: &mut Body, report: &Report, view: &View) {
    let mut phases = summary::greatest_first(report);
    phases.retain(|phase| !phase.rows.is_empty());
    if !view.all_rows && phases.len() > MOST_PHASE_TABLES {
        phases.truncate(MOST_PHASE_TABLES);
        body.is_cut = true;
    }
    for phase in phases {
        let mut table = rows::render(&as_report(report, phase), view, phase.tokens_per_run());
        let what = if phase.runs.counted == 0 { ", summed over all calls outside runs" } else { "" };
        table.text.insert_str(0, &wrap(&format!("{}{what}:", label(phase)), view.width));
        body.add(table);
    }
}

fn function(report: &Report, row: &Row) -> String {
    let mut lines = vec![[&printable(&row.name), "Mean", "Median", "Min", "Max", "Std dev"].map(String::from).to_vec()];
    for (metric, value) in report.metrics.iter().zip(row.values.values()).filter(|(metric, _)| metric.name != FLOOR) {
        let [median, min, max] = [value.median, value.min, value.max].map(|number| number.map(Number::to_f64));
        let mut cells =
            single_calls(value, metric, [value.value.or(value.mean), median, min, max, value.run_stddev]).to_vec();
        if value.status == Status::Missing {
            cells = vec!["n/a".into()];
        }
        cells.insert(0, printable(&metric.name) + if is_too_short(value) { " *" } else { "" });
        lines.push(cells);
    }
    grid(lines, |column| column == 0)
}
