//! Telling the host about events: their metrics, and what a reader of them must know.

use crate::event::{Event, LaneId};
use crate::machine::Machine;
use crate::plan::{Coverage, Layout, PassPlan};
use opmeter_sdk::{Metric, Scope, Setup};

pub struct Declarer<'a> {
    pub setup: &'a mut Setup,
    pub machine: &'a Machine,
    pub scope: Scope,
    /// The events that are measured unasked.
    pub defaults: &'a [&'a str],
}

impl Declarer<'_> {
    /// Declares events that are counted together.
    pub fn pass(&mut self, pass: u32, events: &[Event]) -> PassPlan {
        let mut coverages = Vec::<Coverage>::new();
        for lanes in events.iter().filter(|event| event.uses_pmu()).map(Event::lanes) {
            if coverages.iter().all(|known| known.lanes != lanes) {
                let (enabled_slot, running_slot) =
                    (self.setup.declare(Metric::helper()), self.setup.declare(Metric::helper()));
                coverages.push(Coverage { lanes, enabled_slot, running_slot });
            }
        }
        let mut slots = Vec::new();
        for event in events {
            // A software event in a hardware group stops with it, so it has that group's coverage.
            let coverage = coverages.iter().find(|coverage| coverage.lanes == event.lanes() && !event.names_core_type);
            slots.push(self.event(event, pass, coverage));
        }
        PassPlan { layout: Layout::of(events), slots, coverages }
    }

    /// Declares one event, and returns its slot.
    pub fn event(&mut self, event: &Event, pass: u32, coverage: Option<&Coverage>) -> usize {
        let description = match self.only_core_types(event) {
            Some(types) => format!("{}; only on {types}", event.description),
            None => event.description.clone(),
        };
        let mut metric = if event.parts.iter().any(|part| part.weight < 0) {
            // A difference of counters that are read one after another can fall a little in a short call.
            Metric::gauge(&event.name, &event.unit, &description).signed()
        } else {
            Metric::counter(&event.name, &event.unit, &description)
        };
        metric = metric.scale(event.scale).scope(self.scope).pass(pass);
        if let Some(coverage) = coverage {
            metric = metric.coverage(coverage.enabled_slot, coverage.running_slot);
        }
        if let Some(why) = &event.unavailable {
            metric = metric.unavailable(why);
        }
        if event.uses_pmu() {
            metric = metric.resource("pmu");
        }
        if !self.defaults.contains(&&*event.name) {
            metric = metric.on_request();
        }
        self.setup.declare(metric)
    }

    /// The core types that count an event, if it is meant for all and some do not.
    fn only_core_types(&self, event: &Event) -> Option<String> {
        let lanes = event.lanes();
        if event.names_core_type || lanes.contains(&LaneId::ANY_CORE) || lanes.len() == self.machine.cores.len() {
            return None;
        }
        let cores = lanes.iter().filter_map(|&lane| self.machine.core_of(lane));
        let names = Vec::from_iter(cores.map(|core| format!("{} (CPUs {})", core.name, core.cpu_list())));
        (!names.is_empty()).then(|| names.join(" and "))
    }

    /// Adds the notes about events that are counted.
    pub fn notes(&self, events: &[Event]) {
        let notes = self.setup.notes();
        let user_only = Vec::from_iter(events.iter().filter(|event| event.lost_kernel_side).map(|event| &*event.name));
        if !user_only.is_empty() {
            let names = user_only.join(", ");
            notes.add(&format!(
                "{names}: only the user side is counted, as perf_event_paranoid forbids the kernel side"
            ));
        }
        for event in events {
            if let Some(caveat) = &event.caveat {
                notes.add(caveat);
            }
            if let Some(types) = self.only_core_types(event) {
                notes.add(&format!(
                    "`{}` is counted only on {types}: a call that ran partly elsewhere is scaled up to an estimate, and \
                     one that ran wholly elsewhere is missing; `taskset` keeps a program on those CPUs",
                    event.name
                ));
            }
        }
    }
}
