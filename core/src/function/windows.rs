//! Calling a subject in a loop, with the collectors around each repeat.

use super::options::Repeats;
use crate::lock::lock;
use crate::profiler::Profiler;
use crate::recorder::Readings;
use crate::site::SiteData;
use opmeter_sdk::host::Reading;
use std::hint::black_box;
use std::time::{Duration, Instant};

/// How often `number` may grow to reach `min_repeat_ms`, so that a clock that stands still ends the search.
const MAX_TRIES: usize = 20;
const MAX_NUMBER: u64 = 1 << 30;

/// Something to call in a loop, for front ends whose functions can fail or need inputs made.
pub trait Subject {
    /// Gets ready for `number` calls, outside the measured window.
    fn set_up(&mut self, _number: u64) {}
    /// Makes `number` calls.
    fn call(&mut self, number: u64);
    /// Whether a call or a set-up failed. Nothing more is then called.
    fn has_failed(&self) -> bool {
        false
    }
    /// The most calls that one set-up can serve.
    fn most_calls(&self) -> u64 {
        u64::MAX
    }
}

/// What was read around the repeats of one subject. A window is one repeat in one pass.
pub struct Windows {
    pub calls_in_each: u64,
    pub count: u64,
    /// For each column, the reading of each window in which it was measured.
    pub readings: Vec<Vec<Option<Reading>>>,
}

/// One subject, ready to be measured.
pub struct Repeater<'a> {
    pub profiler: &'a Profiler,
    pub site: &'a SiteData,
    pub options: &'a Repeats,
    pub subject: &'a mut dyn Subject,
}

impl Repeater<'_> {
    /// Warms up, finds how many calls a repeat needs, and takes the repeats of each pass.
    pub fn measure(mut self) -> Windows {
        let (session, options) = (&self.profiler.session, self.options);
        self.warm_up();
        let calls_in_each = self.find_number();
        if session.plan.counts_work {
            session.waiting.begin();
        }
        let mut windows = Windows { calls_in_each, count: 0, readings: vec![Vec::new(); session.plan.columns.len()] };
        for _ in 0..options.repeat {
            for (index, pass) in session.plan.passes.iter().enumerate() {
                if self.subject.has_failed() {
                    return windows;
                }
                if options.cooldown_ms > 0.0
                    && windows.count > 0
                    && windows.count.is_multiple_of(options.repeats_to_cooldown)
                {
                    std::thread::sleep(Duration::from_secs_f64(options.cooldown_ms / 1e3));
                }
                for (column, reading) in pass.columns.iter().zip(self.window(index, calls_in_each, Readings::Reported))
                {
                    windows.readings[column.index].push(reading);
                }
                windows.count += 1;
                if pass.columns.iter().any(|column| column.is_nested && lock(&session.overhead)[column.index].is_none())
                {
                    self.profiler.with_recorder(|recorder| recorder.calibrate(index));
                }
            }
        }
        windows
    }

    fn warm_up(&mut self) {
        let mut calls_left = self.options.warmup;
        while calls_left > 0 && !self.subject.has_failed() {
            let calls = calls_left.min(self.subject.most_calls().max(1));
            self.subject.set_up(calls);
            self.subject.call(calls);
            calls_left -= calls;
        }
    }

    /// The calls that a repeat needs to last `min_repeat_ms` on the wall clock.
    fn find_number(&mut self) -> u64 {
        let plan = &self.profiler.session.plan;
        let clock_place =
            plan.clock.and_then(|clock| plan.passes[0].columns.iter().position(|column| column.index == clock.index));
        let wanted = self.options.min_repeat_ms * 1e6;
        let most_calls = self.subject.most_calls().max(1);
        let mut number = self.options.number.min(most_calls);
        for _ in 0..MAX_TRIES {
            if wanted == 0.0 || number >= most_calls.min(MAX_NUMBER) || self.subject.has_failed() {
                break;
            }
            let began = Instant::now();
            let readings = self.window(0, number, Readings::NotReported);
            // The clock's own reading leaves out the set-up, so it is the better one where there is one.
            let took = match clock_place.and_then(|place| *readings.get(place)?) {
                Some(reading) => reading.value as f64,
                None => began.elapsed().as_nanos() as f64,
            };
            if took >= wanted {
                break;
            }
            let factor = if took > 0.0 { (1.1 * wanted / took).min(100.0) } else { 2.0 };
            number = ((number as f64 * factor).ceil() as u64).min(most_calls.min(MAX_NUMBER));
        }
        number
    }

    /// Makes `number` calls, and gives a reading for each column of the pass.
    fn window(&mut self, pass: usize, number: u64, readings: Readings) -> Vec<Option<Reading>> {
        self.subject.set_up(number);
        if self.options.flush_cache {
            flush_cache();
        }
        let mut calls = || self.subject.call(number);
        self.profiler
            .with_recorder(|recorder| recorder.probe(pass, self.site, readings, &mut calls))
            .unwrap_or_default()
    }
}

/// Reads through twice as much memory as the largest cache holds.
fn flush_cache() {
    static BALLAST: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
        let size =
            |index| std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/size")).ok();
        let kib = (0..8).filter_map(|index| size(index)?.trim().strip_suffix('K')?.parse::<usize>().ok()).max();
        vec![1; (2 * 1024 * kib.unwrap_or(0)).clamp(64 << 20, 1 << 30)]
    });
    black_box(black_box(&BALLAST[..]).iter().step_by(64).fold(0u8, |sum, &byte| sum.wrapping_add(byte)));
}
