//! What to measure: arguments over the environment over a file.

mod file;

use crate::{Result, fail};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// What a [`Profiler`](crate::Profiler) measures.
///
/// What is set here wins over `OPMETER_METRICS`, `OPMETER_PLUGIN_PATH` and `OPMETER_OUTPUT`, which win over
/// the file named by [`Config::file`] or `OPMETER_CONFIG`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Config(pub(crate) Settings);

/// A config's values. Front ends pass them to each other as JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs, reason = "each is a method of `Config`")]
pub struct Settings {
    pub file: Option<PathBuf>,
    pub metrics: Option<Vec<String>>,
    pub plugins: Option<Vec<PathBuf>>,
    pub output: Option<PathBuf>,
    pub warmup: Option<u64>,
    pub runs: Option<u64>,
    pub strict: Option<bool>,
    pub builtin: Option<bool>,
    pub keep_calls: Option<usize>,
    pub collectors: IndexMap<String, IndexMap<String, String>>,
    pub derived: IndexMap<String, String>,
    /// Formulas of a file whose metrics were overridden. They are measured only when named.
    pub dormant: IndexMap<String, String>,
    /// The environment and the file have been read.
    pub resolved: bool,
    /// Why the executor shows no tensors.
    #[serde(skip)]
    pub no_tensors: Option<&'static str>,
    #[serde(skip)]
    pub linked: Vec<opmeter_sdk::Entry>,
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

impl Config {
    /// Each collector's default metrics.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the text of a config file. Its paths are relative to the working directory.
    pub fn from_toml(text: &str) -> Result<Self> {
        file::parse(text, "the config").map(Self)
    }

    /// A config file to read for whatever is not set here.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.file = Some(path.into());
        self
    }

    /// Adds metrics. Each item may be a list with commas.
    pub fn metrics(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.0.metrics.get_or_insert_default().extend(names.into_iter().flat_map(|list| split_metrics(list.as_ref())));
        self
    }

    /// Adds a plugin: a library that holds a collector. It is trusted code.
    pub fn plugin(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.plugins.get_or_insert_default().push(path.into());
        self
    }

    /// Adds a collector that is linked into this program. It ranks as a plugin.
    pub fn collector(mut self, entry: opmeter_sdk::Entry) -> Self {
        self.0.linked.push(entry);
        self
    }

    /// Runs to leave out of every figure: 2 under [`measure`](crate::Profiler::measure), and otherwise 0.
    pub fn warmup(mut self, runs: u64) -> Self {
        self.0.warmup = Some(runs);
        self
    }

    /// Runs for each pass under [`measure`](crate::Profiler::measure): 10 unless set.
    pub fn runs(mut self, runs: u64) -> Self {
        self.0.runs = Some(runs);
        self
    }

    /// Makes a metric that cannot be counted an error.
    pub fn strict(mut self, strict: bool) -> Self {
        self.0.strict = Some(strict);
        self
    }

    /// Whether to use the bundled collectors.
    pub fn builtin(mut self, builtin: bool) -> Self {
        self.0.builtin = Some(builtin);
        self
    }

    /// Keeps up to this many single calls, for a trace or a timeline.
    pub fn keep_calls(mut self, most: usize) -> Self {
        self.0.keep_calls = Some(most);
        self
    }

    /// Sets one of a collector's options.
    pub fn option(mut self, collector: &str, key: &str, value: impl ToString) -> Self {
        self.0.collectors.entry(collector.into()).or_default().insert(key.into(), value.to_string());
        self
    }

    /// Adds a metric that is computed from others, such as `1000 * {cache-misses} / {instructions}`.
    pub fn derived(mut self, name: &str, expression: &str) -> Self {
        self.0.derived.insert(name.into(), expression.into());
        self
    }

    #[doc(hidden)]
    pub fn of(settings: Settings) -> Self {
        Self(settings)
    }

    #[doc(hidden)]
    pub fn settings(&mut self) -> &mut Settings {
        &mut self.0
    }

    /// Fills in what is not set from the environment and the file, once.
    #[doc(hidden)]
    pub fn resolve(self) -> Result<Self> {
        let mut own = self.0;
        if !std::mem::replace(&mut own.resolved, true) {
            let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
            own.metrics =
                own.metrics.or(variable("OPMETER_METRICS").map(|list| split_metrics(&list.to_string_lossy())));
            own.output = own.output.or(variable("OPMETER_OUTPUT").map(PathBuf::from));
            if let (None, Some(list)) = (&own.plugins, variable("OPMETER_PLUGIN_PATH")) {
                own.plugins = Some(crate::loader::libraries_in(&list)?);
            }
            if let Some(path) = own.file.take().or(variable("OPMETER_CONFIG").map(PathBuf::from)) {
                own.fill_from(file::read(&path)?);
            }
        }
        if own.runs == Some(0) {
            fail!(Config, "`runs` must be at least 1");
        }
        Ok(Self(own))
    }
}

impl Settings {
    fn fill_from(&mut self, file: Self) {
        let formulas = if self.metrics.is_some() { &mut self.dormant } else { &mut self.derived };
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
        self.strict = self.strict.or(file.strict);
        self.builtin = self.builtin.or(file.builtin);
        self.keep_calls = self.keep_calls.or(file.keep_calls);
    }
}
