//! `opmeter run`.

use crate::flags::{Collectors, Output};
use crate::output::deliver;
use crate::simulate::simulate;
use anyhow::{Context, Result};
use clap::{Args, value_parser};
use indicatif::{ProgressBar, ProgressStyle};
use opmeter::report::ModelPhase;
use opmeter::{Config, FunctionOptions, Profiler, Report, ReportExt};
use opmeter_job::{Job, check_files_were_written};
use opmeter_tract::{Profiled, onnx};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

#[derive(Args)]
pub struct Run {
    /// An ONNX file
    model: PathBuf,
    /// The metrics to measure; `opmeter list` shows them [default: $OPMETER_METRICS, or what works here]
    #[arg(short = 'e', long, value_name = "METRIC,...")]
    metrics: Vec<String>,
    #[command(flatten)]
    collectors: Collectors,
    /// Fail when a metric cannot be counted
    #[arg(long)]
    strict: bool,
    /// Runs to leave out of every figure [default: 2]
    #[arg(long, value_name = "N")]
    warmup: Option<u64>,
    /// Runs for each pass, and then with the hooks off [default: 10]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    runs: Option<u64>,
    /// Threads for the model
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    threads: u16,
    /// The size of a symbolic dimension [default: 1 for an input's first, 32 for any other]
    #[arg(long, value_name = "NAME=N", value_parser = pair::<std::num::NonZeroUsize>)]
    dim: Vec<(String, std::num::NonZeroUsize)>,
    /// An input's values [default: made from a fixed seed]
    #[arg(long, value_name = "NAME=FILE.npy", value_parser = pair::<PathBuf>)]
    input: Vec<(String, PathBuf)>,
    /// Run under Valgrind, for instructions and cache misses with no PMU
    #[arg(long)]
    simulate: bool,
    /// Save each operator's tensors into this new folder, as .npy files with an index
    #[arg(long, value_name = "DIR", conflicts_with = "isolate")]
    dump_tensors: Option<String>,
    /// Keep single calls, so that a saved report can become a trace; --keep-calls=N sets the most [default: 1000000]
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "1000000")]
    keep_calls: Option<usize>,
    #[command(flatten)]
    isolation: Isolation,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
#[command(next_help_heading = "Each operator alone")]
struct Isolation {
    /// Measure each operator by itself, on the inputs it really had
    #[arg(long)]
    isolate: bool,
    /// Calls in one repeat
    #[arg(long, value_name = "N", requires = "isolate", default_value_t = 1)]
    number: u64,
    /// Repeats of each operator [default: --runs, or 5]
    #[arg(long, value_name = "N", requires = "isolate")]
    repeat: Option<u64>,
    /// Grow --number until a repeat takes this long
    #[arg(long, value_name = "MS", requires = "isolate", default_value_t = 0.0, allow_negative_numbers = true)]
    min_repeat_ms: f64,
    /// Sleep this long between repeats
    #[arg(long, value_name = "MS", requires = "isolate", default_value_t = 0.0, allow_negative_numbers = true)]
    cooldown_ms: f64,
    /// Sleep only after this many repeats
    #[arg(long, value_name = "N", requires = "isolate", default_value_t = 1)]
    repeats_to_cooldown: u64,
    /// Evict the caches before each repeat
    #[arg(long, requires = "isolate")]
    flush_cache: bool,
}

fn pair<T: std::str::FromStr<Err: std::fmt::Display>>(text: &str) -> Result<(String, T), String> {
    let (name, value) = text.split_once('=').ok_or("it needs a `=`")?;
    Ok((name.trim().into(), value.trim().parse().map_err(|why: T::Err| why.to_string())?))
}

impl Run {
    fn config(&self) -> Config {
        let mut config = self.collectors.config();
        if !self.metrics.is_empty() {
            config = config.metrics(&self.metrics);
        }
        if let Some(folder) = &self.dump_tensors {
            config = config.option("tensors", "dump", folder);
        }
        let settings = config.settings();
        settings.warmup = self.warmup;
        settings.runs = self.runs;
        settings.keep_calls = self.keep_calls;
        settings.strict = self.strict.then_some(true);
        config
    }

    fn model_name(&self) -> String {
        self.model.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Tries the metrics and the view on a report with no rows, so that a mistake shows before a long load and run.
    fn check(&self, job: &Job) -> Result<()> {
        let mut only_phase = ModelPhase::default();
        only_phase.model = self.model_name();
        let mut empty = Profiler::new(job.config())?.report();
        empty.phases.push(only_phase);
        self.output.view().apply(&empty)?;
        Ok(())
    }
}

/// `again` is this same command line, to run under the simulator.
pub fn run(run: Run, again: &[OsString]) -> Result<u8> {
    let job = Job::resolve(run.config(), run.output.destinations())?;
    job.check_files()?;
    if run.simulate && !opmeter_sim::is_simulated() {
        return simulate(job.settings(), again);
    }
    run.check(&job)?;

    onnx::set_threads(run.threads.into());
    let dims: Vec<_> = run.dim.iter().map(|(name, size)| (name.clone(), size.get())).collect();
    let model = onnx::load(&run.model, &dims, &run.input)?;
    let (mut report, files_written) = if run.isolation.isolate {
        (isolate(&model, job.config(), &run.isolation)?, Ok(()))
    } else {
        let profiled = Profiled::named(&model.plan, job.config(), &run.model_name())?;
        drive(&model, &profiled)?;
        (profiled.profiler().report(), check_files_were_written(profiled.profiler()))
    };

    describe_model(&model, run.model_name(), &mut report);
    deliver(&job, &run.output, &report, |format, view| report.render(format, view))?;
    files_written?;
    Ok(0)
}

fn describe_model(model: &onnx::Model, name: String, report: &mut Report) {
    let with_size = |name: &String| format!("{name}={}", model.dims[name]);
    report.configuration.insert_sorted("model".into(), name.into());
    if !model.dims.is_empty() {
        report
            .configuration
            .insert_sorted("dims".into(), Vec::from_iter(model.dims.keys().map(with_size)).join(" ").into());
    }
    if !model.defaulted.is_empty() {
        let sizes = Vec::from_iter(model.defaulted.iter().map(with_size)).join(" ");
        report.notes.push(format!("symbolic dimensions got their defaults, {sizes}; set them with --dim"));
    }
}

/// Makes the warm-up, the runs of each pass, and those with the hooks off.
fn drive(model: &onnx::Model, profiled: &Profiled) -> Result<()> {
    let (profiler, mut state) = (profiled.profiler(), model.plan.spawn()?);
    profiler.drive();
    // The bar is drawn between runs, by this thread, so that it is in no figure.
    let (began, all, mut bar) = (Instant::now(), profiler.runs_left(), None);
    let style = ProgressStyle::with_template("run {pos}/{len} {wide_bar} {eta} left")?;
    while profiler.runs_left() > 0 {
        profiled.run_state(&mut state, model.inputs.clone()).context("the model failed")?;
        if began.elapsed() > Duration::from_millis(500) {
            let bar = bar.get_or_insert_with(|| ProgressBar::new(all).with_style(style.clone()));
            bar.set_position(all.saturating_sub(profiler.runs_left()));
        }
    }
    if let Some(bar) = bar {
        bar.finish_and_clear();
    }
    Ok(())
}

fn isolate(model: &onnx::Model, mut config: Config, flags: &Isolation) -> Result<Report> {
    let settings = config.settings();
    let (warmup, repeat) = if opmeter_sim::is_simulated() { (1, 1) } else { (10, 5) };
    let options = FunctionOptions::new()
        .warmup(settings.warmup.unwrap_or(warmup))
        .repeat(flags.repeat.or(settings.runs).unwrap_or(repeat))
        .number(flags.number)
        .min_repeat_ms(flags.min_repeat_ms)
        .cooldown_ms(flags.cooldown_ms)
        .repeats_to_cooldown(flags.repeats_to_cooldown)
        .flush_cache(flags.flush_cache);
    Ok(opmeter_tract::isolate(&model.plan, &model.inputs, config, &options)?.1)
}
