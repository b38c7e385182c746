//! What the parts of the table have in common.

use crate::text::quantity;
use opmeter_core::report::{Metric, Status, Value};

/// One or more tables.
#[derive(Default)]
pub struct Body {
    pub text: String,
    /// Whether something is left out that `--all` would show.
    pub is_cut: bool,
}

impl Body {
    pub fn of(text: String) -> Self {
        Self { text, is_cut: false }
    }

    /// Adds a table after an empty line.
    pub fn add(&mut self, other: Self) {
        if !self.text.is_empty() {
            self.text += "\n";
        }
        self.text += &other.text;
        self.is_cut |= other.is_cut;
    }
}

/// A figure in its metric's unit, with `~` before an estimate.
pub fn marked(figure: Option<f64>, status: Status, metric: &Metric) -> String {
    let mark = if status == Status::Estimated { "~" } else { "" };
    figure.map_or("n/a".into(), |figure| format!("{mark}{}", quantity(figure, metric)))
}

/// Cells for statistics of single calls, which are given in steps of the metric's scale.
pub fn single_calls<const COUNT: usize>(
    value: &Value,
    metric: &Metric,
    statistics: [Option<f64>; COUNT],
) -> [String; COUNT] {
    statistics
        .map(|steps| steps.map_or(String::new(), |steps| marked(Some(steps * metric.step()), value.status, metric)))
}
