//! The work of several rows together.

use super::data::Row;
use super::work::{Floor, RowWork};

impl Row {
    /// The work of the mean call of several rows. `None` unless they all do one kind of work.
    #[doc(hidden)]
    pub fn work_of_all(rows: &[&Row]) -> Option<RowWork> {
        let first = rows.first()?.work.as_ref()?;
        if !rows.iter().all(|row| row.work.as_ref().is_some_and(|work| work.kind == first.kind)) {
            return None;
        }
        let calls = rows.iter().map(|row| row.calls as f64).sum::<f64>();
        let mean = |of: fn(&RowWork) -> Option<f64>| {
            rows.iter()
                .map(|row| Some(of(row.work.as_ref()?)? * (row.calls.max(1) as f64 / calls.max(1.0))))
                .sum::<Option<f64>>()
        };
        let floor = first.floor.as_ref().map(|floor| Floor {
            compute: mean(|work| work.floor.as_ref()?.compute),
            memory: mean(|work| work.floor.as_ref()?.memory),
            level: floor.level.clone(),
        });
        let (weight_bytes, written_bytes) = (mean(|work| Some(work.weight_bytes))?, mean(|work| work.written_bytes));
        Some(RowWork { kind: first.kind, weight_bytes, written_bytes, floor })
    }
}
