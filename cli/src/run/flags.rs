//! The flags of `opmeter run`, and those that `opmeter compare` shares.

use crate::flags::{Measure, Output};
use anyhow::ensure;
use clap::{Args, ValueEnum, value_parser};
use opmeter::Config;
use std::path::PathBuf;

#[derive(Args)]
pub struct Run {
    /// An ONNX file
    pub model: PathBuf,
    #[command(flatten)]
    pub execution: Execution,
    #[command(flatten)]
    pub measure: Measure,
    /// Runs to leave out of every figure [default: 2]
    #[arg(long, value_name = "N")]
    warmup: Option<u64>,
    /// Runs for each pass, and then with the hooks off [default: 10]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    runs: Option<u64>,
    /// Save each operator's tensors into this new folder, as .npy files with an index (tract only)
    #[arg(long, value_name = "DIR", conflicts_with = "isolate")]
    pub dump_tensors: Option<String>,
    #[command(flatten)]
    pub isolation: Isolation,
    #[command(flatten)]
    pub output: Output,
}

/// What runs a model, and on which inputs.
#[derive(Args)]
pub struct Execution {
    /// What runs the model [default: tract where it is built in, and otherwise ort]
    #[arg(long, ignore_case = true)]
    executor: Option<Executor>,
    /// An execution provider of ONNX Runtime, such as CUDA; the first has priority [default: CPU]
    #[arg(long, value_name = "NAME")]
    pub provider: Vec<String>,
    /// Threads for the model; for `run`, several make a sweep
    #[arg(long, value_name = "N[,N...]", default_value = "1", value_parser = threads)]
    pub threads: Counts,
    /// The size of a symbolic dimension; for `run`, several make a sweep [default: 1 for an input's first, 32 for most others]
    #[arg(long, value_name = "NAME=N[,N...]", value_parser = dimension)]
    pub dim: Vec<(String, Counts)>,
    /// An input's values [default: made from a fixed seed]
    #[arg(long, value_name = "NAME=FILE.npy", value_parser = input)]
    pub input: Vec<(String, PathBuf)>,
}

pub const NO_TRACT: &str =
    "this opmeter has no tract; to get one that has, run `cargo install --locked --path cli` in a checkout";

impl Execution {
    /// `is_tract_only` says whether --isolate or --dump-tensors is given.
    pub fn executor(&self, is_tract_only: bool) -> anyhow::Result<Executor> {
        let has_tract = cfg!(feature = "tract");
        let prefers_tract = is_tract_only || has_tract && self.provider.is_empty();
        let executor = self.executor.unwrap_or(if prefers_tract { Executor::Tract } else { Executor::Ort });
        if executor == Executor::Ort {
            ensure!(!is_tract_only, "--isolate and --dump-tensors need tract, since ONNX Runtime shows no tensors");
        } else {
            ensure!(self.provider.is_empty(), "--provider is for `--executor ort`");
            ensure!(
                has_tract,
                "{}{NO_TRACT}",
                if is_tract_only { "--isolate and --dump-tensors need tract, and " } else { "" }
            );
        }
        Ok(executor)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Executor {
    Tract,
    #[value(alias = "onnxruntime")]
    Ort,
}

/// One or more numbers, each once, in the order in which they were typed.
#[derive(Clone)]
pub struct Counts(pub Vec<usize>);

#[derive(Args)]
#[command(next_help_heading = "Each operator alone (tract only)")]
pub struct Isolation {
    /// Measure each operator by itself, on the inputs it really had
    #[arg(long)]
    pub isolate: bool,
    /// Calls in one repeat
    #[arg(long, value_name = "N", requires = "isolate", default_value_t = 1)]
    pub number: u64,
    /// Repeats of each operator [default: --runs, or 5]
    #[arg(long, value_name = "N", requires = "isolate")]
    pub repeat: Option<u64>,
    /// Grow --number until a repeat takes this long
    #[arg(long, value_name = "MS", requires = "isolate", default_value_t = 0.0, allow_negative_numbers = true)]
    pub min_repeat_ms: f64,
    /// Sleep this long between repeats
    #[arg(long, value_name = "MS", requires = "isolate", default_value_t = 0.0, allow_negative_numbers = true)]
    pub cooldown_ms: f64,
    /// Sleep only after this many repeats
    #[arg(long, value_name = "N", requires = "isolate", default_value_t = 1)]
    pub repeats_to_cooldown: u64,
    /// Evict the caches before each repeat
    #[arg(long, requires = "isolate")]
    pub flush_cache: bool,
}

fn counts(text: &str, allowed: std::ops::RangeInclusive<usize>) -> Result<Counts, String> {
    let mut counts = Vec::new();
    for item in text.trim().trim_end_matches(',').split(',').map(str::trim) {
        let count = item.parse().map_err(|_| format!("`{item}` is not a whole number"))?;
        if count < *allowed.start() {
            return Err(format!("it must be at least {}", allowed.start()));
        }
        if count > *allowed.end() {
            return Err(format!("it must be at most {}", allowed.end()));
        }
        if item.len() > 1 && item.starts_with('0') && !counts.is_empty() {
            return Err(format!("commas separate sizes, so `,{item}` is ambiguous; write a thousand as 1000"));
        }
        if !counts.contains(&count) {
            counts.push(count);
        }
    }
    Ok(Counts(counts))
}

fn threads(text: &str) -> Result<Counts, String> {
    counts(text, 1..=1024)
}

/// Only a decoder's past can be empty.
fn dimension(text: &str) -> Result<(String, Counts), String> {
    let (name, sizes) = text.rsplit_once('=').ok_or("it needs a `=`")?;
    let least = usize::from(!name.contains("past"));
    Ok((name.trim().into(), counts(sizes, least..=usize::MAX)?))
}

fn input(text: &str) -> Result<(String, PathBuf), String> {
    let (name, file) = text.split_once('=').ok_or("it needs a `=`")?;
    Ok((name.trim().into(), file.trim().into()))
}

impl Run {
    pub fn config(&self) -> Config {
        let mut config = self.measure.config();
        if let Some(folder) = &self.dump_tensors {
            config = config.option("tensors", "dump", folder);
        }
        let settings = config.settings();
        settings.warmup = self.warmup;
        settings.runs = self.runs;
        config
    }

    pub fn is_tract_only(&self) -> bool {
        self.isolation.isolate || self.dump_tensors.is_some()
    }
}
