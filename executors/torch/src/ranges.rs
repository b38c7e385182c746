//! The ranges that are open in this process. Unlike an operator, a range can be ended by another thread than its own.

use crate::library::Record;
use hashbrown::HashMap;
use opmeter_core::{PerProcess, lock};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

/// Lets the thread that began a range find out that it has ended.
pub struct Watch(Arc<AtomicBool>);

/// By the address of each record.
fn watched() -> &'static Mutex<HashMap<usize, Weak<AtomicBool>>> {
    static WATCHED: PerProcess<Mutex<HashMap<usize, Weak<AtomicBool>>>> = PerProcess::empty();
    WATCHED.get_or_make(|_| Mutex::default())
}

impl Watch {
    pub fn new(range: Record) -> Self {
        let has_ended = Arc::default();
        lock(watched()).insert(range.address(), Arc::downgrade(&has_ended));
        Self(has_ended)
    }

    #[inline(always)]
    pub fn has_ended(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// For every range that ends, on any thread.
pub fn has_ended(range: Record) {
    if let Some(has_ended) = lock(watched()).remove(&range.address()).and_then(|watch| watch.upgrade()) {
        has_ended.store(true, Relaxed);
    }
}
