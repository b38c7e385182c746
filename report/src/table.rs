//! The table for a terminal.

use crate::View;
use crate::text::{count, grid, plain, primary, printable, quantity, shorten, wrap};
use crate::view::{FILTERED, order};
use opmeter_core::report::{Metric, Number, Report, Row, Status, Total, Value};
use unicode_width::UnicodeWidthStr;

/// Past this many rows, the rest are folded into one.
const MOST_ROWS: usize = 25;
const NAME: usize = 0;

pub fn render(report: &Report, view: &View) -> String {
    let is_function = report.configuration.get("executor").is_some_and(|executor| executor == "function");
    let mut text = match &report.rows[..] {
        [] => "No calls were recorded.\n".into(),
        [row] if is_function => function(report, row),
        _ => rows(report, view),
    };
    text += "\n";
    for line in legend(report, is_function) {
        text += &wrap(&line, view.width);
    }
    for note in report.notes.iter().filter(|_| !view.hide_notes) {
        text += &wrap(&format!("note: {note}"), view.width);
    }
    text
}

fn marked(figure: Option<f64>, status: Status, metric: &Metric) -> String {
    let mark = if status == Status::Estimated { "~" } else { "" };
    figure.map_or("n/a".into(), |figure| format!("{mark}{}", quantity(figure, metric)))
}

/// Whether the hooks are more than a third of the value.
pub fn is_too_short(value: &Value) -> bool {
    matches!((value.overhead, value.self_sum), (Some(overhead @ 1..), Some(own)) if own < overhead.saturating_mul(3))
}

fn single_calls(value: &Value, metric: &Metric, statistics: impl IntoIterator<Item = Option<f64>>) -> Vec<String> {
    statistics
        .into_iter()
        .map(|steps| steps.map_or(String::new(), |steps| marked(Some(steps * metric.step()), value.status, metric)))
        .collect()
}

fn function(report: &Report, row: &Row) -> String {
    let mut lines = vec![[&printable(&row.name), "Mean", "Median", "Min", "Max", "Std dev"].map(String::from).to_vec()];
    for (metric, value) in report.metrics.iter().zip(row.values.values()) {
        let [median, min, max] = [value.median, value.min, value.max].map(|number| number.map(Number::to_f64));
        let mut cells = single_calls(value, metric, [value.value.or(value.mean), median, min, max, value.run_stddev]);
        if value.status == Status::Missing {
            cells = vec!["n/a".into()];
        }
        cells.insert(0, printable(&metric.name) + if is_too_short(value) { " *" } else { "" });
        lines.push(cells);
    }
    grid(lines, |column| column == NAME)
}

/// The cells of one line, in the order of the header.
struct Lines<'a> {
    report: &'a Report,
    lead: Option<usize>,
    runs: f64,
}

impl Lines<'_> {
    fn line(
        &self,
        [name, op, device, calls, shapes]: [String; 5],
        percent: String,
        spread: Vec<String>,
        cell: impl Fn(usize) -> String,
    ) -> Vec<String> {
        let mut line = vec![name, op, self.lead.map(&cell).unwrap_or_default(), percent, device, calls];
        line.extend(spread.into_iter().chain(std::iter::repeat(String::new())).take(3));
        line.extend((0..self.report.metrics.len()).filter(|&at| Some(at) != self.lead).map(cell));
        line.push(shapes);
        line
    }

    fn percent(&self, figure: impl Fn(usize) -> Option<f64>) -> String {
        let share = |at: usize| Some(100.0 * figure(at)? / self.report.totals[at].figure(&self.report.metrics[at])?);
        self.lead
            .and_then(share)
            .filter(|share| share.is_finite())
            .map_or(String::new(), |share| format!("{share:.1}%"))
    }

    fn row(&self, row: &Row) -> Vec<String> {
        let metrics = &self.report.metrics;
        let figure = |at: usize| row.values[at].figure(&metrics[at]);
        let spread = |at: usize| {
            let value = &row.values[at];
            single_calls(
                value,
                &metrics[at],
                [value.mean, value.min.map(Number::to_f64), value.max.map(Number::to_f64)],
            )
        };
        let op = if row.op == row.name { "" } else { &row.op };
        let texts = [&row.name, op, &row.device, &count(row.calls as f64 / self.runs), &row.shapes].map(printable);
        self.line(texts, self.percent(figure), self.lead.map(spread).unwrap_or_default(), |at| {
            let mark = if Some(at) == self.lead && is_too_short(&row.values[at]) { "*" } else { "" };
            format!("{mark}{}", marked(figure(at), row.values[at].status, &metrics[at]))
        })
    }

    /// A line of sums. A metric that does not add up is left blank.
    fn summary(&self, name: &str, calls: Option<f64>, figure: impl Fn(usize) -> Option<f64>) -> Vec<String> {
        let texts =
            [name, "", "", &calls.map(|calls| count(calls / self.runs)).unwrap_or_default(), ""].map(String::from);
        self.line(texts, self.percent(&figure), Vec::new(), |at| match (&self.report.metrics[at], figure(at)) {
            (metric, None) if !metric.is_additive() && metric.reason.is_none() => String::new(),
            (metric, figure) => marked(figure, self.report.totals[at].status, metric),
        })
    }

    fn sum(&self, name: &str, rows: &[&Row]) -> Vec<String> {
        self.summary(name, Some(rows.iter().map(|row| row.calls as f64).sum()), |at| {
            let metric = Some(&self.report.metrics[at]).filter(|metric| metric.is_additive())?;
            rows.iter().filter_map(|row| row.values[at].figure(metric)).reduce(|a, b| a + b)
        })
    }
}

fn rows(report: &Report, view: &View) -> String {
    let lead = primary(report);
    let number = |key| report.configuration.get(key).and_then(serde_json::Value::as_f64).unwrap_or(1.0);
    // A metric that is in every pass knows the runs exactly, even when passes got different numbers of them.
    let everywhere = |&at: &usize| report.rows.iter().all(|row| row.values[at].calls == row.calls);
    let runs = (0..report.metrics.len())
        .find(everywhere)
        .map_or(number("runs") * number("passes"), |at| report.totals[at].runs as f64);
    let lines = Lines { report, lead, runs: runs.max(1.0) };

    let order = order(report, if view.sort.is_some() { None } else { lead });
    let (hidden, sorted): (Vec<_>, Vec<_>) =
        order.into_iter().map(|at| &report.rows[at]).partition(|row| row.name == FILTERED);
    let (shown, folded) =
        sorted.split_at(if view.all_rows || sorted.len() <= MOST_ROWS + 3 { sorted.len() } else { MOST_ROWS });
    let title = |at: usize| {
        if report.metrics[at].name == "duration" { "Duration".into() } else { printable(&report.metrics[at].name) }
    };
    let header = ["Name", "Op", "Device", "Count", "Shapes"].map(String::from);
    let mut all = vec![lines.line(header, "Percent".into(), ["Mean", "Min", "Max"].map(String::from).into(), title)];
    all.extend(shown.iter().map(|row| lines.row(row)));
    all.extend((!folded.is_empty()).then(|| lines.sum(&format!("({} more rows)", folded.len()), folded)));
    all.extend((!hidden.is_empty()).then(|| lines.sum(FILTERED, &hidden)));
    let body = all.len();
    all.push(lines.sum("Sum", &report.rows.iter().collect::<Vec<_>>()));
    let rest =
        |total: &Total, metric: &Metric| Some(total.unattributed? as f64 * metric.step() / total.runs.max(1) as f64);
    all.push(lines.summary("Unattributed", None, |at| rest(&report.totals[at], &report.metrics[at])));
    all.push(lines.summary("Total", None, |at| report.totals[at].figure(&report.metrics[at])));

    let kept = fit(&mut all, body, view.width);
    let shapes = all[0].len() - 1;
    let all = all.into_iter().map(|line| kept.iter().map(|&column| line[column].clone()).collect()).collect();
    let laid_out = grid(all, |at| matches!(kept[at], 0 | 1 | 4) || kept[at] == shapes);
    let mut text: Vec<_> = laid_out.lines().collect();
    let rule = "─".repeat(text.iter().map(|line| line.width()).max().unwrap_or(0));
    text.insert(body, &rule);
    text.insert(1, &rule);
    let hint = if folded.is_empty() { "" } else { "\n`--all` (all_rows in Python and Rust) shows every row." };
    text.join("\n") + hint + "\n"
}

/// Cuts text and drops the least useful columns until the table fits. Returns the columns that are left.
fn fit(lines: &mut [Vec<String>], body: usize, width: Option<usize>) -> Vec<usize> {
    const OP: usize = 1;
    const DEVICE: usize = 4;
    const MEAN: usize = 6;
    let shapes = lines[0].len() - 1;
    let is_blank = |column: usize| lines[1..].iter().all(|line| line[column].is_empty());
    let natural = |column: usize| {
        if is_blank(column) { 0 } else { lines.iter().map(|line| line[column].width()).max().unwrap_or(0) }
    };
    let mut widths: Vec<_> = (0..=shapes).map(natural).collect();
    let devices: std::collections::HashSet<_> =
        lines[1..body].iter().map(|line| &line[DEVICE]).filter(|it| !it.is_empty()).collect();
    let device = if devices.len() > 1 { widths[DEVICE] } else { 0 };
    let steps = [
        (shapes, 30),
        (NAME, 36),
        (OP, 14),
        (shapes, 18),
        (NAME, 28),
        (DEVICE, device),
        (MEAN + 1, 0),
        (MEAN + 2, 0),
        (MEAN, 0),
    ];
    let steps = steps.into_iter().chain([(NAME, 22), (shapes, 0), (OP, 0), (NAME, 14)]);
    let excess = |widths: &[usize]| {
        widths.iter().filter(|&&it| it > 0).map(|it| it + 2).sum::<usize>().saturating_sub(width.unwrap_or(1 << 30) + 2)
    };
    let natural = widths.clone();
    for (column, least) in steps {
        if excess(&widths) > 0 {
            widths[column] = widths[column].min(least);
        }
    }
    for column in [NAME, shapes, OP] {
        while widths[column] > 0 && widths[column] < natural[column] && excess(&widths) == 0 {
            widths[column] += 1;
        }
        widths[column] -= usize::from(widths[column] > 14 && excess(&widths) > 0);
        lines.iter_mut().for_each(|line| line[column] = shorten(&line[column], widths[column].max(1), column == NAME));
    }
    (0..=shapes).filter(|&column| widths[column] > 0).collect()
}

fn legend(report: &Report, is_function: bool) -> Vec<String> {
    let values = || report.rows.iter().flat_map(|row| row.values.values());
    let lead = primary(report);
    let mut key = vec![if is_function {
        "Values are for one call."
    } else {
        "Values are for one run, without nested calls; Mean, Min and Max are for one call."
    }];
    if values().any(|value| value.status == Status::Estimated) {
        key.push("~ is an estimate.");
    }
    if lead.is_some_and(|at| report.rows.iter().any(|row| is_too_short(&row.values[at])))
        || is_function && values().any(is_too_short)
    {
        key.push("* is too short to resolve: over a third of it is overhead.");
    }
    let mut lines = Vec::from_iter((!report.rows.is_empty()).then(|| key.join(" ")));
    let mut add = |title: &str, items: Vec<String>| {
        lines.extend((!items.is_empty()).then(|| format!("{title}: {}", items.join(", "))))
    };
    let named = |keep: &dyn Fn(usize, &Metric) -> bool| {
        report.metrics.iter().enumerate().filter(|(at, it)| keep(*at, it)).map(|it| it.1.name.clone()).collect()
    };
    add("Simulated", named(&|at, _| report.totals[at].status == Status::Simulated));
    let is_counter = |metric: &Metric| matches!(&*metric.collector, "perf" | "papi") && metric.reason.is_none();
    add("Counted on all threads", named(&|_, metric| is_counter(metric) && metric.scope.as_deref() == Some("threads")));
    add(
        "Counted on the calling thread",
        named(&|_, metric| is_counter(metric) && metric.scope.as_deref() == Some("thread")),
    );
    let overhead = |metric: &Metric| {
        let [inside, outside] =
            [metric.overhead?, metric.parent_overhead.unwrap_or(0.0)].map(|steps| steps * metric.step());
        let parent = if outside > 0.0 && !is_function {
            format!(" (+{} in its parent)", quantity(outside, metric))
        } else {
            String::new()
        };
        (inside + outside > 0.0).then(|| format!("{} {}{parent}", metric.name, quantity(inside, metric)))
    };
    add(
        if is_function { "Overhead of a repeat" } else { "Overhead of a call" },
        report.metrics.iter().filter_map(overhead).collect(),
    );
    add("Configuration", report.configuration.iter().map(|(key, value)| format!("{key}={}", plain(value))).collect());
    lines
}
