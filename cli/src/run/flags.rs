//! The flags of `opmeter run`.

use crate::flags::{Measure, Output};
use clap::{Args, ValueEnum, value_parser};
use opmeter::Config;
use std::path::PathBuf;

#[derive(Args)]
pub struct Run {
    /// An ONNX file
    pub model: PathBuf,
    /// What runs the model [default: tract where it is built in, and otherwise ort]
    #[arg(long, ignore_case = true)]
    pub executor: Option<Executor>,
    /// An execution provider of ONNX Runtime, such as CUDA; the first has priority [default: CPU]
    #[arg(long, value_name = "NAME")]
    pub provider: Vec<String>,
    #[command(flatten)]
    pub measure: Measure,
    /// Runs to leave out of every figure [default: 2]
    #[arg(long, value_name = "N")]
    warmup: Option<u64>,
    /// Runs for each pass, and then with the hooks off [default: 10]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    runs: Option<u64>,
    /// Threads for the model; several make a sweep
    #[arg(long, value_name = "N[,N...]", default_value = "1", value_parser = threads)]
    pub threads: Counts,
    /// The size of a symbolic dimension; several make a sweep [default: 1 for an input's first, 32 for most others]
    #[arg(long, value_name = "NAME=N[,N...]", value_parser = dimension)]
    pub dim: Vec<(String, Counts)>,
    /// An input's values [default: made from a fixed seed]
    #[arg(long, value_name = "NAME=FILE.npy", value_parser = input)]
    pub input: Vec<(String, PathBuf)>,
    /// Save each operator's tensors into this new folder, as .npy files with an index (tract only)
    #[arg(long, value_name = "DIR", conflicts_with = "isolate")]
    pub dump_tensors: Option<String>,
    #[command(flatten)]
    pub isolation: Isolation,
    #[command(flatten)]
    pub output: Output,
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

    pub fn model_name(&self) -> String {
        self.model.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}
