//! Sorting rows.

use opmeter_core::report::{Metric, Number, Report, Row, Value};
use opmeter_core::{Result, fail, suggestion};

/// The row that takes those a filter leaves out, so that totals still reconcile.
pub const FILTERED: &str = "(filtered out)";

/// Which of a metric's figures rows are sorted by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    /// The one that a table shows.
    OfOneRun,
    Median,
    P99,
}

/// What rows are sorted by.
#[derive(Clone)]
pub struct Order {
    pub metric: Metric,
    pub statistic: Statistic,
}

impl Order {
    /// `name` is that of a metric, or `median` or `p99` for that statistic of the metric that the report leads with.
    pub fn named(report: &Report, name: &str) -> Result<Self> {
        if let Some(metric) = report.metric(name) {
            return Ok(Self { metric: metric.clone(), statistic: Statistic::OfOneRun });
        }
        let statistics = [("median", Statistic::Median), ("p99", Statistic::P99)];
        let statistic = statistics.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        if let Some((&(_, statistic), lead)) = statistic.zip(crate::text::primary(report)) {
            return Ok(Self { metric: report.metrics[lead].clone(), statistic });
        }
        let known = report.metrics.iter().map(|metric| &*metric.name).chain(statistics.map(|(name, _)| name));
        fail!(Report, "cannot sort by `{name}`: the report has no such metric{}", suggestion(name, known));
    }

    fn statistic_of(&self, value: &Value) -> Option<f64> {
        match self.statistic {
            Statistic::OfOneRun => value.figure(&self.metric),
            Statistic::Median => value.median.map(Number::to_f64).or(value.mean),
            Statistic::P99 => value.p99.map(Number::to_f64).or(value.mean),
        }
    }

    /// The places of the rows, from the greatest to the least. A row that has no median or p99 goes by its mean call, and
    /// what was filtered out comes last.
    pub fn greatest_first(&self, rows: &[Row]) -> Vec<usize> {
        let key_of = |row: &Row| self.statistic_of(row.values.get(&self.metric.name).filter(|_| row.name != FILTERED)?);
        let keys = Vec::from_iter(rows.iter().map(|row| key_of(row).unwrap_or(f64::NEG_INFINITY)));
        let mut order = Vec::from_iter(0..rows.len());
        order.sort_by(|&a, &b| keys[b].total_cmp(&keys[a]));
        order
    }

    /// Sorts the rows of a report and of its phases.
    pub fn sort(&self, report: &mut Report) {
        let places = self.sort_rows(&mut report.rows);
        for call in &mut report.calls {
            call.row = places[call.row];
        }
        for phase in &mut report.phases {
            self.sort_rows(&mut phase.rows);
        }
    }

    /// Returns the new place of each row.
    fn sort_rows(&self, rows: &mut Vec<Row>) -> Vec<usize> {
        let mut places = vec![0; rows.len()];
        let mut sorted = Vec::with_capacity(rows.len());
        for old_place in self.greatest_first(rows) {
            places[old_place] = sorted.len();
            sorted.push(std::mem::take(&mut rows[old_place]));
        }
        *rows = sorted;
        places
    }
}
