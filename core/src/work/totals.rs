//! The totals of the metrics of work, and how much of the time they cover.

use super::metrics::is_stated;
use crate::report::{Metric, Row, Status, Total, WALL_CLOCK};
use indexmap::IndexMap;

/// A rate is left out where the work is known for less than this share of the time, since it would read far too low.
pub const LEAST_COVERAGE: f64 = 0.8;

/// The share of the rows' time for which a metric is known, if that is less than all. With no clock, that of their calls.
pub fn coverage<'a>(rows: impl IntoIterator<Item = &'a Row>, metric: &str) -> Option<f64> {
    let (mut covered, mut all) = (0.0, 0.0);
    for row in rows {
        let time = row.values.get(WALL_CLOCK).and_then(|time| time.self_sum);
        let weight = time.map_or(row.calls as f64, |time| time.max(1) as f64);
        all += weight;
        if let Some(value) = row.values.get(metric).filter(|value| value.status != Status::Missing) {
            covered += weight * value.coverage.unwrap_or(1.0);
        }
    }
    Some(covered / all).filter(|&share| share < 1.0)
}

/// Makes the total of each metric of work from its rows. Whatever is in no call does no work that is counted.
///
/// A total keeps the number of runs that it has, also when it is missing: the rates of a merged report need that.
pub fn total_up(metrics: &[Metric], rows: &[Row], totals: &mut IndexMap<String, Total>) {
    for metric in metrics.iter().filter(|metric| is_stated(metric)) {
        let Some(total) = totals.get_mut(&metric.name) else { continue };
        let all_values = rows.iter().filter_map(|row| row.values.get(&metric.name));
        let values = Vec::from_iter(all_values.filter(|value| value.status != Status::Missing));
        *total = Total { runs: total.runs, ..Total::missing() };
        let Some(status) = values.iter().map(|value| value.status).max() else { continue };
        if !metric.is_additive() {
            total.value = values.iter().filter_map(|value| value.figure(metric)).reduce(f64::max);
            total.status = status;
        } else if let Some(sum) = values.iter().try_fold(0i64, |sum, value| sum.checked_add(value.self_sum?)) {
            (total.sum, total.unattributed) = (Some(sum), Some(0));
            total.coverage = coverage(rows, &metric.name);
            total.status = if total.coverage.is_some() { Status::Estimated } else { status };
        }
    }
}
