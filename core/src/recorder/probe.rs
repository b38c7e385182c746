//! Windows that are read at once and reach no statistics: calibration, and the repeats of a function.

use super::calls::own_site;
use super::log::{Log, Named, Readings};
use super::state::{Recorder, id_of, record_of};
use crate::executor::Naming;
use crate::lock::lock;
use crate::note::Note;
use crate::plan::Column;
use crate::quantiles::median;
use crate::quiet::Window;
use crate::session::Overhead;
use crate::site::{SiteData, SiteId};
use opmeter_sdk::abi::{OPMETER_COST_HEAVY, OpmeterSite, OpmeterSlot};
use opmeter_sdk::host::{Gap, Reading};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Calibration takes at least the first number of samples, and up to the second while it has time.
const CALIBRATION_SAMPLES: std::ops::Range<usize> = 3..63;
const CALIBRATION_TIME: Duration = Duration::from_millis(5);

fn wants_another_sample(taken: usize, began: Instant) -> bool {
    taken < CALIBRATION_SAMPLES.start || taken < CALIBRATION_SAMPLES.end && began.elapsed() < CALIBRATION_TIME
}

/// Cancels the open call if it is dropped while it still holds the log, as when the measured function panics.
struct CancelOnUnwind<'a>(Option<&'a mut Log>);

impl Drop for CancelOnUnwind<'_> {
    fn drop(&mut self) {
        if let Some(log) = &mut self.0 {
            log.cancel(1, std::ptr::null());
            log.drain(|_| ());
        }
    }
}

impl Recorder {
    /// Measures `work` in one pass, and gives a reading for each of that pass's columns.
    pub fn probe(
        &mut self,
        pass: usize,
        site: &SiteData,
        readings: Readings,
        work: &mut dyn FnMut(),
    ) -> Vec<Option<Reading>> {
        let site = record_of(own_site(&self.session, site));
        let _window = Window::open();
        self.log.select(pass, readings);
        self.log.start(1, site);
        let mut guard = CancelOnUnwind(Some(&mut self.log));
        work();
        guard.0 = None;
        drop(guard);
        if self.session.is_forked() {
            // The work has forked, and this is the child. The readers are its parent's.
            return Vec::new();
        }
        self.log.stop(1, site, id_of(site));
        let (session, plan) = (&self.session, &self.session.plan);
        self.log.drain(|events| {
            let (start, stop) = events.split_at(plan.width);
            let mut values = Vec::new();
            for column in &plan.passes[pass].columns {
                let reading = column.decoder.read(start, stop);
                // A collector may leave a slot unwritten on purpose.
                if let (Err(gap), Readings::Reported) = (reading, readings)
                    && gap != Gap::Unwritten
                {
                    session.note_about_runs(Note::ValuesMissing { metric: plan.name_of(column), gap });
                }
                values.push(reading.ok());
            }
            values
        })
    }

    /// Takes the median cost of an empty call inside another. The pass's readers must be ready.
    pub fn calibrate(&mut self, pass: usize) {
        let session = &*self.session;
        let site = record_of(Arc::as_ptr(&lock(&session.sites).get(SiteId::RUN)));
        let stop = |log: &mut Log, depth: usize| match session.executor.naming {
            Naming::AtStart => log.stop(depth, site, SiteId::RUN),
            Naming::AtStop => log.stop_then_name(depth, || Named { site, id: SiteId::RUN, node: std::ptr::null() }),
        };
        let (began, mut samples) = (Instant::now(), 0);
        self.log.set_readings(Readings::NotReported);
        while wants_another_sample(samples, began) {
            samples += 1;
            self.log.start(1, site);
            self.log.start(2, site);
            stop(&mut self.log, 2);
            stop(&mut self.log, 1);
        }
        self.log.drain(|events| {
            for column in session.plan.passes[pass].columns.iter().filter(|column| column.is_nested) {
                if let Some(overhead) = overhead_in(events, session.plan.width, column) {
                    lock(&session.overhead)[column.index] = Some(overhead);
                }
            }
        });
        // What a collector of tensors costs depends on the tensors, and a simulator's clock means nothing.
        if !self.log.wants_tensors() && !session.plan.is_simulated {
            self.time_dear_collectors(site);
        }
    }

    fn time_dear_collectors(&mut self, site: *const OpmeterSite) {
        for (place, member) in self.log.members().into_iter().enumerate() {
            if self.session.plan.members[member].instance.plugin.cost != OPMETER_COST_HEAVY {
                continue;
            }
            let (began, mut times) = (Instant::now(), Vec::new());
            while wants_another_sample(times.len(), began) {
                let before = Instant::now();
                self.log.empty_call_for(place, site);
                times.push(before.elapsed().as_nanos() as f64);
            }
            self.log.drain(|_| ());
            if !self.session.plan.members[member].is_retired.load(Relaxed) {
                lock(&self.session.collector_costs)[member] = median(times);
            }
        }
    }
}

/// From samples of four events each: the outer call's start, the inner call's start and stop, and the outer call's stop.
fn overhead_in(log: &[OpmeterSlot], width: usize, column: &Column) -> Option<Overhead> {
    let median_between = |start: usize, stop: usize| {
        let readings = log
            .chunks_exact(4 * width)
            .filter_map(|sample| column.decoder.read(&sample[start * width..], &sample[stop * width..]).ok());
        median(readings.map(|reading| reading.value.max(0) as f64))
    };
    let (inner, outer) = (median_between(1, 2)?, median_between(0, 3)?);
    // The outer window holds its own cost, the inner window, and the rest of the inner hooks.
    Some(Overhead { inside: inner, outside: (outer - 2.0 * inner).max(0.0) })
}
