//! PAPI's presets and native events, counted by the real libpapi on the calling thread.

mod library;

use library::{Api, EventSet};
use opmeter_sdk::{Call, Collector, Error, Metric, Reader, Result, Setting, Setup, Slot};
use std::sync::Arc;

/// The events that are counted together, as PAPI names them, and their slots.
#[derive(Default)]
struct Pass {
    events: Vec<String>,
    slots: Vec<usize>,
}

/// The `papi` collector.
pub struct Papi(Option<&'static Api>, Arc<Vec<Pass>>);

/// One thread's event set.
pub struct PapiReader {
    papi: Papi,
    running: Option<(usize, EventSet)>,
}

/// The standard spelling of a name that may be PAPI's, and whether it can be nobody else's.
fn spelling(name: &str) -> Option<(String, bool)> {
    match name.to_ascii_uppercase() {
        upper if upper.starts_with("PAPI_") => Some((upper, true)),
        _ if name.contains("::") => Some((name.into(), true)),
        upper => (upper == name).then_some((upper, false)),
    }
}

/// These happen in the kernel, and PAPI's default of the user side would read zero.
fn with_kernel_side(name: &str) -> String {
    let upper = name.to_ascii_uppercase();
    let needs_it =
        ["CONTEXT-SWITCHES", "CONTEXT_SWITCHES", "MIGRATIONS", "::CS"].iter().any(|end| upper.ends_with(end));
    if needs_it { format!("{name}:u=1:k=1") } else { name.into() }
}

/// A set can start and yet never get its counters, which shows only when it is read.
fn try_together<'a>(api: &'static Api, events: impl IntoIterator<Item = &'a String>) -> Result<(), String> {
    EventSet::start(api, events)?.read().map(drop)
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

fn metric(name: &str) -> Metric<'_> {
    let unit = if name.to_ascii_uppercase().contains("-CLOCK") { "ns" } else { "count" };
    Metric::counter(name, unit, "Counted by libpapi; `papi_avail` describes it").on_request().resource("pmu")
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
        let mut names: Vec<_> = setup.names().iter().filter_map(|name| spelling(name)).collect();
        let nothing = Self(None, Arc::default());
        if names.is_empty() && !setup.is_listing() {
            return Ok(nothing);
        }
        let api = match Api::get(&setup.option::<String>("library")?) {
            Ok(api) => api,
            Err(why) => {
                names.extend(setup.is_listing().then(|| ("PAPI_FP_OPS".into(), true)));
                for (name, _) in names.iter().filter(|(_, is_surely_papis)| *is_surely_papis) {
                    setup.declare(metric(name).unavailable(&why));
                }
                return Ok(nothing);
            }
        };
        let presets = api.presets();
        let mut names: Vec<_> = names.into_iter().map(|(name, _)| name).collect();
        // With no PMU, PAPI does not know the native events of any CPU.
        names.retain(|name| presets.contains(name) || name.contains("::") || api.knows(name));
        names.extend(presets.into_iter().filter(|_| setup.is_listing()));

        let mut countable = Vec::new();
        for name in names {
            match try_together(api, [&with_kernel_side(&name)]) {
                Ok(()) => countable.push(name),
                Err(why) => {
                    let reason = format!("libpapi cannot count it here ({why}); {}", remedy(api));
                    setup.declare(metric(&name).unavailable(&reason));
                }
            }
        }
        countable.sort_by_key(|name| std::cmp::Reverse(setup.set_of(name)));
        let pieces: Vec<_> =
            countable.chunk_by(|a, b| setup.set_of(a).is_some() && setup.set_of(a) == setup.set_of(b)).collect();
        let events = |names: &[String]| names.iter().map(|name| with_kernel_side(name)).collect::<Vec<_>>();
        let mut passes = Vec::<Pass>::new();
        for piece in pieces {
            for piece in piece.chunks(if try_together(api, &events(piece)).is_ok() { piece.len() } else { 1 }) {
                let fits = |pass: &Pass| {
                    setup.is_listing() || try_together(api, pass.events.iter().chain(&events(piece))).is_ok()
                };
                let at = passes.iter().position(fits).unwrap_or(passes.len());
                passes.resize_with(passes.len().max(at + 1), Pass::default);
                passes[at].events.extend(events(piece));
                passes[at].slots.extend(piece.iter().map(|name| setup.declare(metric(name).pass(at as u32))));
            }
        }
        setup.notes().add("libpapi counts the calling thread only, and not an executor's workers");
        Ok(Self(Some(api), Arc::new(passes)))
    }

    fn reader(&self) -> Result<PapiReader> {
        Ok(PapiReader { papi: Self(self.0, Arc::clone(&self.1)), running: None })
    }
}

impl Reader for PapiReader {
    fn prepare(&mut self, pass: u32) -> Result<()> {
        let pass = pass as usize;
        if let (Some(api), false) = (self.papi.0, matches!(self.running, Some((running, _)) if running == pass)) {
            self.rest();
            self.running = Some((pass, EventSet::start(api, &self.papi.1[pass].events).map_err(Error::msg)?));
        }
        Ok(())
    }

    fn rest(&mut self) {
        self.running = None;
    }

    fn start(&mut self, _: &Call, slots: &mut [Slot]) -> Result<()> {
        if let Some((pass, set)) = &mut self.running {
            let values = set.read().map_err(Error::msg)?;
            self.papi.1[*pass].slots.iter().zip(values).for_each(|(&slot, &value)| slots[slot].set(value as u64));
        }
        Ok(())
    }
}

impl Drop for PapiReader {
    fn drop(&mut self) {
        self.rest();
        // A later thread may get this one's id, and must not find its state.
        if let Some(api) = self.papi.0 {
            api.leave_thread();
        }
    }
}
