//! `opmeter doctor --validate`.

use crate::args::Doctor;
use crate::invocation::Invocation;
use crate::output::{Stream, print};
use crate::signals::tie_to_this_process;
use crate::simulate::Launch;
use anyhow::Result;
use opmeter_report::{grid, size, wrap};
use opmeter_validate::{Check, Counters, Validation};
use procfs::{CpuInfo, Current};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use std::ffi::OsString;

/// Exits with 1 if a counter is wrong.
pub fn validate(flags: &Doctor, invocation: &Invocation, arguments: &[OsString]) -> Result<u8> {
    let mut config = flags.collectors.config().resolve()?;
    let settings = config.settings();
    if flags.simulate && !opmeter_sim::is_simulated() {
        let mut launch = Launch::new(&[&invocation.itself(), arguments].concat(), Some(settings))?;
        tie_to_this_process(&mut launch.command);
        let status = launch.spawn()?.wait()?;
        launch.check(status)?;
        return Ok(status.code().map_or(1, |code| code as u8));
    }
    let cpu = stay_on_this_cpu();
    let (counters, caches) = if flags.simulate {
        (Counters::Simulated, opmeter_sim::cache_sizes(|key| Some(settings.collectors.get("sim")?.get(key)?)))
    } else {
        (Counters::Real, Vec::from_iter(opmeter_work::caches_of(cpu, 1).iter().map(|cache| cache.bytes)))
    };
    let validation = opmeter_validate::validate(config, counters, &caches)?;
    let parts =
        [machine(counters, cpu, &caches), table(&validation.checks), unchecked(&validation), verdict(&validation)];
    print(&Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n"))?;
    Ok(u8::from(!validation.checks.iter().all(Check::holds)))
}

/// Core types differ in their caches and counters, so one is checked at a time. Returns the CPU's number.
fn stay_on_this_cpu() -> usize {
    let (cpu, mut set) = (sched_getcpu(), CpuSet::new());
    if cpu < CpuSet::MAX_CPU {
        set.set(cpu);
        // Where a sandbox forbids it, the thread may move, which matters only on a hybrid CPU.
        let _ = sched_setaffinity(None, &set);
    }
    cpu
}

/// What a reader of a bug report needs to know.
fn machine(counters: Counters, on_cpu: usize, caches: &[u64]) -> String {
    const FIELDS: [&str; 6] = ["model name", "cpu family", "model", "stepping", "CPU implementer", "CPU part"];
    let mut cpus = Vec::new();
    if counters == Counters::Simulated {
        cpus.push("simulated by Valgrind".into());
    } else if let Ok(info) = CpuInfo::current() {
        for cpu in 0..info.num_cores() {
            let fields = FIELDS.iter().filter_map(|key| Some(format!("{key} {}", info.get_field(cpu, key)?)));
            let described = Vec::from_iter(fields).join(", ").replace("model name ", "");
            if !cpus.contains(&described) {
                cpus.push(described);
            }
        }
    }
    let setting = |name: &str| std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or("unknown".into());
    format!(
        "opmeter {}, Linux {}, perf_event_paranoid {}\nCPU: {}\nChecked on CPU {on_cpu}, with caches of {}\n",
        env!("CARGO_PKG_VERSION"),
        setting("osrelease").trim(),
        setting("perf_event_paranoid").trim(),
        cpus.join("; "),
        Vec::from_iter(caches.iter().map(|&bytes| size(bytes as f64))).join(", "),
    )
}

fn table(checks: &[Check]) -> String {
    if checks.is_empty() {
        return String::new();
    }
    let mut lines = vec![Vec::from(["", "Event", "Kernel", "Expected", "Counted", "Allowed"].map(String::from))];
    for check in checks {
        let figure = |value: f64| if check.unit == "%" { format!("{value:.0}%") } else { format!("{value:.0}") };
        lines.push(vec![
            if check.holds() { "ok" } else { "WRONG" }.into(),
            check.event.clone(),
            check.kernel.clone(),
            check.expected.map(figure).unwrap_or_default(),
            check.counted.map_or("nothing".into(), figure),
            format!("{} to {}", figure(*check.allowed.start()), figure(*check.allowed.end())),
        ]);
    }
    grid(lines, |column| column < 3)
}

/// The events that were not checked, with one line for each cause, and then the notes.
fn unchecked(validation: &Validation) -> String {
    let mut by_cause = Vec::<(&str, Vec<&str>)>::new();
    for unchecked in &validation.unchecked {
        match by_cause.iter_mut().find(|(cause, _)| *cause == unchecked.cause) {
            Some((_, events)) => events.push(&unchecked.event),
            None => by_cause.push((&unchecked.cause, vec![&unchecked.event])),
        }
    }
    let mut text = String::new();
    for (cause, events) in by_cause {
        text += &paragraph(&format!("n/a: {}: {cause}", events.join("; ")));
    }
    for note in &validation.notes {
        text += &paragraph(&format!("note: {note}"));
    }
    text
}

fn paragraph(text: &str) -> String {
    wrap(text, Stream::Stdout.width())
}

fn verdict(validation: &Validation) -> String {
    let (mut right, mut wrong) = (Vec::new(), Vec::new());
    for of_event in validation.checks.chunk_by(|a, b| a.event == b.event) {
        let events = if of_event.iter().all(Check::holds) { &mut right } else { &mut wrong };
        events.push(&*of_event[0].event);
    }
    let mut text = String::new();
    if !right.is_empty() {
        text += &paragraph(&format!("Trust: {}", right.join("; ")));
    }
    if !validation.unchecked.is_empty() {
        text += &format!("Not checked: the {} events that are n/a above\n", validation.unchecked.len());
    } else if validation.checks.is_empty() {
        text += "Nothing was checked: no collector has a metric that there is a kernel for, such as `instructions`\n";
    }
    if !wrong.is_empty() {
        text += &paragraph(&format!("Do not trust: {}", wrong.join("; ")));
        text += "If that stays so on an idle machine, please send all of this with a bug report.\n";
    }
    text
}
