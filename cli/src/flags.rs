//! The flags that several commands share.

use clap::Args;
use opmeter::{Config, Format, GroupBy, View};
use opmeter_job::Destinations;
use std::path::PathBuf;

#[derive(Args)]
pub struct Collectors {
    /// A TOML config file [default: $OPMETER_CONFIG]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Load collectors from this library or .py file [default: $OPMETER_PLUGIN_PATH]
    #[arg(long, value_name = "LIB")]
    plugin: Vec<PathBuf>,
    /// Leave out the bundled collectors
    #[arg(long)]
    no_builtin: bool,
}

impl Collectors {
    pub fn names_config(&self) -> bool {
        self.config.is_some()
    }

    pub fn config(&self) -> Config {
        let mut config = Config::new();
        if let Some(file) = &self.config {
            config = config.file(file);
        }
        for plugin in &self.plugin {
            config = config.plugin(plugin);
        }
        if self.no_builtin { config.builtin(false) } else { config }
    }
}

#[derive(Args)]
pub struct Metrics {
    /// The metrics to measure; `opmeter list` shows them [default: $OPMETER_METRICS, or what works here]
    #[arg(short = 'e', long, value_name = "METRIC,...")]
    metrics: Vec<String>,
    #[command(flatten)]
    collectors: Collectors,
}

impl Metrics {
    pub fn config(&self) -> Config {
        let config = self.collectors.config();
        if self.metrics.is_empty() { config } else { config.metrics(&self.metrics) }
    }
}

#[derive(Args)]
pub struct Measure {
    #[command(flatten)]
    metrics: Metrics,
    /// Fail when a metric cannot be counted
    #[arg(long)]
    strict: bool,
    /// Run under Valgrind, for instructions and cache misses with no PMU
    #[arg(long)]
    pub simulate: bool,
    /// Keep single calls, so that a saved report can become a trace; --keep-calls=N sets the most [default: 1000000]
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "1000000")]
    keep_calls: Option<usize>,
}

impl Measure {
    pub fn config(&self) -> Config {
        let mut config = self.metrics.config();
        let settings = config.settings();
        settings.keep_calls = self.keep_calls;
        settings.strict = self.strict.then_some(true);
        config
    }
}

#[derive(Args, Clone, Default)]
pub struct Grouping {
    /// Group rows by operator type, name, layer, phase or model
    #[arg(long, value_name = "op|name|layer|phase|model")]
    pub by: Option<GroupBy>,
    /// Group by the first N names of each layer's path
    #[arg(long, value_name = "N")]
    pub depth: Option<usize>,
    /// Group by layer, with blocks that differ only in their number as one
    #[arg(long)]
    pub fold: bool,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// What to print: table, json, csv, html, markdown, trace, tvm-json, tvm-csv or tvm-table [default: table]
    #[arg(long)]
    pub format: Option<Format>,
    /// Also save to this file, in the format of its extension: .json .csv .html .md .pb.gz .trace.json .txt .tvm.json .tvm.csv .tvm.txt
    #[arg(short, long, value_name = "FILE")]
    pub output: Vec<PathBuf>,
    #[command(flatten)]
    pub grouping: Grouping,
    /// Keep only the runs of this phase, model or MODEL/PHASE
    #[arg(long, value_name = "NAME")]
    pub phase: Option<String>,
    /// Keep only the rows whose name or operator holds this text; a shell's pattern is tried on layers too
    #[arg(long, value_name = "PATTERN")]
    pub filter: Vec<String>,
    /// Leave out the rows that --filter would keep
    #[arg(long, value_name = "PATTERN")]
    pub exclude: Vec<String>,
    /// Sort by this metric, or by the median or p99 of a call
    #[arg(long, value_name = "METRIC|median|p99")]
    pub sort: Option<String>,
    /// Take the calibrated cost of the hooks out of each value
    #[arg(long)]
    pub subtract_overhead: bool,
    /// In the table, give values for one token of llama.cpp, and not for one run
    #[arg(long)]
    pub per_token: bool,
    /// Show every row
    #[arg(long)]
    pub all: bool,
}

impl Output {
    pub fn view(&self) -> View {
        let mut view = View::new().subtract_overhead(self.subtract_overhead).all_rows(self.all);
        if let Some(by) = self.grouping.by {
            view = view.by(by);
        }
        if let Some(depth) = self.grouping.depth {
            view = view.depth(depth);
        }
        view = view.fold(self.grouping.fold).per_token(self.per_token);
        if let Some(phase) = &self.phase {
            view = view.phase(phase);
        }
        if let Some(metric) = &self.sort {
            view = view.sort(metric);
        }
        for text in &self.filter {
            view = view.filter(text);
        }
        for text in &self.exclude {
            view = view.exclude(text);
        }
        view
    }

    pub fn destinations(&self) -> Destinations {
        Destinations { files: self.output.clone(), format: self.format }
    }
}
