//! The lines and columns of a comparison, for a terminal and for Markdown alike.

use super::change::{Change, Diff, RowKind, Source, Verdict, percent};
use crate::text::{count, quantity, time};
use opmeter_core::report::{Metric, WALL_CLOCK};

/// Unless all are asked for, a table has at most this many rows.
const MOST_ROWS: usize = 25;
/// And at most this many with no real change.
const MOST_QUIET_ROWS: usize = 5;

/// The one verdict that stands out.
pub const REGRESSION: &str = "REGRESSION";

#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    Name,
    Old,
    New,
    Change,
    Interval,
    Verdict,
    MoreRuns,
    Shapes,
}

const COLUMNS: [Column; 8] = {
    use Column::*;
    [Name, Old, New, Change, Interval, Verdict, MoreRuns, Shapes]
};

impl Column {
    pub fn is_text(self) -> bool {
        matches!(self, Self::Name | Self::Verdict | Self::Shapes)
    }
}

/// A cell for each of `COLUMNS`.
type Line = [String; COLUMNS.len()];

pub struct Table {
    /// Those that hold anything.
    pub columns: Vec<Column>,
    /// The first is the header.
    lines: Vec<Line>,
}

impl Table {
    /// `cell` makes a cell's text fit for a format.
    pub fn cells(&self, cell: impl Fn(Column, &str) -> String) -> Vec<Vec<String>> {
        let of_line = |line: &Line| self.columns.iter().map(|&column| cell(column, &line[column as usize])).collect();
        self.lines.iter().map(of_line).collect()
    }
}

/// In the metric's unit.
pub fn size(change: &Change) -> f64 {
    (change.new.unwrap_or(0.0) - change.old.unwrap_or(0.0)).abs()
}

/// Lower for a change that the reader needs to see sooner.
fn rank(change: &Change) -> u8 {
    match change.verdict {
        _ if change.is_regression => 0,
        Verdict::Higher | Verdict::Lower | Verdict::Added | Verdict::Removed | Verdict::Inconclusive => 1,
        Verdict::Same | Verdict::Noise | Verdict::Missing => QUIET,
    }
}

const QUIET: u8 = 2;

/// For each metric, a table of each kind of row that it has. The last one ends with the total.
pub fn tables(diff: &Diff, all_rows: bool) -> Vec<Table> {
    let mut tables = Vec::new();
    for metric in &diff.metrics {
        let of = |kind: RowKind| diff.changes.iter().filter(move |it| it.metric == metric.name && it.of == kind);
        for (kind, title) in [(RowKind::Layer, " by layer"), (RowKind::Op, " by operator"), (RowKind::Row, "")] {
            let mut lines = vec![header(format!("{}{title}", metric.name))];
            lines.extend(row_lines(of(kind).collect(), metric, all_rows));
            if kind == RowKind::Row {
                lines.extend(of(RowKind::Total).map(|total| line(total, metric)));
                lines.extend(unprofiled_line(diff.source).filter(|_| metric.name == WALL_CLOCK));
            }
            let holds_anything = |&column: &Column| lines[1..].iter().any(|line| !line[column as usize].is_empty());
            if lines.len() > 1 {
                tables.push(Table { columns: COLUMNS.into_iter().filter(holds_anything).collect(), lines });
            }
        }
    }
    tables
}

fn header(title: String) -> Line {
    [&title, "Old", "New", "Change", "95% interval", "Verdict", "More runs", "Shapes"].map(String::from)
}

fn row_lines(mut rows: Vec<&Change>, metric: &Metric, all_rows: bool) -> Vec<Line> {
    rows.sort_by(|a, b| rank(a).cmp(&rank(b)).then(size(b).total_cmp(&size(a))));
    let notable = rows.iter().filter(|change| rank(change) != QUIET).count();
    let quiet = rows[notable..].iter().take(MOST_QUIET_ROWS).filter(|change| size(change) > 0.0).count();
    let shown = if all_rows { rows.len() } else { (notable + quiet).min(MOST_ROWS) };
    let mut lines = Vec::from_iter(rows[..shown].iter().map(|change| line(change, metric)));
    if shown < rows.len() {
        let what = if shown < notable { "; `--all` shows them" } else { " with no real change" };
        let mut line = Line::default();
        line[Column::Name as usize] = format!("({} more rows{what})", rows.len() - shown);
        lines.push(line);
    }
    lines
}

fn line(change: &Change, metric: &Metric) -> Line {
    let value = |value: Option<f64>| value.map_or("-".into(), |value| quantity(value, metric));
    COLUMNS.map(|column| match column {
        Column::Name => change.name.clone().unwrap_or("Total".into()),
        Column::Old => value(change.old),
        Column::New => value(change.new),
        Column::Change => change.percent.map(|percent| format!("{percent:+.1}%")).unwrap_or_default(),
        Column::Interval => change.interval.map(|[from, to]| format!("{from:+.1}% to {to:+.1}%")).unwrap_or_default(),
        Column::Verdict if change.is_regression => REGRESSION.into(),
        Column::Verdict => change.word().into(),
        Column::MoreRuns => change.more_runs.map(|runs| count(runs as f64)).unwrap_or_default(),
        Column::Shapes if change.of == RowKind::Row => change.shapes.clone(),
        Column::Shapes => String::new(),
    })
}

fn unprofiled_line(source: Source) -> Option<Line> {
    let Source::Reports { unprofiled: Some([old, new]), .. } = source else { return None };
    let mut line = Line::default();
    line[..4].clone_from_slice(&["Unprofiled".into(), time(old), time(new), format!("{:+.1}%", percent(old, new))]);
    (old > 0.0).then_some(line)
}
