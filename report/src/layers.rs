//! Naming the layer that a row is rolled up into.

use opmeter_core::report::Row;

/// The group of the rows that are in the outermost module, or whose executor gives no layers.
pub const NO_LAYER: &str = "(no layer)";

/// How far rows are rolled up.
#[derive(Clone, Copy, Debug, Default)]
pub struct RollUp {
    /// How many names of a path are kept; all with `None`.
    pub depth: Option<usize>,
    /// Whether blocks that differ only in their number are one.
    pub folds_repeats: bool,
}

impl RollUp {
    pub fn name_of(self, row: &Row) -> String {
        let kept = row.layer.iter().take(self.depth.unwrap_or(usize::MAX));
        let names =
            Vec::from_iter(kept.map(|name| if self.folds_repeats { without_numbers(name) } else { name.clone() }));
        if names.is_empty() { NO_LAYER.into() } else { names.join("/") }
    }
}

/// `layer.3` becomes `layer.*`. A number that is part of a word, as in `conv1`, names a module of its own.
fn without_numbers(name: &str) -> String {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    Vec::from_iter(name.split('.').map(|part| if is_number(part) { "*" } else { part })).join(".")
}
