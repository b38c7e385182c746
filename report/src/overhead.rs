//! Taking the calibrated cost of the hooks out of a report.

use indexmap::IndexMap;
use opmeter_core::report::{Number, Report, Row, Total, Value};

/// No value goes below zero, and each total loses what its rows lose.
pub fn subtract(report: &mut Report) {
    subtract_from(&mut report.rows, &mut report.totals);
    for phase in &mut report.phases {
        subtract_from(&mut phase.rows, &mut phase.totals);
    }
    report.configuration.insert("overhead".into(), "subtracted".into());
}

fn subtract_from(rows: &mut [Row], totals: &mut IndexMap<String, Total>) {
    for (name, total) in totals {
        let mut taken = take(&mut total.unattributed, total.overhead.take());
        for value in rows.iter_mut().filter_map(|row| row.values.get_mut(name)) {
            taken = taken.saturating_add(subtract_from_value(value));
        }
        total.sum = total.sum.map(|sum| sum.saturating_sub(taken));
        // Runs with different calls have different overheads, and which the median run had is not known.
        if taken > 0 {
            total.median = None;
            total.p99 = None;
        }
    }
}

/// Returns how much was taken.
fn subtract_from_value(value: &mut Value) -> i64 {
    let taken = take(&mut value.self_sum, value.overhead.take());
    take(&mut value.sum, Some(taken));
    let of_one_call = taken as f64 / value.calls.max(1) as f64;
    if taken > 0 {
        for number in [&mut value.min, &mut value.max, &mut value.median, &mut value.p99].into_iter().flatten() {
            *number = Number::Float((number.to_f64() - of_one_call).max(0.0));
        }
        for number in value.mean.iter_mut().chain(&mut value.repeats) {
            *number = (*number - of_one_call).max(0.0);
        }
    }
    taken
}

/// Takes up to `overhead` from a sum, and returns how much that was.
fn take(sum: &mut Option<i64>, overhead: Option<i64>) -> i64 {
    let Some(sum) = sum else { return 0 };
    let taken = overhead.unwrap_or(0).clamp(0, (*sum).max(0));
    *sum -= taken;
    taken
}

/// Whether the hooks are more than a third of the value.
pub fn is_too_short(value: &Value) -> bool {
    matches!((value.overhead, value.self_sum), (Some(overhead @ 1..), Some(own)) if own < overhead.saturating_mul(3))
}
