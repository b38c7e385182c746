//! One profiler's collector: a `Hooks` of `_hosting.py`, with its attributes at hand.

use crate::declared::Declared;
use crate::hosting::Hosting;
use crate::object::{Gil, Kept, Object};
use opmeter_sdk::{Notes, Slot};
use serde::Deserialize;
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub struct Hook {
    pub function: Kept,
    pub takes_call: bool,
}

pub struct Hooks {
    pub hosting: &'static Hosting,
    pub object: Kept,
    pub start: Option<Hook>,
    pub stop: Option<Hook>,
    pub cancel: Option<Hook>,
    pub metrics: Vec<Declared>,
    /// The metrics' names, as Python's strings.
    names: Vec<Kept>,
    /// Whether `None` is a mistake, such as a forgotten `return`.
    must_give_reading: bool,
    notes: Notes,
    has_noted_empty_read: AtomicBool,
}

#[derive(Deserialize)]
struct Description {
    metrics: Vec<Declared>,
    start_takes_call: bool,
    stop_takes_call: bool,
    must_give_reading: bool,
}

impl Hooks {
    pub fn new(hosting: &'static Hosting, gil: &Gil, object: Object<'_>, notes: Notes) -> Result<Self, String> {
        let Description { metrics, start_takes_call, stop_takes_call, must_give_reading } =
            hosting.description(gil, &object)?;
        let attribute = |name: &CStr| object.attribute(name).map_err(|exception| hosting.cause(gil, exception));
        let hook = |function: Object<'_>, takes_call: bool| {
            (!function.is_none()).then(|| Hook { function: function.keep(), takes_call })
        };
        let start = hook(attribute(c"start")?, start_takes_call);
        let stop = hook(attribute(c"stop")?, stop_takes_call);
        let cancel = hook(attribute(c"cancel")?, true);
        let names = attribute(c"names")?.items().map(Object::keep).collect();
        Ok(Self {
            hosting,
            object: object.keep(),
            start,
            stop,
            cancel,
            metrics,
            names,
            must_give_reading,
            notes,
            has_noted_empty_read: AtomicBool::new(false),
        })
    }

    /// `read` is not given the call, so it cannot mean to leave one out.
    #[cold]
    pub fn note_empty_read(&self) {
        if !self.must_give_reading && !self.has_noted_empty_read.swap(true, Relaxed) {
            let names = Vec::from_iter(self.metrics.iter().map(|metric| &*metric.name)).join(", ");
            self.notes.add(&format!("some values of {names} are missing: their collector's `read` returned None"));
        }
    }

    /// Writes what a hook returned. The error is the exception that says what is wrong with it.
    pub fn write<'gil>(&self, gil: &'gil Gil, readings: &Object<'gil>, slots: &mut [Slot]) -> Result<(), Object<'gil>> {
        if !self.write_usual(gil, readings, slots) {
            let in_order = self.object.get(gil).attribute(c"in_order")?.call([readings])?;
            for (place, reading) in in_order.items().enumerate() {
                self.set(place, &reading, slots);
            }
        }
        Ok(())
    }

    /// Takes `None`, a number of the only metric's type, or a dict of such numbers. Returns false for anything else.
    fn write_usual(&self, gil: &Gil, readings: &Object<'_>, slots: &mut [Slot]) -> bool {
        if readings.is_none() {
            return !self.must_give_reading;
        }
        let Some(size) = readings.dict_size() else { return self.names.len() == 1 && self.set(0, readings, slots) };
        let mut written = 0;
        for (place, name) in self.names.iter().enumerate() {
            if readings.dict_item(&name.get(gil)).is_some_and(|reading| self.set(place, &reading, slots)) {
                written += 1;
            }
        }
        written == size
    }

    /// Returns false unless the reading is `None` or of its metric's type.
    fn set(&self, place: usize, reading: &Object<'_>, slots: &mut [Slot]) -> bool {
        if reading.is_none() {
            return true;
        }
        match self.metrics[place].resolution {
            Some(_) => reading.float().map(|number| slots[place].set_float(number)).is_some(),
            None => reading.integer().map(|number| slots[place].set_signed(number)).is_some(),
        }
    }
}
