//! One event set, which keeps out of the way of the program's own.
//!
//! PAPI lets each thread run one set of a component, and counts a set as that of the thread that created it. So each
//! set is created by a thread of its own, which ends at once. Its events are opened by the thread that adds them, and
//! count that one. No thread is ever unregistered: that frees its state even while one of its sets is running.

use crate::event::Event;
use crate::library::Api;
use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The number of sets that were made.
static SERIAL: AtomicU64 = AtomicU64::new(0);

/// For each handle, the serial of the last set of ours to get it.
fn latest_sets() -> MutexGuard<'static, BTreeMap<c_int, u64>> {
    static LATEST: Mutex<BTreeMap<c_int, u64>> = Mutex::new(BTreeMap::new());
    LATEST.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Events that can count on this thread.
pub struct EventSet {
    api: &'static Api,
    handle: c_int,
    /// A set that stays empty. After the program's `PAPI_shutdown`, a set of its own may have our handle and even our
    /// events, but it will hardly have an empty one here too.
    witness: c_int,
    serial: u64,
    process: u32,
    codes: Vec<c_int>,
    values: Vec<i64>,
}

impl EventSet {
    pub fn new(api: &'static Api, events: &[Event]) -> Result<Self, String> {
        api.start_library()?;
        let create = || {
            let mut handle = -1;
            // SAFETY: the library is started, and the handle is writable.
            api.check(unsafe { (api.create)(&mut handle) }).map(|()| handle)
        };
        let creator = std::thread::Builder::new().spawn(move || Ok::<_, String>((create()?, create()?)));
        let created = creator.map_err(|why| format!("no thread can be started: {why}"))?.join();
        let (handle, witness) = created.map_err(|_| "the thread that creates its set panicked")??;
        let serial = SERIAL.fetch_add(1, Relaxed);
        latest_sets().insert(handle, serial);
        let mut set = Self {
            api,
            handle,
            witness,
            serial,
            process: std::process::id(),
            codes: Vec::new(),
            values: vec![0; events.len()],
        };
        for event in events {
            // SAFETY: the set was just made, and the name lasts for the call.
            api.check(unsafe { (api.add)(handle, CString::new(&*event.asked_as).unwrap_or_default().as_ptr()) })?;
            set.codes = set.codes_in(handle).unwrap_or_default();
        }
        Ok(set)
    }

    /// `None` if there is no such set.
    fn codes_in(&self, handle: c_int) -> Option<Vec<c_int>> {
        let mut codes = vec![0; self.values.len() + 1];
        let mut count = codes.len() as c_int;
        // SAFETY: PAPI checks the handle, and writes at most `count` codes.
        self.api.check(unsafe { (self.api.list_events)(handle, codes.as_mut_ptr(), &mut count) }).ok()?;
        codes.truncate(count as usize);
        Some(codes)
    }

    /// False after the program's `PAPI_shutdown`, when the handle may have gone to another set.
    pub fn is_alive(&self) -> bool {
        self.looks_alive() && self.codes_in(self.handle).as_ref() == Some(&self.codes)
    }

    /// The part of `is_alive` that is cheap enough for each read.
    fn looks_alive(&self) -> bool {
        // SAFETY: it is called only once the library is known to be started, and PAPI checks the handle.
        let events_in = |handle: c_int| unsafe { (self.api.count_events)(handle) };
        self.api.is_started()
            && events_in(self.witness) == 0
            && events_in(self.handle) == self.codes.len() as c_int
            && self.is_latest()
    }

    fn is_latest(&self) -> bool {
        // Handles are given out again only after a shutdown, and none of ours has been unless a set was made since.
        SERIAL.load(Relaxed) == self.serial + 1 || latest_sets().get(&self.handle) == Some(&self.serial)
    }

    /// The set must be alive.
    pub fn start(&mut self) -> Result<(), String> {
        // SAFETY: only this thread uses the set.
        self.api.check(unsafe { (self.api.start)(self.handle) })
    }

    pub fn read(&mut self) -> Result<&[i64], String> {
        if !self.looks_alive() {
            return Err("the program has shut PAPI down".into());
        }
        // SAFETY: there is a value for each event.
        self.api.check(unsafe { (self.api.read)(self.handle, self.values.as_mut_ptr()) })?;
        Ok(&self.values)
    }

    /// A forked child shares its parent's descriptors, and must not stop them.
    pub fn stop(&mut self) {
        if self.process == std::process::id() && self.is_alive() {
            // SAFETY: there is a value for each event, and PAPI refuses to stop a set that is not running.
            unsafe { (self.api.stop)(self.handle, self.values.as_mut_ptr()) };
        }
    }
}

impl Drop for EventSet {
    fn drop(&mut self) {
        self.stop();
        if self.process == std::process::id() && self.is_alive() {
            // SAFETY: both sets are ours, and are not used again.
            unsafe {
                (self.api.cleanup)(self.handle);
                (self.api.destroy)(&mut self.handle);
                (self.api.destroy)(&mut self.witness);
            }
        }
    }
}
