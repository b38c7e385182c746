//! What to compare.

use crate::view::{GroupBy, View};
use opmeter_core::{Result, fail};
use serde::{Deserialize, Serialize};

/// What to compare.
#[derive(Clone, Debug)]
#[must_use]
pub struct DiffOptions {
    pub(super) metrics: Vec<String>,
    pub(super) view: View,
    pub(super) threshold: f64,
}

impl Default for DiffOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl DiffOptions {
    /// Every row, and every metric but those of work, with a threshold of 5%.
    pub fn new() -> Self {
        Self { metrics: Vec::new(), view: View::new(), threshold: 5.0 }
    }

    /// Only these metrics.
    pub fn metrics(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.metrics.extend(names.into_iter().flat_map(|list| opmeter_core::split_metrics(list.as_ref())));
        self
    }

    /// Groups rows first.
    pub fn by(mut self, by: GroupBy) -> Self {
        self.view = self.view.by(by);
        self
    }

    /// Groups rows by layer, as [`View::depth`] does.
    pub fn depth(mut self, depth: usize) -> Self {
        self.view = self.view.depth(depth);
        self
    }

    /// Groups rows by layer, as [`View::fold`] does.
    pub fn fold(mut self, fold: bool) -> Self {
        self.view = self.view.fold(fold);
        self
    }

    /// Compares only the runs of this phase, as [`View::phase`] chooses them.
    pub fn phase(mut self, name: &str) -> Self {
        self.view = self.view.phase(name);
        self
    }

    /// A change of this many percent or less is no change.
    pub fn threshold(mut self, percent: f64) -> Self {
        self.threshold = percent;
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        if !(self.threshold >= 0.0 && self.threshold.is_finite()) {
            fail!(Config, "the threshold must be a percentage from 0 up, not {}", self.threshold);
        }
        self.view.check()
    }
}

/// The options of a comparison as the command and Python give them, and pass them to each other.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs, reason = "each is a flag, which the manual describes")]
pub struct DiffChoices {
    pub metrics: Vec<String>,
    pub by: Option<String>,
    pub depth: Option<usize>,
    pub fold: bool,
    pub phase: Option<String>,
    pub filter: Vec<String>,
    pub exclude: Vec<String>,
    pub threshold: Option<f64>,
}

impl DiffChoices {
    /// Fails on a mistake that needs no report to show.
    pub fn options(&self) -> Result<DiffOptions> {
        let mut options = DiffOptions::new().metrics(&self.metrics);
        if let Some(by) = &self.by {
            options = options.by(by.parse()?);
        }
        if let Some(depth) = self.depth {
            options = options.depth(depth);
        }
        options = options.fold(self.fold);
        if let Some(phase) = &self.phase {
            options = options.phase(phase);
        }
        for text in &self.filter {
            options.view = options.view.filter(text);
        }
        for text in &self.exclude {
            options.view = options.view.exclude(text);
        }
        if let Some(percent) = self.threshold {
            options = options.threshold(percent);
        }
        options.check()?;
        Ok(options)
    }
}
