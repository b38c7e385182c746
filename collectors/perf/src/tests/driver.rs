//! Drives the collector through its C table, in runs of one call.

use crate::Perf;
use opmeter_sdk::abi::{OPMETER_CALL_RUN, OpmeterError, OpmeterSlot};
use opmeter_sdk::host::{Declared, Gap, Instance, OpenReader, Plugin, Reading, blank_call};
use std::sync::Arc;

pub struct Driver {
    instance: Arc<Instance>,
    reader: OpenReader,
}

/// The slots at the start of a run, at the start and stop of its call, and at its stop.
pub struct Measured<'a> {
    driver: &'a Driver,
    rows: [Vec<OpmeterSlot>; 4],
}

impl Driver {
    /// The names are separated by spaces, and are one set.
    pub fn new(names: &str) -> Self {
        Self::with(&Vec::from_iter(names.split(' ').map(|name| (name, 1))), &[])
    }

    pub fn with(names: &[(&str, u32)], options: &[(&str, &str)]) -> Self {
        let names = Vec::from_iter(names.iter().map(|&(name, set)| (name.to_string(), set)));
        let options = Vec::from_iter(options.iter().map(|&(key, value)| (key.to_string(), value.to_string())));
        let instance =
            Arc::new(Plugin::linked(opmeter_sdk::entry!(Perf)).unwrap().create(&names, &options, 0).unwrap());
        Self { reader: instance.open().unwrap(), instance }
    }

    pub fn metric(&self, name: &str) -> &Declared {
        self.instance.metrics.iter().find(|metric| metric.name == name).unwrap()
    }

    pub fn cause(&self, name: &str) -> &str {
        self.metric(name).unavailable.as_deref().unwrap()
    }

    pub fn passes(&self) -> u32 {
        self.instance.metrics.iter().map(|metric| metric.pass + 1).max().unwrap()
    }

    pub fn has_note(&self, part: &str) -> bool {
        self.instance.notes().iter().any(|note| note.contains(part))
    }

    pub fn run(&self, work: impl FnOnce()) -> Measured<'_> {
        self.run_pass(0, work)
    }

    pub fn run_pass(&self, pass: u32, work: impl FnOnce()) -> Measured<'_> {
        let [start, stop] = self.reader.hooks();
        let hook = |hook: opmeter_sdk::host::BoundHook, depth: u32| {
            let (mut error, mut row) =
                (OpmeterError::default(), vec![OpmeterSlot::default(); self.instance.metrics.len()]);
            let mut call = blank_call(&mut error);
            (call.base.depth, call.base.flags) = (depth, if depth == 0 { OPMETER_CALL_RUN } else { 0 });
            // SAFETY: the reader is open, and the row has a slot for each metric.
            assert!(unsafe { hook.call(&call, row.as_mut_ptr()) }, "{}", error.take());
            row
        };
        self.reader.prepare(pass).unwrap();
        let (run_start, call_start) = (hook(start, 0), hook(start, 1));
        work();
        Measured { driver: self, rows: [run_start, call_start, hook(stop, 1), hook(stop, 0)] }
    }
}

impl Measured<'_> {
    pub fn call(&self, name: &str) -> Result<Reading, Gap> {
        let metric = self.driver.metric(name);
        assert_eq!(metric.unavailable, None);
        metric.decoder.read(&self.rows[1], &self.rows[2])
    }

    /// The call's value, which must be no estimate.
    pub fn exact(&self, name: &str) -> i64 {
        let reading = self.call(name).unwrap();
        assert_eq!(reading.marks, 0, "{name}: {reading:?}");
        reading.value
    }

    pub fn whole_run(&self, name: &str) -> Reading {
        self.driver.metric(name).decoder.read(&self.rows[0], &self.rows[3]).unwrap()
    }
}
