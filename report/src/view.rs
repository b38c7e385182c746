//! Grouping, filtering, sorting, and subtracting overhead.

use crate::combine::group;
use opmeter_core::report::{Number, Report, Row};
use opmeter_core::{Error, Result, fail, suggestion};
use std::borrow::Cow;

/// The row that takes those a filter leaves out, so that totals still reconcile.
pub const FILTERED: &str = "(filtered out)";

/// What makes rows one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupBy {
    /// The same operator type.
    Op,
    /// The same name, whatever the shapes and device.
    Name,
}

impl std::str::FromStr for GroupBy {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "op" => Ok(Self::Op),
            "name" => Ok(Self::Name),
            _ => fail!(Config, "rows can be grouped by `op` or `name`, not by `{name}`"),
        }
    }
}

/// How to show a report.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct View {
    pub(crate) by: Option<GroupBy>,
    filter: Vec<String>,
    exclude: Vec<String>,
    pub(crate) sort: Option<String>,
    subtract_overhead: bool,
    pub(crate) all_rows: bool,
    pub(crate) width: Option<usize>,
    pub(crate) hide_notes: bool,
}

impl View {
    /// The rows as they were measured.
    pub fn new() -> Self {
        Self::default()
    }

    /// Groups rows.
    pub fn by(mut self, by: GroupBy) -> Self {
        self.by = Some(by);
        self
    }

    /// Keeps the rows whose name or operator holds this text, or that of another filter, in any letter case.
    pub fn filter(mut self, text: &str) -> Self {
        self.filter.push(text.to_lowercase());
        self
    }

    /// Leaves out the rows whose name or operator holds this text.
    pub fn exclude(mut self, text: &str) -> Self {
        self.exclude.push(text.to_lowercase());
        self
    }

    /// Sorts by this metric, greatest first.
    pub fn sort(mut self, metric: &str) -> Self {
        self.sort = Some(metric.trim().into());
        self
    }

    /// Takes the calibrated cost of the hooks out of each value.
    pub fn subtract_overhead(mut self, subtract: bool) -> Self {
        self.subtract_overhead = subtract;
        self
    }

    /// Shows every row of a table, where a long tail is otherwise folded.
    pub fn all_rows(mut self, all: bool) -> Self {
        self.all_rows = all;
        self
    }

    /// Fits a table into this many columns.
    pub fn width(mut self, columns: usize) -> Self {
        self.width = Some(columns);
        self
    }

    /// For a front end that prints the notes itself.
    #[doc(hidden)]
    pub fn hide_notes(mut self) -> Self {
        self.hide_notes = true;
        self
    }

    /// Whether it leaves the rows as they are.
    #[doc(hidden)]
    pub fn is_plain(&self) -> bool {
        self.by.is_none()
            && self.filter.is_empty()
            && self.exclude.is_empty()
            && self.sort.is_none()
            && !self.subtract_overhead
    }

    /// The report with its rows grouped, filtered, sorted and corrected.
    pub fn apply<'a>(&self, report: &'a Report) -> Result<Cow<'a, Report>> {
        if self.is_plain() {
            return Ok(Cow::Borrowed(report));
        }
        let mut report = report.clone();
        if self.subtract_overhead {
            subtract_overhead(&mut report);
        }
        group(&mut report, |row| {
            let holds = |text: &String| row.name.to_lowercase().contains(text) || row.op.to_lowercase().contains(text);
            match self.by {
                _ if self.exclude.iter().any(holds) || !(self.filter.is_empty() || self.filter.iter().any(holds)) => {
                    Some(FILTERED.into())
                }
                Some(GroupBy::Op) if !row.op.is_empty() => Some(row.op.clone()),
                by => by.map(|_| row.name.clone()),
            }
        })?;
        if let Some(name) = &self.sort {
            let Some(metric) = report.metrics.iter().position(|metric| metric.name.eq_ignore_ascii_case(name)) else {
                fail!(
                    Report,
                    "cannot sort by `{name}`: the report has no such metric{}",
                    suggestion(name, report.metrics.iter().map(|it| &*it.name))
                );
            };
            let order = order(&report, Some(metric));
            let mut places = vec![0; order.len()];
            order.iter().enumerate().for_each(|(place, &at)| places[at] = place);
            report.calls.iter_mut().for_each(|call| call.row = places[call.row]);
            report.rows = order.iter().map(|&at| std::mem::take(&mut report.rows[at])).collect();
        }
        Ok(Cow::Owned(report))
    }
}

/// The places of the rows, from the greatest value of a metric to the least.
pub fn order(report: &Report, metric: Option<usize>) -> Vec<usize> {
    let figure = |row: &Row| {
        let metric = &report.metrics[metric?];
        row.values.get(&metric.name).filter(|_| row.name != FILTERED)?.figure(metric)
    };
    let figures: Vec<_> = report.rows.iter().map(|row| figure(row).unwrap_or(f64::NEG_INFINITY)).collect();
    let mut order: Vec<_> = (0..figures.len()).collect();
    order.sort_by(|&a, &b| figures[b].total_cmp(&figures[a]));
    order
}

/// No value goes below zero, and the total loses what the rows lose.
fn subtract_overhead(report: &mut Report) {
    let take = |from: &mut Option<i64>, overhead: Option<i64>| {
        let taken = overhead.unwrap_or(0).clamp(0, from.unwrap_or(0).max(0));
        *from = from.map(|value| value - taken);
        taken
    };
    for (name, total) in &mut report.totals {
        let mut all = take(&mut total.unattributed, total.overhead.take());
        for value in report.rows.iter_mut().filter_map(|row| row.values.get_mut(name)) {
            let taken = take(&mut value.self_sum, value.overhead.take());
            take(&mut value.sum, Some(taken));
            all = all.saturating_add(taken);
            let each = taken as f64 / value.calls.max(1) as f64;
            let less = |one: f64| (one - each).max(0.0);
            if taken > 0 {
                for number in [&mut value.min, &mut value.max, &mut value.median, &mut value.p99].into_iter().flatten()
                {
                    *number = Number::Float(less(number.to_f64()));
                }
                value.mean.iter_mut().chain(&mut value.repeats).for_each(|one| *one = less(*one));
            }
        }
        total.sum = total.sum.map(|sum| sum.saturating_sub(all));
    }
    report.configuration.insert("overhead".into(), "subtracted".into());
}
