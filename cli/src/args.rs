//! The command line.

use crate::flags::{Collectors, Output};
use crate::gate::Gate;
use clap::{Args, Parser, Subcommand, ValueEnum};
use opmeter_report::TextFormat;
use std::path::PathBuf;

/// A per-operator profiler with pluggable metric collectors
#[derive(Parser)]
#[command(name = "opmeter", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Profile an ONNX model, operator by operator
    Run(Box<crate::run::Run>),
    /// Profile an unchanged program, with all of its processes
    Record(Box<crate::record::Record>),
    /// List metrics, and whether this machine can count each
    List(List),
    /// Say what stops hardware counters here, and the remedy
    Doctor(Doctor),
    /// Open reports, merge them, and write any format
    Report(Report),
    /// Say why a report's model is slow, and what to try
    Explain(Explain),
    /// Run two ONNX models in turns, and say what changed
    Compare(Box<crate::run::Compare>),
    /// Say what changed between two reports
    Diff(Diff),
    /// Write or check a collector
    #[command(subcommand)]
    Plugin(PluginCommand),
}

#[derive(Args)]
pub struct List {
    /// Only metrics whose name or collector holds this text
    pub pattern: Option<String>,
    /// Show each unavailable metric, where long lists of them are otherwise folded
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    pub collectors: Collectors,
}

#[derive(Args)]
pub struct Doctor {
    /// Run small kernels with known answers, and show which counters to trust; exit with 1 if one is wrong
    #[arg(long)]
    pub validate: bool,
    /// Validate the simulated counters, under Valgrind
    #[arg(long, requires = "validate")]
    pub simulate: bool,
    #[command(flatten)]
    pub collectors: Collectors,
}

#[derive(Args)]
pub struct Report {
    /// Reports in opmeter's JSON or TVM's; several are merged
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Explain {
    /// A report in opmeter's JSON
    pub report: PathBuf,
    /// What to print
    #[arg(long, value_name = "table|json|markdown", default_value = "table")]
    pub format: TextFormat,
    /// Keep only the runs of this phase, model or MODEL/PHASE
    #[arg(long, value_name = "NAME")]
    pub phase: Option<String>,
}

#[derive(Args)]
pub struct Diff {
    /// The report from before
    pub old: PathBuf,
    /// The report from after
    pub new: PathBuf,
    /// Compare only these metrics
    #[arg(short = 'e', long, value_name = "METRIC,...")]
    pub metrics: Vec<String>,
    /// Keep only the runs of this phase, model or MODEL/PHASE
    #[arg(long, value_name = "NAME")]
    pub phase: Option<String>,
    #[command(flatten)]
    pub gate: Gate,
}

#[derive(Subcommand)]
pub enum PluginCommand {
    /// Write a working collector, with a test, into a folder
    New {
        /// The folder; its name becomes the collector's
        dir: PathBuf,
        /// The collector's language
        #[arg(long, default_value = "rust")]
        lang: Language,
    },
    /// Test a plugin against the ABI, and print what it costs
    Check {
        /// The plugin's library, or its file of Python
        lib: PathBuf,
        /// How long a check may take before the plugin is taken to hang
        #[arg(long, value_name = "SECONDS", default_value_t = 20)]
        timeout: u64,
        /// Run this check in this process
        #[arg(long, hide = true)]
        only: Option<String>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Language {
    Rust,
    C,
    Python,
}
