//! How each operator scales over a sweep: one line for each name, and one column for each setting.

use super::cells::{Body, marked};
use crate::phases::is_sweep;
use crate::text::{grid, primary, printable, shorten, wrap};
use crate::view::View;
use indexmap::IndexMap;
use opmeter_core::report::{Metric, ModelPhase, Report, Status, WALL_CLOCK};
use unicode_width::UnicodeWidthStr;

const MOST_ROWS: usize = 25;
const NARROWEST_NAME: usize = 14;

/// A metric in one run of one setting.
#[derive(Clone, Copy)]
struct Figure {
    value: Option<f64>,
    status: Status,
}

/// The rows of one name. A setting under which the executor made no such node has no figure.
struct Line<'a> {
    op: &'a str,
    figures: Vec<Option<Figure>>,
}

impl Line<'_> {
    fn add(&mut self, setting: usize, more: Figure) {
        self.figures[setting] = Some(match self.figures[setting] {
            Some(known) => {
                Figure { value: known.value.zip(more.value).map(|(a, b)| a + b), status: known.status.max(more.status) }
            }
            None => more,
        });
    }

    fn value(&self, setting: usize) -> Option<f64> {
        self.figures[setting]?.value
    }

    fn greatest(&self) -> f64 {
        (0..self.figures.len()).filter_map(|setting| self.value(setting)).fold(f64::NEG_INFINITY, f64::max)
    }

    fn cells(&self, name: &str, metric: &Metric, axes: &[Axis]) -> Vec<String> {
        let mut cells = vec![printable(name), printable(if self.op == name { "" } else { self.op })];
        for figure in &self.figures {
            cells.push(figure.map_or("-".into(), |figure| marked(figure.value, figure.status, metric)));
        }
        for end in axes.iter().filter_map(|axis| axis.end) {
            let growth = self.value(end).zip(self.value(0)).map(|(last, first)| last / first);
            cells.push(
                growth.filter(|growth| growth.is_finite()).map_or(String::new(), |growth| format!("{growth:.2}x")),
            );
        }
        cells
    }
}

/// One thing that is swept.
struct Axis {
    name: String,
    /// In each setting.
    values: Vec<String>,
    /// The last setting that differs from the first in this alone.
    end: Option<usize>,
}

/// `None` unless the report is of a sweep, and has a metric that adds up.
pub fn render(report: &Report, view: &View) -> Option<Body> {
    if !is_sweep(report) || view.is_by_runs() {
        return None;
    }
    let sorted_by = view.sort.as_ref().and_then(|name| report.metric(name)).filter(|metric| metric.is_additive());
    let metric = sorted_by.or(primary(report).map(|lead| &report.metrics[lead]))?;
    let blank = |op| Line { op, figures: vec![None; report.phases.len()] };
    let (mut lines, mut rest, mut total) = (IndexMap::<&str, Line<'_>>::new(), blank(""), blank(""));
    let mut unattributed = blank("");
    for (setting, phase) in report.phases.iter().enumerate() {
        for row in &phase.rows {
            let value = &row.values[&metric.name];
            let figure = Figure { value: value.figure(metric), status: value.status };
            lines.entry(&row.name).or_insert_with(|| blank(&row.op)).add(setting, figure);
        }
        let whole = &phase.totals[&metric.name];
        let outside_calls = whole.unattributed.map(|sum| sum as f64 * metric.step() / whole.runs.max(1) as f64);
        unattributed.add(setting, Figure { value: outside_calls, status: whole.status });
        total.add(setting, Figure { value: whole.figure(metric), status: whole.status });
    }
    lines.sort_by(|_, a, _, b| b.greatest().total_cmp(&a.greatest()));
    let folded = lines.split_off(if view.all_rows || lines.len() <= MOST_ROWS + 3 { lines.len() } else { MOST_ROWS });
    for (setting, figure) in folded.values().flat_map(|line| line.figures.iter().enumerate()) {
        if let Some(figure) = figure {
            rest.add(setting, *figure);
        }
    }

    let axes = axes(&report.phases);
    let mut cells = titles(&axes)?;
    let title_lines = cells.len();
    cells.extend(lines.iter().map(|(name, line)| line.cells(name, metric, &axes)));
    if !folded.is_empty() {
        cells.push(rest.cells(&format!("({} more rows)", folded.len()), metric, &axes));
    }
    cells.push(unattributed.cells("Unattributed", metric, &axes));
    cells.push(total.cells("Total", metric, &axes));
    if let Some(terminal) = view.width {
        cut_names(&mut cells, terminal);
    }

    let laid_out = grid(cells, |column| column < 2);
    let mut text: Vec<_> = laid_out.lines().collect();
    let rule = "─".repeat(text.iter().map(|line| line.width()).max().unwrap_or(0));
    text.insert(text.len() - 2, &rule);
    text.insert(title_lines, &rule);
    let name = if metric.name == WALL_CLOCK { "Duration" } else { &metric.name };
    let heading =
        format!("{name} in each setting. Each ratio is to the first setting. `--phase SETTING` shows one in full.");
    Some(Body { text: wrap(&heading, view.width) + &text.join("\n") + "\n", is_cut: !folded.is_empty() })
}

/// A setting is named `A=1 B=2`.
fn axes(settings: &[ModelPhase]) -> Vec<Axis> {
    let mut by_name = IndexMap::<String, Vec<String>>::new();
    for (place, setting) in settings.iter().enumerate() {
        let mut pieces = setting.phase.split('=');
        let mut name = pieces.next().unwrap_or_default();
        for piece in pieces {
            let (value, next_name) = piece.split_once(' ').unwrap_or((piece, ""));
            let values = by_name.entry(printable(name)).or_insert_with(|| vec![String::new(); settings.len()]);
            values[place] = printable(value);
            name = next_name;
        }
    }
    let mut axes = Vec::new();
    for (name, values) in &by_name {
        let differs_only_here =
            |&setting: &usize| by_name.iter().all(|(other, values)| (values[setting] != values[0]) == (other == name));
        axes.push(Axis {
            name: name.clone(),
            values: values.clone(),
            end: (0..settings.len()).rfind(differs_only_here),
        });
    }
    axes
}

/// One line for each axis. The column of its ratio is titled on that line, as `16 to 256`.
fn titles(axes: &[Axis]) -> Option<Vec<Vec<String>>> {
    let mut lines = Vec::new();
    for axis in axes {
        let mut line = [vec![axis.name.clone(), String::new()], axis.values.clone()].concat();
        for (other, end) in axes.iter().filter_map(|other| Some((other, other.end?))) {
            line.push(if other.name == axis.name {
                format!("{} to {}", axis.values[0], axis.values[end])
            } else {
                String::new()
            });
        }
        lines.push(line);
    }
    (!lines.is_empty()).then_some(lines)
}

fn cut_names(lines: &mut [Vec<String>], terminal: usize) {
    let width_of = |column: usize| lines.iter().map(|line| line[column].width()).max().unwrap_or(0);
    let others: usize = (1..lines[0].len()).map(|column| width_of(column) + 2).sum();
    for line in lines {
        line[0] = shorten(&line[0], terminal.saturating_sub(others).max(NARROWEST_NAME), true);
    }
}
