//! PAPI's presets and native events, counted by the real libpapi from the calling thread.

mod event;
mod library;
mod reader;
mod set;

use event::{Event, unavailable};
use library::Api;
use opmeter_sdk::{Collector, Context, Result, Setting, Setup};
use reader::{PapiReader, Pass, Shared};
use set::EventSet;
use std::sync::Arc;

/// The `papi` collector. It holds nothing when it has no event to count.
pub struct Papi(Option<Arc<Shared>>);

/// A name that may be PAPI's, in its standard spelling.
struct Candidate {
    name: String,
    /// Whether it can be nobody else's.
    is_surely_papis: bool,
}

impl Candidate {
    fn of(name: &str) -> Option<Self> {
        let upper = name.to_ascii_uppercase();
        if upper.starts_with("PAPI_") {
            Some(Self { name: upper, is_surely_papis: true })
        } else if name.contains("::") {
            Some(Self { name: name.into(), is_surely_papis: true })
        } else {
            (upper == name).then_some(Self { name: upper, is_surely_papis: false })
        }
    }
}

impl Collector for Papi {
    const NAME: &str = "papi";
    const DESCRIPTION: &str =
        "PAPI's presets, and the native events that `papi_native_avail` lists; the calling thread only";
    const OPTIONS: &[Setting] =
        &[Setting::new("library", "", "The path of libpapi, where the system's linker does not find it")];
    const READS_SITE: bool = false;
    type Reader = PapiReader;

    fn create(setup: &mut Setup) -> Result<Self> {
        let mut candidates = Vec::from_iter(setup.names().iter().filter_map(|name| Candidate::of(name)));
        if candidates.is_empty() && !setup.is_listing() {
            return Ok(Self(None));
        }
        let api = match Api::get(&setup.option::<String>("library")?) {
            Ok(api) => api,
            Err(why) => {
                if setup.is_listing() {
                    candidates.extend(Candidate::of("PAPI_FP_OPS"));
                }
                for candidate in candidates.iter().filter(|candidate| candidate.is_surely_papis) {
                    setup.declare(unavailable(&candidate.name, &why));
                }
                return Ok(Self(None));
            }
        };
        let presets = api.presets();
        let mut names = Vec::from_iter(candidates.into_iter().map(|candidate| candidate.name));
        // With no PMU, PAPI does not know the native events of any CPU.
        names.retain(|name| presets.contains(name) || name.contains("::") || api.knows(name));
        if setup.is_listing() {
            names.extend(presets);
        }

        let mut events = Vec::new();
        for name in names {
            match countable(api, &name) {
                Ok(event) => events.push(event),
                Err(why) => {
                    _ = setup
                        .declare(unavailable(&name, &format!("libpapi cannot count it here ({why}); {}", remedy(api))))
                }
            }
        }
        let is_hybrid = event::is_hybrid("/sys/bus/event_source/devices".as_ref());
        if events.iter().any(|event| event.is_of_cpu) {
            if is_hybrid {
                setup.notes().add("libpapi counts on only one of this CPU's core types, so its values are estimates; perf's names count on all");
            }
            setup.notes().add("libpapi counts the calling thread only, and not an executor's workers");
        }
        let passes = declare_in_passes(api, events, setup);
        Ok(Self(Some(Arc::new(Shared { api, passes, is_hybrid, notes: setup.notes() }))))
    }

    fn reader(&self) -> Result<PapiReader> {
        Ok(PapiReader::new(self.0.clone().context("it has no event to count")?))
    }
}

fn countable(api: &'static Api, name: &str) -> Result<Event, String> {
    let event = Event::look_up(api, name)?;
    try_together(api, std::slice::from_ref(&event))?;
    Ok(event)
}

/// A set can start and yet never get its counters, which shows only when it is read.
fn try_together(api: &'static Api, events: &[Event]) -> Result<(), String> {
    let mut set = EventSet::new(api, events)?;
    set.start()?;
    set.read().map(drop)
}

/// What to do about an event that cannot be counted. With its CPU events off, libpapi says only that they do not exist.
fn remedy(api: &Api) -> &'static str {
    if api.knows("perf::TASK-CLOCK") {
        "`opmeter doctor` shows what is lacking"
    } else {
        "it has turned all its CPU events off, as it does where perf events are forbidden or the CPU is newer than itself; \
         for a new CPU, set `library` under [collectors.papi] to a newer libpapi"
    }
}

/// Splits events into passes whose sets really run. Those that the host wants in one pass stay together where they can.
fn declare_in_passes(api: &'static Api, mut events: Vec<Event>, setup: &mut Setup) -> Vec<Pass> {
    events.sort_by_key(|event| std::cmp::Reverse(setup.set_of(&event.name)));
    let belong_together =
        |a: &Event, b: &Event| setup.set_of(&a.name).is_some() && setup.set_of(&a.name) == setup.set_of(&b.name);
    let mut pieces = Vec::new();
    for piece in events.chunk_by(belong_together) {
        pieces.extend(piece.chunks(if try_together(api, piece).is_ok() { piece.len() } else { 1 }));
    }
    let mut passes = Vec::<Pass>::new();
    for piece in pieces {
        let fits = |pass: &Pass| setup.is_listing() || try_together(api, &[&pass.events, piece].concat()).is_ok();
        let place = passes.iter().position(fits).unwrap_or(passes.len());
        if place == passes.len() {
            passes.push(Pass::default());
        }
        for event in piece {
            passes[place].slots.push(setup.declare(event.metric().pass(place as u32)));
            passes[place].events.push(event.clone());
        }
    }
    passes
}
