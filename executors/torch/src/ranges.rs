//! The ranges that are open in this process. Unlike an operator, a range can be ended by another thread than its own.

use crate::library::Record;
use hashbrown::HashMap;
use opmeter_core::{PerProcess, lock};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

/// Those that one thread has begun, each with whether it has ended.
#[derive(Default)]
pub struct OpenRanges(Vec<(Record, Arc<AtomicBool>)>);

/// By the address of each record.
fn watched() -> &'static Mutex<HashMap<usize, Weak<AtomicBool>>> {
    static WATCHED: PerProcess<Mutex<HashMap<usize, Weak<AtomicBool>>>> = PerProcess::empty();
    WATCHED.get_or_make(|_| Mutex::default())
}

impl OpenRanges {
    pub fn add(&mut self, range: Record) {
        let has_ended = Arc::default();
        lock(watched()).insert(range.address(), Arc::downgrade(&has_ended));
        self.0.push((range, has_ended));
    }

    pub fn remove(&mut self, range: Record) {
        if let Some(place) = self.0.iter().rposition(|(open, _)| *open == range) {
            self.0.remove(place);
        }
    }

    /// The latest that another thread has ended.
    #[inline(always)]
    pub fn ended_elsewhere(&self) -> Option<Record> {
        self.0.iter().rfind(|(_, has_ended)| has_ended.load(Relaxed)).map(|&(range, _)| range)
    }
}

/// For every range that ends, on any thread.
pub fn has_ended(range: Record) {
    if let Some(has_ended) = lock(watched()).remove(&range.address()).and_then(|watch| watch.upgrade()) {
        has_ended.store(true, Relaxed);
    }
}
