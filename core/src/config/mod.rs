//! What to measure: arguments over the environment over a file.

mod environment;
mod file;
mod settings;

pub use settings::{Settings, split_metrics};

use crate::error::Result;
use crate::fail;
use std::path::PathBuf;

/// What a [`Profiler`](crate::Profiler) measures.
///
/// What is set here wins over `OPMETER_METRICS`, `OPMETER_PLUGIN_PATH` and `OPMETER_OUTPUT`, which win over
/// the file named by [`Config::file`] or `OPMETER_CONFIG`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Config {
    pub(crate) settings: Settings,
    pub(crate) linked: Vec<opmeter_sdk::Entry>,
    stage: Stage,
}

/// Whether the environment and the config file have been read.
#[derive(Clone, Debug)]
enum Stage {
    Unresolved { file: Option<PathBuf> },
    Resolved,
}

impl Default for Stage {
    fn default() -> Self {
        Self::Unresolved { file: None }
    }
}

impl Config {
    /// Each collector's default metrics.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the text of a config file. Its paths are relative to the working directory.
    pub fn from_toml(text: &str) -> Result<Self> {
        file::parse(text, "the config").map(Self::unresolved)
    }

    /// A config file to read for whatever is not set here.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.stage = Stage::Unresolved { file: Some(path.into()) };
        self
    }

    /// Adds metrics. Each item may be a list with commas.
    pub fn metrics(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.settings
            .metrics
            .get_or_insert_default()
            .extend(names.into_iter().flat_map(|list| split_metrics(list.as_ref())));
        self
    }

    /// Adds a plugin: a library that holds a collector. It is trusted code.
    pub fn plugin(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.plugins.get_or_insert_default().push(path.into());
        self
    }

    /// Adds a collector that is linked into this program. It ranks as a plugin.
    pub fn collector(mut self, entry: opmeter_sdk::Entry) -> Self {
        self.linked.push(entry);
        self
    }

    /// Runs of each model and phase to leave out of every figure: 2 under [`measure`](crate::Profiler::measure), and otherwise 0.
    pub fn warmup(mut self, runs: u64) -> Self {
        self.settings.warmup = Some(runs);
        self
    }

    /// Runs for each pass under [`measure`](crate::Profiler::measure): 10 unless set. An executor's `profile` then
    /// makes as many again with the hooks off.
    pub fn runs(mut self, runs: u64) -> Self {
        self.settings.runs = Some(runs);
        self
    }

    /// Measures one run in this many, at random, for each model and phase. Values are then estimates.
    /// It has no effect under [`measure`](crate::Profiler::measure), which makes only the runs that it needs.
    pub fn sample(mut self, one_in: u64) -> Self {
        self.settings.sample = Some(one_in);
        self
    }

    /// Makes a metric that cannot be counted an error.
    pub fn strict(mut self, strict: bool) -> Self {
        self.settings.strict = Some(strict);
        self
    }

    /// Whether to use the bundled collectors.
    pub fn builtin(mut self, builtin: bool) -> Self {
        self.settings.builtin = Some(builtin);
        self
    }

    /// Keeps up to this many single calls, for a trace or a timeline.
    pub fn keep_calls(mut self, most: usize) -> Self {
        self.settings.keep_calls = Some(most);
        self
    }

    /// Sets one of a collector's options.
    pub fn option(mut self, collector: &str, key: &str, value: impl ToString) -> Self {
        self.settings.collectors.entry(collector.into()).or_default().insert(key.into(), value.to_string());
        self
    }

    /// Adds a metric that is computed from others, such as `1000 * {cache-misses} / {instructions}`.
    pub fn derived(mut self, name: &str, expression: &str) -> Self {
        self.settings.derived.insert(name.into(), expression.into());
        self
    }
}

/// For opmeter's own front ends.
#[doc(hidden)]
impl Config {
    /// Settings that the environment and the config file may still add to.
    pub fn unresolved(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// Settings that are complete, as they are when they come from another process or machine.
    pub fn resolved(settings: Settings) -> Self {
        Self { settings, linked: Vec::new(), stage: Stage::Resolved }
    }

    pub fn settings(&mut self) -> &mut Settings {
        &mut self.settings
    }

    /// Fills in what is not set from the environment and the file. A second call reads neither again.
    pub fn resolve(mut self) -> Result<Self> {
        if let Stage::Unresolved { file } = std::mem::replace(&mut self.stage, Stage::Resolved) {
            environment::fill(&mut self.settings)?;
            if let Some(path) = file.or_else(environment::config_file) {
                self.settings.fill_from_file(file::read(&path)?);
            }
        }
        if self.settings.runs == Some(0) {
            fail!(Config, "`runs` must be at least 1");
        }
        if self.settings.sample == Some(0) {
            fail!(Config, "`sample` must be at least 1, which measures every run");
        }
        Ok(self)
    }
}
