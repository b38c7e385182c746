//! The hooks. A set runs only during a run, or a call outside one, so that the counters are free in between.

use crate::event::{Event, Kind};
use crate::library::Api;
use crate::set::EventSet;
use opmeter_sdk::{Call, Notes, Reader, Result, Slot};
use std::sync::Arc;

/// The events that are counted together, and their slots.
#[derive(Default)]
pub struct Pass {
    pub events: Vec<Event>,
    pub slots: Vec<usize>,
}

/// What all readers of one collector have in common.
pub struct Shared {
    pub api: &'static Api,
    pub passes: Vec<Pass>,
    pub is_hybrid: bool,
    pub notes: Notes,
}

/// One thread's event sets. If one fails, as when another holds the counters, only that run lacks its values.
pub struct PapiReader {
    shared: Arc<Shared>,
    pass: usize,
    /// For each pass that has had a run. A set that is stopped holds no counter.
    sets: Vec<Option<EventSet>>,
    is_running: bool,
    /// The depth of the outermost open call, which is zero for a run.
    outermost: Option<usize>,
    /// The last reading of each event; for one that gives increments, the bits of their sum.
    totals: Vec<u64>,
}

impl PapiReader {
    pub fn new(shared: Arc<Shared>) -> Self {
        let sets = shared.passes.iter().map(|_| None).collect();
        Self { shared, pass: 0, sets, is_running: false, outermost: None, totals: Vec::new() }
    }

    fn start_set(&mut self) -> Result<(), String> {
        let events = &self.shared.passes[self.pass].events;
        let set = match self.sets[self.pass].take().filter(EventSet::is_alive) {
            Some(set) => set,
            None => EventSet::new(self.shared.api, events)?,
        };
        self.sets[self.pass].insert(set).start()?;
        self.is_running = true;
        self.totals.clear();
        self.totals.resize(events.len(), 0);
        Ok(())
    }

    fn stop_set(&mut self) {
        if std::mem::take(&mut self.is_running)
            && let Some(set) = &mut self.sets[self.pass]
        {
            set.stop();
        }
    }

    #[cold]
    fn give_up_run(&mut self, why: &str) {
        self.stop_set();
        self.shared.notes.add(&format!("some runs lack papi's values: {why}"));
    }

    fn read(&mut self, slots: &mut [Slot]) {
        let Some(set) = self.sets[self.pass].as_mut().filter(|_| self.is_running) else { return };
        let values = match set.read() {
            Ok(values) => values,
            Err(why) => return self.give_up_run(&why),
        };
        let pass = &self.shared.passes[self.pass];
        for (place, event) in pass.events.iter().enumerate() {
            // PAPI puts the bits of a double where an integer would be, as a slot does.
            let (value, total) = (values[place] as u64, &mut self.totals[place]);
            *total = match event.kind {
                Kind::Total | Kind::Instant => value,
                Kind::Increment if event.is_float => (f64::from_bits(*total) + f64::from_bits(value)).to_bits(),
                Kind::Increment => total.wrapping_add(value),
            };
            if event.is_of_cpu && self.shared.is_hybrid {
                slots[pass.slots[place]].set_estimated(*total);
            } else {
                slots[pass.slots[place]].set(*total);
            }
        }
    }
}

impl Reader for PapiReader {
    fn prepare(&mut self, pass: u32) -> Result<()> {
        self.rest();
        self.pass = pass as usize;
        // Here it is outside every collector's window. If it fails, `start` tries again and says why.
        let _ = self.start_set();
        Ok(())
    }

    fn rest(&mut self) {
        self.stop_set();
        self.outermost = None;
    }

    fn start(&mut self, call: &Call, slots: &mut [Slot]) -> Result<()> {
        if self.outermost.is_none() {
            self.outermost = Some(call.depth());
            if !self.is_running
                && let Err(why) = self.start_set()
            {
                self.give_up_run(&why);
            }
        }
        self.read(slots);
        Ok(())
    }

    fn stop(&mut self, call: &Call, slots: &mut [Slot]) -> Result<()> {
        self.read(slots);
        self.cancel(call);
        Ok(())
    }

    fn cancel(&mut self, call: &Call) {
        if self.outermost == Some(call.depth()) {
            self.rest();
        }
    }
}
