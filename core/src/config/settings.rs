//! The values of a config.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// What the user chose. `None` is "not set here". Front ends pass settings to each other as JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs, reason = "each field without a comment is a key of the config file, which the manual describes")]
pub struct Settings {
    pub metrics: Option<Vec<String>>,
    pub plugins: Option<Vec<PathBuf>>,
    pub output: Option<PathBuf>,
    pub warmup: Option<u64>,
    pub runs: Option<u64>,
    pub sample: Option<u64>,
    pub strict: Option<bool>,
    pub builtin: Option<bool>,
    pub keep_calls: Option<usize>,
    pub collectors: IndexMap<String, IndexMap<String, String>>,
    pub derived: IndexMap<String, String>,
    /// The formulas of a config file whose metrics were overridden. They are measured only when named.
    pub derived_on_request: IndexMap<String, String>,
    /// For `opmeter record`: each pass of a model and phase is measured in this many runs, and the rest are left out.
    pub most_runs: Option<u64>,
    /// Fixes which runs sampling chooses, for tests. Without it, each profiler chooses differently.
    pub sample_seed: Option<u64>,
    /// Whether the profiler only measures what its executor's hook costs, so that collectors are told of no real call.
    pub is_calibration: bool,
    /// Collectors that are objects of this process, such as Python's, by the numbers that their language gave them.
    pub objects: Vec<u64>,
}

impl Settings {
    /// Takes from a config file whatever is not set yet.
    pub(crate) fn fill_from_file(&mut self, file: Self) {
        let formulas = if self.metrics.is_some() { &mut self.derived_on_request } else { &mut self.derived };
        for (name, expression) in file.derived {
            formulas.entry(name).or_insert(expression);
        }
        for (collector, options) in file.collectors {
            let own = self.collectors.entry(collector).or_default();
            for (key, value) in options {
                own.entry(key).or_insert(value);
            }
        }
        self.metrics = self.metrics.take().or(file.metrics);
        self.plugins = self.plugins.take().or(file.plugins);
        self.output = self.output.take().or(file.output);
        self.warmup = self.warmup.or(file.warmup);
        self.runs = self.runs.or(file.runs);
        self.sample = self.sample.or(file.sample);
        self.strict = self.strict.or(file.strict);
        self.builtin = self.builtin.or(file.builtin);
        self.keep_calls = self.keep_calls.or(file.keep_calls);
    }
}

/// Splits a list of metrics at its commas, except those between an event's slashes.
pub fn split_metrics(list: &str) -> Vec<String> {
    let mut names = Vec::new();
    let (mut from, mut in_slashes) = (0, false);
    for (at, c) in list.char_indices() {
        // A breakpoint's `mem:ADDRESS/LENGTH` has one slash only.
        let is_breakpoint = || list[from..].trim_start().get(..4).is_some_and(|head| head.eq_ignore_ascii_case("mem:"));
        match c {
            '/' if in_slashes => in_slashes = false,
            '/' => in_slashes = list[at + 1..].contains('/') && !is_breakpoint(),
            ',' if !in_slashes => {
                names.push(&list[from..at]);
                from = at + 1;
            }
            _ => (),
        }
    }
    names.push(&list[from..]);
    names.into_iter().map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect()
}
