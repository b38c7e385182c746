//! The Linux kernel's event counters, under perf's names and PAPI's.
//!
//! `names` and `sysfs` turn a name into attributes, `probe` finds what opens and what fits together, and
//! `reader` sums each thread's `group`. All system calls go through `kernel`, which tests replace.

mod event;
mod group;
mod kernel;
#[cfg(not(test))]
mod linux;
mod names;
mod probe;
mod reader;
mod sysfs;
#[cfg(test)]
mod tests;
mod user;

use event::Event;
use group::PassPlan;
use kernel::Kernel;
use opmeter_sdk::{Collector, Metric, Result, Scope, Setting, Setup, bail};
use reader::{PerfReader, Shared};
use std::sync::Arc;

/// The first that opens is a default: with no PMU, the kernel's own events are the most useful.
const DEFAULTS: [&[&str]; 2] = [&["cycles", "instructions", "cache-misses"], &["task-clock", "page-faults"]];

/// The `perf` collector.
pub struct Perf(Arc<Shared>);

impl Collector for Perf {
    const NAME: &str = "perf";
    const DESCRIPTION: &str =
        "The kernel's counters. Also NAME:u, NAME:k, r01c2, PMU/event=0x3c,umask=0/ and mem:ADDRESS/LENGTH:rwx";
    const OPTIONS: &[Setting] = &[
        Setting::new("threads", "all", "`all` counts every thread of the process; `caller` counts the calling thread"),
        Setting::new(
            "read",
            "auto",
            "With `caller`: `auto` reads from user space where that is cheaper; `syscall` never does",
        ),
    ];
    const READS_SITE: bool = false;
    type Reader = PerfReader;

    fn create(setup: &mut Setup) -> Result<Self> {
        let kernel = Arc::new(Kernel::new());
        let all_threads = choice(setup, "threads", ["caller", "all"])?;
        let from_user_space = choice(setup, "read", ["syscall", "auto"])? && !all_threads;
        let mut events = wanted(&kernel, setup)?;
        events.iter_mut().for_each(|event| probe::check(&kernel, event));
        let mut defaults = &[][..];
        if setup.wants_defaults() {
            let works = |name: &&str| events.iter().any(|event| event.name == *name && event.unavailable.is_none());
            defaults = DEFAULTS.into_iter().find(|names| names.iter().any(works)).unwrap_or_default();
            events.retain(|event| defaults.contains(&&*event.name) || setup.is_named(&event.name));
        }
        let (events, unavailable): (Vec<_>, Vec<_>) = events.into_iter().partition(|event| event.unavailable.is_none());
        let user_only: Vec<_> =
            events.iter().filter(|event| event.lost_kernel_side).map(|event| &*event.name).collect();
        if !user_only.is_empty() {
            setup.notes().add(&format!(
                "{}: only the user side is counted, as perf_event_paranoid forbids the kernel side",
                user_only.join(", ")
            ));
        }

        let scope = if all_threads { Scope::Threads } else { Scope::Thread };
        let declare = |setup: &mut Setup, event: &Event, pass: usize, coverage: Option<(usize, usize)>| {
            let mut metric = Metric::counter(&event.name, &event.unit, &event.description)
                .scale(event.scale)
                .scope(scope)
                .pass(pass as u32);
            metric = coverage.map_or(metric, |(enabled, running)| metric.coverage(enabled, running));
            metric = event.unavailable.as_ref().map_or(metric, |why| metric.unavailable(why));
            metric = if event.uses_pmu { metric.resource("pmu") } else { metric };
            setup.declare(if defaults.contains(&&*event.name) { metric } else { metric.on_request() })
        };
        let split =
            if setup.is_listing() { vec![events] } else { probe::split(&kernel, events, |name| setup.set_of(name)) };
        let mut passes = Vec::new();
        for (pass, events) in split.into_iter().enumerate() {
            let coverage = events
                .iter()
                .any(|event| event.uses_pmu)
                .then(|| (setup.declare(Metric::helper()), setup.declare(Metric::helper())));
            let slots: Vec<_> =
                events.iter().map(|event| declare(setup, event, pass, coverage.filter(|_| event.is_scaled))).collect();
            passes.push(PassPlan { lanes: group::lanes(&events), slots, coverage });
        }
        for event in &unavailable {
            declare(setup, event, 0, None);
        }
        Ok(Self(Arc::new(Shared::new(kernel, passes, all_threads, from_user_space, setup.notes()))))
    }

    fn reader(&self) -> Result<PerfReader> {
        Ok(PerfReader::new(Arc::clone(&self.0)))
    }
}

fn choice(setup: &Setup, name: &str, [no, yes]: [&str; 2]) -> Result<bool> {
    match setup.option::<String>(name)?.to_lowercase() {
        value if value == no || value == yes => Ok(value == yes),
        value => bail!("option `{name}` must be `{no}` or `{yes}`, not `{value}`"),
    }
}

/// The events to try. A name that is none of ours is left for other collectors.
fn wanted(kernel: &Kernel, setup: &Setup) -> Result<Vec<Event>> {
    let pmus = sysfs::Pmus::read(&kernel.sysfs());
    let mut wanted = setup.names();
    if setup.wants_defaults() {
        wanted.extend(DEFAULTS.concat().into_iter().map(String::from));
    }
    if setup.is_listing() {
        wanted.extend(names::all().into_iter().chain(pmus.events()));
    }
    let mut events = Vec::<Event>::new();
    for name in wanted {
        match names::parse(&name, &pmus) {
            Ok(Some(event)) if !events.iter().any(|known| known.name.eq_ignore_ascii_case(&event.name)) => {
                events.push(event)
            }
            Err(why) if !setup.is_listing() => bail!("bad event `{name}`: {why}"),
            _ => (),
        }
    }
    Ok(events)
}
