//! Holds a machine's counters against small kernels with known answers. Not a public interface.
//!
//! The kernels run as calls under an ordinary profiler, so the whole path from the counter to the report is checked.

mod expect;
mod kernels;
mod loops;

use expect::{Expectation, HARDWARE, Quantity, SIMULATED};
use kernels::{Kernel, Ready};
use opmeter_core::report::{Metric, WALL_CLOCK};
use opmeter_core::{Config, Error, ErrorKind, Profiler, Report, Result};
use std::ops::RangeInclusive;

/// What counts: the machine, or Valgrind's model of one.
#[derive(Clone, Copy, PartialEq)]
pub enum Counters {
    /// The PMU, and the kernel.
    Real,
    /// The process runs under `--simulate`.
    Simulated,
}

/// One event in one kernel.
#[derive(Debug)]
pub struct Check {
    /// As a user would ask for it.
    pub event: String,
    /// What was run.
    pub kernel: String,
    /// `None` where CPUs differ too much for one number.
    pub expected: Option<f64>,
    /// What a true counter may show.
    pub allowed: RangeInclusive<f64>,
    /// The median call, less what an empty call reads. `None` if it gave no value.
    pub counted: Option<f64>,
    /// The unit of these figures.
    pub unit: String,
}

impl Check {
    /// Whether the counter showed what it should.
    pub fn holds(&self) -> bool {
        self.counted.is_some_and(|counted| self.allowed.contains(&counted))
    }
}

/// An event that could not be checked.
#[derive(Debug)]
pub struct Unchecked {
    /// As a user would ask for it.
    pub event: String,
    /// Why not.
    pub cause: String,
}

/// All that was found.
#[derive(Debug, Default)]
pub struct Validation {
    /// Those of one event are side by side.
    pub checks: Vec<Check>,
    /// The events that this machine does not count.
    pub unchecked: Vec<Unchecked>,
    /// Those of the profilers.
    pub notes: Vec<String>,
}

impl Validation {
    /// No value is not a wrong value. An event that only other core types have gives none.
    fn set_aside_events_without_values(&mut self) {
        while let Some(check) = self.checks.iter().find(|check| check.counted.is_none()) {
            let event = check.event.clone();
            self.checks.retain(|check| check.event != event);
            self.unchecked.push(Unchecked { event, cause: "it gave no value on this CPU".into() });
        }
    }
}

/// An event that can be counted here, with what it should count.
struct Subject {
    name: &'static str,
    expectations: Vec<Expectation>,
}

/// `config` gives the plugins and the collectors' options. `caches` has the bytes of each level, nearest first.
pub fn validate(config: Config, counters: Counters, caches: &[u64]) -> Result<Validation> {
    let mut config = config.resolve()?;
    let settings = config.settings();
    (settings.strict, settings.sample, settings.keep_calls) = (None, None, None);
    settings.derived_on_request.extend(settings.derived.drain(..));
    let config = config.warmup(1).runs(if counters == Counters::Real { 5 } else { 1 });
    // A mistake in the config shows here, and is not taken for events that nobody knows.
    Profiler::new(measuring(&config, &[]))?;

    let mut validation = Validation::default();
    let mut subjects = Vec::new();
    for &(name, quantity) in if counters == Counters::Real { &HARDWARE[..] } else { &SIMULATED } {
        let Some(metric) = look_up(&config, name) else { continue };
        match expectations_of(&metric, quantity, caches) {
            Ok(expectations) => subjects.push(Subject { name, expectations }),
            Err(cause) => validation.unchecked.push(Unchecked { event: name.into(), cause }),
        }
    }
    let report = measure(&config, &subjects)?;
    for subject in &subjects {
        validation
            .checks
            .extend(subject.expectations.iter().map(|expectation| check(&report, subject.name, expectation)));
    }
    validation.set_aside_events_without_values();
    validation.notes = report.notes;
    // No check needs the time.
    validation.notes.retain(|note| !note.starts_with(WALL_CLOCK));
    if counters == Counters::Real {
        compare_read_paths(&config, caches, &mut validation)?;
    }
    Ok(validation)
}

fn measuring(config: &Config, names: &[&str]) -> Config {
    let mut config = config.clone();
    config.settings().metrics = None;
    config.metrics(names)
}

fn metric_in<'a>(report: &'a Report, name: &str) -> Option<&'a Metric> {
    report.metric(name).or_else(|| report.metric(name.split('@').next()?))
}

/// `None` if no collector knows the name.
fn look_up(config: &Config, name: &str) -> Option<Metric> {
    let report = Profiler::new(measuring(config, &[name])).ok()?.report();
    let mut metric = metric_in(&report, name)?.clone();
    if metric.reason.is_some() {
        // A formula says only that it lacks an input. The input comes before it, and says why.
        metric.reason = report.metrics.iter().find_map(|metric| metric.reason.clone());
    }
    Some(metric)
}

/// The error says why the metric cannot be checked.
fn expectations_of(metric: &Metric, quantity: Quantity, caches: &[u64]) -> Result<Vec<Expectation>, String> {
    if let Some(reason) = &metric.reason {
        return Err(reason.clone());
    }
    Ok(quantity.expectations(metric.description.as_deref().unwrap_or_default(), caches)?)
}

/// Runs each kernel that the subjects need, as a call of that name.
fn measure(config: &Config, subjects: &[Subject]) -> Result<Report> {
    let no_memory = |why| Error::new(ErrorKind::Config, format!("cannot get memory for a kernel: {why}"));
    let profiler = Profiler::new(measuring(config, &Vec::from_iter(subjects.iter().map(|subject| subject.name))))?;
    let mut kernels = Vec::<Kernel>::new();
    let mut calls = Vec::new();
    for Expectation { kernel, .. } in subjects.iter().flat_map(|subject| &subject.expectations) {
        if !kernels.contains(kernel) {
            kernels.push(*kernel);
            calls.push((profiler.site(&kernel.title(), "kernel", "cpu0"), Ready::new(*kernel).map_err(no_memory)?));
        }
    }
    profiler.measure(|| {
        for (site, kernel) in &mut calls {
            kernel.warm_up();
            profiler.start(site);
            let outcome = kernel.run();
            profiler.stop()?;
            outcome.map_err(no_memory)?;
        }
        Ok::<(), Error>(())
    })?;
    Ok(profiler.report())
}

fn check(report: &Report, name: &str, expectation: &Expectation) -> Check {
    let (kernel, metric) = (expectation.kernel.title(), metric_in(report, name));
    let counted = metric.and_then(|metric| {
        let value = report.rows.iter().find(|row| row.name == kernel)?.values.get(&metric.name)?;
        let median =
            value.median.map(|median| (median.to_f64() - metric.overhead.unwrap_or(0.0)).max(0.0) * metric.step());
        median.or_else(|| value.figure(metric))
    });
    let unit = metric.map(|metric| metric.unit.clone()).unwrap_or_default();
    Check {
        event: name.into(),
        kernel,
        expected: expectation.ideal,
        allowed: expectation.allowed.clone(),
        counted,
        unit,
    }
}

/// Reading a counter from user space must give what `read()` gives.
fn compare_read_paths(config: &Config, caches: &[u64], validation: &mut Validation) -> Result<()> {
    const NAME: &str = "instructions:u@perf";
    let event = "instructions:u, from user space";
    let reading = |how: &str| config.clone().option("perf", "threads", "caller").option("perf", "read", how);
    let Some(metric) = look_up(&reading("user"), NAME) else { return Ok(()) };
    let expectations = match expectations_of(&metric, Quantity::Instructions, caches) {
        Ok(expectations) => expectations,
        Err(cause) => {
            validation.unchecked.push(Unchecked { event: event.into(), cause });
            return Ok(());
        }
    };
    let subjects = [Subject { name: NAME, expectations }];
    let (by_syscall, from_user_space) =
        (measure(&reading("syscall"), &subjects)?, measure(&reading("user"), &subjects)?);
    for expectation in &subjects[0].expectations {
        let expected = check(&by_syscall, NAME, expectation).counted.or(expectation.ideal);
        let allowed = expected.unwrap_or(0.0) * 0.999..=expected.unwrap_or(0.0) * 1.001;
        let check = check(&from_user_space, NAME, expectation);
        let kernel = format!("{}, against read()", check.kernel);
        validation.checks.push(Check { event: event.into(), kernel, expected, allowed, ..check });
    }
    Ok(())
}
