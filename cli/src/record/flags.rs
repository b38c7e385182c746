//! The flags of `opmeter record`, and those of `python -m opmeter` for a script.

use crate::flags::{Measure, Output};
use clap::{Args, CommandFactory, Parser, value_parser};
use opmeter::Config;
use std::ffi::OsString;

#[derive(Args)]
pub struct Recording {
    #[command(flatten)]
    pub measure: Measure,
    /// Runs of each model and phase, in each process, to leave out of every figure [default: 0]
    #[arg(long, value_name = "N")]
    warmup: Option<u64>,
    /// Measure one run in N, at random [default: every run]
    #[arg(long, value_name = "N")]
    sample: Option<u64>,
    /// Measure only this many runs of each model and phase, in each process and pass [default: all]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    runs: Option<u64>,
    #[command(flatten)]
    pub output: Output,
}

impl Recording {
    /// A config's `runs` is for loops that opmeter drives, so only the flag ends the measuring.
    pub fn config(&self) -> Config {
        let mut config = self.measure.config();
        let settings = config.settings();
        settings.warmup = self.warmup;
        settings.sample = self.sample;
        settings.most_runs = self.runs;
        config
    }
}

#[derive(Args)]
#[command(
    override_usage = "opmeter record [OPTIONS] -- COMMAND [ARGUMENT]...",
    after_help = "Standard output is the program's, so the report is printed to stderr. Save it with -o."
)]
pub struct Record {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
    /// Serve Prometheus metrics of all processes at /metrics [default host: 127.0.0.1]
    #[arg(long, value_name = "[HOST:]PORT")]
    pub listen: Option<String>,
    #[command(flatten)]
    pub recording: Recording,
}

/// Profiles every TVM VM and ONNX Runtime session that a script makes
#[derive(Parser)]
#[command(
    name = "opmeter",
    version,
    args_override_self = true,
    override_usage = "python -m opmeter [OPTIONS] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT]...",
    after_help = "Other commands, each with its own --help: run, record, list, doctor, report, explain, compare, diff, plugin."
)]
pub struct Script {
    /// A script, `-m MODULE` or `-c CODE`, and then its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "SCRIPT")]
    pub words: Vec<OsString>,
    #[command(flatten)]
    pub recording: Recording,
}

/// The command line for `Script`, with `--` put before a `-m` or `-c`, which are Python's flags and not ours.
pub fn with_separator(arguments: &[OsString]) -> Vec<OsString> {
    let mut words = [&["opmeter".into()], arguments].concat();
    let is_pythons = |word: &OsString| [b"-m", b"-c"].iter().any(|flag| word.as_encoded_bytes().starts_with(*flag));
    if let Some(place) = words.iter().position(is_pythons) {
        // If the words before it name a script already, it is an argument of that.
        let has_script = Script::command().try_get_matches_from(&words[..place]).is_ok();
        if !has_script && words[place - 1] != "--" {
            words.insert(place, "--".into());
        }
    }
    words
}
