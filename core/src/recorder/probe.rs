//! Windows that are read at once and reach no statistics: calibration, and the repeats of a function.

use super::{Recorder, id_of, record};
use crate::session::{Overhead, lock};
use crate::sites::{RUN, SiteData};
use opmeter_sdk::host::Reading;
use std::sync::Arc;
use std::time::{Duration, Instant};

impl Recorder {
    /// Measures `work` in one pass, and gives a reading for each of that pass's columns.
    pub fn probe(
        &mut self,
        pass: usize,
        site: &SiteData,
        is_measured: bool,
        work: &mut dyn FnMut(),
    ) -> Vec<Option<Reading>> {
        /// Cancels the call if `work` unwinds.
        struct Window<'a>(Option<&'a mut super::Log>);
        impl Drop for Window<'_> {
            fn drop(&mut self) {
                if let Some(log) = &mut self.0 {
                    log.cancel(1, std::ptr::null());
                    log.drain(|_| ());
                }
            }
        }

        let site = self.row(site, &[]);
        self.log.select(pass, is_measured);
        self.log.start(1, site);
        let mut window = Window(Some(&mut self.log));
        work();
        window.0 = None;
        drop(window);
        self.log.stop(1, site, id_of(site));
        let plan = &self.session.plan;
        self.log.drain(|events| {
            let (start, stop) = events.split_at(plan.width);
            plan.passes[pass].columns.iter().map(|column| column.decoder.read(start, stop).ok()).collect()
        })
    }

    /// Takes the median cost of an empty call inside another. The pass's readers must be ready.
    pub fn calibrate(&mut self, pass: usize) {
        let session = Arc::clone(&self.session);
        let site = record(Arc::as_ptr(&lock(&session.sites).all[RUN]));
        let columns: Vec<_> = session.plan.passes[pass].columns.iter().filter(|column| column.is_nested).collect();
        let began = Instant::now();
        let mut samples = 0;
        self.log.set_measured(false);
        while samples < 3 || (samples < 63 && began.elapsed() < Duration::from_millis(5)) {
            self.log.start(1, site);
            self.log.start(2, site);
            self.log.stop(2, site, id_of(site));
            self.log.stop(1, site, id_of(site));
            samples += 1;
        }
        self.log.drain(|events| {
            let events: Vec<_> = events.chunks_exact(session.plan.width).collect();
            for column in columns {
                let median = |start: usize, stop: usize| {
                    let read =
                        events.chunks_exact(4).filter_map(|four| column.decoder.read(four[start], four[stop]).ok());
                    let mut values: Vec<_> = read.map(|reading| reading.value).collect();
                    values.sort_unstable();
                    values.get(values.len() / 2).map(|&value| value.max(0) as f64)
                };
                if let (Some(inner), Some(outer)) = (median(1, 2), median(0, 3)) {
                    // The outer window holds its own cost, the inner window, and the rest of the inner hooks.
                    lock(&session.overhead)[column.index] =
                        Some(Overhead { inside: inner, outside: (outer - 2.0 * inner).max(0.0) });
                }
            }
        });
    }
}
