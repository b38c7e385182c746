//! The rows of a report or of one phase, with their sums.

use super::cells::{Body, marked, single_calls};
use super::fit::{CUTS, Column, Cut, NARROWEST, fit};
use super::ranges::fold_growing_shapes;
use crate::disturbed::is_disturbed;
use crate::order::{FILTERED, Order, Statistic};
use crate::overhead::is_too_short;
use crate::phases::counted_runs;
use crate::text::{count, grid, has_overlap, primary, printable, tensors};
use crate::view::View;
use opmeter_core::report::{Metric, Number, Report, Row, Status, WALL_CLOCK};
use opmeter_core::work::{FLOOR, OUTPUT_BYTES, is_of_work};
use unicode_width::UnicodeWidthStr;

/// Past this many rows, the rest are folded into one.
const MOST_ROWS: usize = 25;

pub fn render(report: &Report, view: &View, tokens_per_run: Option<f64>) -> Body {
    let report = &*fold_growing_shapes(report);
    let lead = primary(report);
    let sorted_by = view.sort.as_ref().or(lead.map(|lead| &report.metrics[lead].name));
    let order = sorted_by.and_then(|name| Order::named(report, name).ok());
    let has_op_in_names = report.rows.iter().any(|row| row.name != row.op) && report.rows.iter().all(is_layer_and_op);
    let parts_of_a_run = tokens_per_run.filter(|_| view.per_token).unwrap_or(1.0);
    let runs = counted_runs(report).max(1) as f64;
    let lines = Lines { report, lead, order, has_op_in_names, runs, parts_of_a_run };
    // A view has sorted the rows already, but a row with a range is new.
    let sorted: Vec<&Row> = match &lines.order {
        Some(order) => order.greatest_first(&report.rows).into_iter().map(|place| &report.rows[place]).collect(),
        None => report.rows.iter().collect(),
    };
    let (filtered_out, sorted): (Vec<_>, Vec<_>) = sorted.into_iter().partition(|row| row.name == FILTERED);
    let shows_all = view.all_rows || sorted.len() <= MOST_ROWS + 3;
    let (shown, folded) = sorted.split_at(if shows_all { sorted.len() } else { MOST_ROWS });

    let mut cells = vec![lines.header()];
    cells.extend(shown.iter().map(|row| lines.row(row)));
    if !folded.is_empty() {
        cells.push(lines.sum(&format!("({} more rows)", folded.len()), folded));
    }
    if !filtered_out.is_empty() {
        cells.push(lines.sum(FILTERED, &filtered_out));
    }
    let first_sum = cells.len();
    cells.push(lines.sum("Sum", &report.rows.iter().collect::<Vec<_>>()));
    let overlaps = lines.lead.is_some_and(|lead| has_overlap(&report.totals[lead], &report.metrics[lead]));
    cells.push(lines.summary(if overlaps { "Overlap" } else { "Unattributed" }, None, |metric| {
        let total = &report.totals[metric];
        Some(total.unattributed? as f64 * report.metrics[metric].step() / total.runs.max(1) as f64)
    }));
    cells.push(lines.summary("Total", None, |metric| report.totals[metric].figure(&report.metrics[metric])));

    let columns = lines.columns();
    let kept = fit(&mut cells, &columns, &lines.cuts(), view.width, has_op_in_names);
    let cells = cells.into_iter().map(|line| kept.iter().map(|&column| line[column].clone()).collect()).collect();
    let laid_out = grid(cells, |place| columns[kept[place]].is_text());
    let mut text: Vec<_> = laid_out.lines().collect();
    let rule = "─".repeat(text.iter().map(|line| line.width()).max().unwrap_or(0));
    text.insert(first_sum, &rule);
    text.insert(1, &rule);
    Body { text: text.join("\n") + "\n", is_cut: !shows_all }
}

/// Whether a row is named as PyTorch's are: `layer1.0.conv1/aten::conv2d`, or by its operator alone.
fn is_layer_and_op(row: &Row) -> bool {
    let layer = row.name.strip_suffix(&row.op).and_then(|rest| rest.strip_suffix('/'));
    row.name == row.op
        || row.name == FILTERED
        || layer.is_some_and(|layer| !layer.is_empty() && layer == row.layer.join("."))
}

/// Makes the cells of each line, in the order of `columns`.
struct Lines<'a> {
    report: &'a Report,
    /// The place of the metric that the table gives percentages and single calls of.
    lead: Option<usize>,
    order: Option<Order>,
    /// The operators then get no column, and the names get its width.
    has_op_in_names: bool,
    runs: f64,
    /// What the values of a run are divided by: its tokens, or 1.
    parts_of_a_run: f64,
}

impl Lines<'_> {
    fn count(&self, calls: f64) -> String {
        count(calls / self.runs / self.parts_of_a_run)
    }

    /// A metric's figure for one run, as it is shown.
    fn shown(&self, figure: Option<f64>, status: Status, metric: &Metric) -> String {
        let parts = if metric.is_additive() { self.parts_of_a_run } else { 1.0 };
        marked(figure.map(|figure| figure / parts), status, metric)
    }

    fn columns(&self) -> Vec<Column> {
        let mut columns = vec![Column::Name, Column::Op];
        columns.extend(self.lead.map(Column::Metric));
        columns.extend([Column::Percent, Column::Device, Column::Count, Column::Mean, Column::Median, Column::P99]);
        columns.extend([Column::Min, Column::Max]);
        for (place, metric) in self.report.metrics.iter().enumerate() {
            // These are there only for other metrics to be derived from.
            let is_helper = metric.name == FLOOR && self.report.metric("roof").is_some()
                || metric.name.starts_with("topdown-") && self.report.metric("topdown.retiring").is_some();
            if Some(place) != self.lead && (!is_helper || self.is_sorted_by(Column::Metric(place))) {
                columns.push(Column::Metric(place));
            }
        }
        columns.extend([Column::Shapes, Column::Outputs, Column::Weights]);
        columns
    }

    fn is_sorted_by(&self, column: Column) -> bool {
        self.order.as_ref().is_some_and(|order| match (column, order.statistic) {
            (Column::Metric(place), Statistic::OfOneRun) => self.report.metrics[place].name == order.metric.name,
            (Column::Median, Statistic::Median) | (Column::P99, Statistic::P99) => true,
            _ => false,
        })
    }

    /// The steps that make the table narrower. A column that it is sorted by stays, and so do the metrics of work
    /// unless the report has them all, as it does by default.
    fn cuts(&self) -> Vec<(Column, usize)> {
        let place_of = |name: &str| self.report.metrics.iter().position(|it| it.name == name && is_of_work(it));
        let by_default =
            ["gflops", "bandwidth", "intensity", "roof", OUTPUT_BYTES].into_iter().all(|name| place_of(name).is_some());
        let resolved = |cut: &Cut| match *cut {
            Cut::To(Column::Name, width) if self.has_op_in_names && width > NARROWEST => {
                Some((Column::Name, width + NARROWEST))
            }
            Cut::To(column, width) => Some((column, width)),
            Cut::Work(name) => Some((Column::Metric(place_of(name).filter(|_| by_default)?), 0)),
        };
        CUTS.iter().filter_map(resolved).filter(|&(column, _)| !self.is_sorted_by(column)).collect()
    }

    fn header(&self) -> Vec<String> {
        let title = |column: Column| match column {
            Column::Metric(metric) if self.report.metrics[metric].name == WALL_CLOCK => "Duration".into(),
            // The four shares stand side by side, and are wide enough without their family's name.
            Column::Metric(metric) => printable(self.report.metrics[metric].name.trim_start_matches("topdown.")),
            Column::P99 => "p99".into(),
            fixed => format!("{fixed:?}"),
        };
        self.columns().into_iter().map(title).collect()
    }

    /// The lead metric's share of its total.
    fn percent(&self, figure: impl Fn(usize) -> Option<f64>) -> String {
        let share =
            |lead: usize| Some(100.0 * figure(lead)? / self.report.totals[lead].figure(&self.report.metrics[lead])?);
        self.lead
            .and_then(share)
            .filter(|share| share.is_finite())
            .map_or(String::new(), |share| format!("{share:.1}%"))
    }

    fn row(&self, row: &Row) -> Vec<String> {
        let metrics = &self.report.metrics;
        let figure = |metric: usize| row.values[metric].figure(&metrics[metric]);
        let [mean, median, p99, min, max] = self.lead.map_or_else(Default::default, |lead| {
            let value = &row.values[lead];
            let [median, p99, min, max] =
                [value.median, value.p99, value.min, value.max].map(|it| it.map(Number::to_f64));
            single_calls(value, &metrics[lead], [value.mean, median, p99, min, max])
        });
        let cell = |column: Column| match column {
            Column::Name => printable(&row.name),
            Column::Op if row.op == row.name => String::new(),
            Column::Op if self.has_op_in_names => String::new(),
            Column::Op => printable(&row.op),
            Column::Percent => self.percent(figure),
            Column::Device => printable(&row.device),
            Column::Count => self.count(row.calls as f64),
            Column::Mean => mean.clone(),
            Column::Median => median.clone(),
            Column::P99 => p99.clone(),
            Column::Min => min.clone(),
            Column::Max => max.clone(),
            Column::Shapes if row.shape_range.is_empty() => printable(&row.shapes),
            Column::Shapes => printable(&row.shape_range),
            Column::Outputs => printable(&tensors(row.outputs.as_ref())),
            Column::Weights => printable(&tensors(row.weights.as_ref())),
            Column::Metric(metric) => {
                let mark = match Some(metric) == self.lead {
                    true if is_disturbed(row, &self.report.totals) => "!",
                    true if is_too_short(&row.values[metric]) => "*",
                    _ => "",
                };
                format!("{mark}{}", self.shown(figure(metric), row.values[metric].status, &metrics[metric]))
            }
        };
        self.columns().into_iter().map(cell).collect()
    }

    /// A line of sums. A metric that does not add up is left blank.
    fn summary(&self, name: &str, calls: Option<f64>, figure: impl Fn(usize) -> Option<f64>) -> Vec<String> {
        let cell = |column: Column| match column {
            Column::Name => name.into(),
            Column::Percent => self.percent(&figure),
            Column::Count => calls.map(|calls| self.count(calls)).unwrap_or_default(),
            Column::Metric(place) => match (&self.report.metrics[place], figure(place)) {
                (metric, None) if !metric.is_additive() && metric.reason.is_none() => String::new(),
                (metric, figure) => self.shown(figure, self.report.totals[place].status, metric),
            },
            _ => String::new(),
        };
        self.columns().into_iter().map(cell).collect()
    }

    fn sum(&self, name: &str, rows: &[&Row]) -> Vec<String> {
        self.summary(name, Some(rows.iter().map(|row| row.calls as f64).sum()), |place| {
            let metric = Some(&self.report.metrics[place]).filter(|metric| metric.is_additive())?;
            rows.iter().filter_map(|row| row.values[place].figure(metric)).reduce(|a, b| a + b)
        })
    }
}
