//! The Linux kernel's event counters, under perf's names and PAPI's.
//!
//! `names` turns a name into an `event` for this `machine`, and `probe` finds what opens and what fits together.
//! A `reader` then takes a `watch` from `sharing`, and sums each thread's `group`. All system calls go through `kernel`,
//! which tests replace.
//!
//! | Term | Meaning |
//! |---|---|
//! | Event | What the user names. It is one metric |
//! | Part | One descriptor that an event needs. Most have one for each core type, and a top-down category has several |
//! | Lane | The parts of a pass that are for one core type, or for any. In each thread, a lane is one of the kernel's groups |
//! | Term | Which descriptor adds to which event, once the parts of a pass have been laid out |
//! | Watch | The open groups of one pass, on the threads that its *reach* covers. Readers *enter* it for a run |
//! | Census | A number that changes with the number of the process's threads |

mod declare;
mod event;
mod generic;
mod group;
mod kernel;
#[cfg(not(test))]
mod linux;
mod machine;
mod meaning;
mod names;
mod options;
mod plan;
mod probe;
mod reader;
mod refusal;
mod registers;
mod sharing;
mod sysfs;
#[cfg(test)]
mod tests;
mod threads;
mod topdown;
mod user;
mod watch;

use declare::Declarer;
use event::Event;
use kernel::Kernel;
use machine::Machine;
use opmeter_sdk::{Collector, Result, Scope, Setting, Setup, bail};
use options::{Counted, Reading};
use probe::Prober;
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
    const OPTIONS: &[Setting] = options::OPTIONS;
    const READS_SITE: bool = false;
    type Reader = PerfReader;

    fn create(setup: &mut Setup) -> Result<Self> {
        let kernel = Kernel::new();
        let machine = kernel.machine();
        let prober = Prober { kernel: &kernel, machine: &machine };
        let mut counted = Counted::chosen_in(setup)?;
        let mut events = wanted(&machine, setup)?;
        for event in &mut events {
            prober.check(event);
            if counted == Counted::Caller(Reading::User) {
                prober.check_user_space(event);
            }
        }
        let defaults = keep_working_defaults(&mut events, setup);
        let (events, unavailable): (Vec<_>, Vec<_>) = events.into_iter().partition(|event| event.unavailable.is_none());
        if counted == Counted::AllThreads && !events.is_empty() && !prober.can_follow_threads() {
            counted = Counted::PresentThreads;
            setup.notes().add("before Linux 5.13, perf cannot count a thread that starts and ends inside one run");
        }

        let scope = if matches!(counted, Counted::Caller(_)) { Scope::Thread } else { Scope::Threads };
        let mut declarer = Declarer { setup, machine: &machine, scope, defaults };
        declarer.notes(&events);
        let is_listing = declarer.setup.is_listing();
        let split = if is_listing { vec![events] } else { prober.split(events, |name| declarer.setup.set_of(name)) };
        let mut passes = Vec::new();
        for (pass, events) in (0..).zip(&split) {
            passes.push(declarer.pass(pass, events));
        }
        for event in &unavailable {
            declarer.event(event, 0, None);
        }
        Ok(Self(Arc::new(Shared { kernel, passes, counted, notes: setup.notes() })))
    }

    fn reader(&self) -> Result<PerfReader> {
        Ok(PerfReader::new(Arc::clone(&self.0)))
    }
}

/// The events to try. A name that is none of ours is left for other collectors.
fn wanted(machine: &Machine, setup: &Setup) -> Result<Vec<Event>> {
    let mut wanted = setup.names();
    if setup.wants_defaults() {
        wanted.extend(DEFAULTS.concat().into_iter().map(String::from));
    }
    if setup.is_listing() {
        wanted.extend(names::all(machine));
    }
    let mut events = Vec::<Event>::new();
    for name in wanted {
        match names::parse(&name, machine) {
            Ok(Some(event)) if !events.iter().any(|known| known.name.eq_ignore_ascii_case(&event.name)) => {
                events.push(event)
            }
            Err(why) if !setup.is_listing() => bail!("bad event `{name}`: {why}"),
            _ => (),
        }
    }
    Ok(events)
}

/// Drops the events that were tried only as defaults, except those of the first set that works, which it returns.
fn keep_working_defaults(events: &mut Vec<Event>, setup: &Setup) -> &'static [&'static str] {
    if !setup.wants_defaults() {
        return &[];
    }
    let works = |name: &&str| events.iter().any(|event| event.name == *name && event.unavailable.is_none());
    let defaults = DEFAULTS.into_iter().find(|names| names.iter().any(works)).unwrap_or_default();
    events.retain(|event| defaults.contains(&&*event.name) || setup.is_named(&event.name));
    defaults
}
