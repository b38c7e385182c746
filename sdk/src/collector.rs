//! The full interface of a collector.

use crate::abi::*;
use crate::ffi::c_text;
use crate::{Call, Metric, Slot};
use anyhow::{Result, anyhow, bail};
use std::fmt::Display;
use std::str::FromStr;
use std::sync::{Arc, Mutex};

/// What one read costs. Collectors start from the dearest and stop in reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
pub enum Cost {
    /// A few cycles.
    Clock = OPMETER_COST_CLOCK,
    /// Work in user space.
    User = OPMETER_COST_USER,
    /// A system call.
    Syscall = OPMETER_COST_SYSCALL,
    /// More than that.
    Heavy = OPMETER_COST_HEAVY,
}

/// An option that users set under `[collectors.NAME]`.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub(crate) name: &'static str,
    pub(crate) default: &'static str,
    pub(crate) help: &'static str,
}

impl Setting {
    /// An option with its default value and one line of help.
    pub const fn new(name: &'static str, default: &'static str, help: &'static str) -> Self {
        Self { name, default, help }
    }
}

/// One profiler's instance of a collector, shared by its threads.
pub trait Collector: Sized + Send + Sync + 'static {
    /// The name in `METRIC@NAME` and `[collectors.NAME]`.
    const NAME: &str;
    /// One line for `opmeter list`.
    const DESCRIPTION: &str = "";
    /// What one read costs.
    const COST: Cost = Cost::Syscall;
    /// Its options. The host refuses any other key.
    const OPTIONS: &[Setting] = &[];
    /// Whether its readers look at a call's site. Set it to false if they do not: an executor that names a call
    /// only at its end then finds the site after this collector has stopped, and not inside its window.
    const READS_SITE: bool = true;

    /// What each calling thread owns.
    type Reader: Reader;

    /// Declares metrics. An error stops the profiler from being made, so keep it for bad options,
    /// and declare what this machine cannot count as [unavailable](Metric::unavailable).
    fn create(setup: &mut Setup) -> Result<Self>;

    /// Makes the calling thread's reader.
    fn reader(&self) -> Result<Self::Reader>;
}

/// One thread's hooks. `slots` has one slot for each metric declared, in that order.
///
/// An error or a panic retires the collector with a note, and the model runs on.
pub trait Reader: 'static {
    /// Whether it [defers](Slot::defer) readings. Only then does the host look for them, and call [`Reader::resolve`].
    const DEFERS: bool = false;
    /// Whether `try_quick_read` is tried before each `start` and `stop`.
    #[doc(hidden)]
    const HAS_QUICK_READ: bool = false;

    /// Does all that `start` or `stop` would, in a usual case that calls no function. Returns false for any other.
    #[doc(hidden)]
    #[inline(always)]
    fn try_quick_read(&self, _call: &Call, _slots: &mut [Slot]) -> bool {
        false
    }

    /// Before each run: selects one of this collector's passes.
    fn prepare(&mut self, _pass: u32) -> Result<()> {
        Ok(())
    }

    /// The collector sits the next run out, so it should give up its [resource](Metric::resource).
    fn rest(&mut self) {}

    /// Writes readings before a call.
    fn start(&mut self, call: &Call, slots: &mut [Slot]) -> Result<()>;

    /// Writes readings after the innermost open call. Unless overridden, it is the same as `start`.
    #[inline]
    fn stop(&mut self, call: &Call, slots: &mut [Slot]) -> Result<()> {
        self.start(call, slots)
    }

    /// The innermost open call will get no stop.
    fn cancel(&mut self, _call: &Call) {}

    /// Sets the slots that were [deferred](Slot::defer), oldest row first. It may wait.
    fn resolve(&mut self, _rows: &mut [&mut [Slot]]) -> Result<()> {
        Ok(())
    }
}

/// Adds notes to the report, from any thread. It takes a lock, so keep it for what is rare.
#[derive(Clone)]
pub struct Notes(Arc<Mutex<Option<Callbacks>>>);

struct Callbacks(OpmeterHost);

// SAFETY: the host's `note` may be called from any thread.
unsafe impl Send for Callbacks {}

impl Notes {
    pub(crate) fn new(host: OpmeterHost) -> Self {
        Self(Arc::new(Mutex::new(Some(Callbacks(host)))))
    }

    /// Adds a note. The same text is shown once.
    pub fn add(&self, text: &str) {
        if let Ok(Some(Callbacks(host))) = self.0.lock().as_deref() {
            // SAFETY: the callbacks are cleared, under this lock, before the host drops them.
            unsafe { (host.note)(host.context, c_text(text).as_ptr()) }
        }
    }

    pub(crate) fn close(&self) {
        if let Ok(mut callbacks) = self.0.lock() {
            *callbacks = None;
        }
    }
}

/// What the user asked for, and where a collector declares its metrics.
pub struct Setup {
    pub(crate) host: OpmeterHost,
    pub(crate) notes: Notes,
    pub(crate) names: Vec<(String, u32)>,
    pub(crate) options: Vec<(&'static str, String)>,
    pub(crate) flags: u32,
    /// What the host had put into `create`'s place for the instance. Only a host of this same build sets that.
    pub(crate) seed: usize,
    pub(crate) slots: usize,
    /// Added to the flags of every metric that is declared.
    pub(crate) metric_flags: u32,
}

impl Setup {
    /// The names that no earlier collector could count. Ignore those you do not know.
    pub fn names(&self) -> Vec<String> {
        self.names.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Whether the user named this metric, in any letter case.
    pub fn is_named(&self, name: &str) -> bool {
        self.names.iter().any(|(named, _)| named.eq_ignore_ascii_case(name))
    }

    /// Names in the same set should share a pass.
    pub fn set_of(&self, name: &str) -> Option<u32> {
        let found = self.names.iter().find(|(named, _)| named.eq_ignore_ascii_case(name));
        found.map(|&(_, set)| set).filter(|&set| set != 0)
    }

    /// The user chose no metrics, so declare your defaults too.
    pub fn wants_defaults(&self) -> bool {
        self.flags & OPMETER_REQUEST_DEFAULTS != 0
    }

    /// Declare everything you know. No reader will be opened.
    pub fn is_listing(&self) -> bool {
        self.flags & OPMETER_REQUEST_LIST != 0
    }

    /// The value of one of [`Collector::OPTIONS`].
    pub fn option<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        let Some((_, value)) = self.options.iter().find(|(key, _)| *key == name) else {
            bail!("option `{name}` is not in OPTIONS");
        };
        value.trim().parse().map_err(|why| anyhow!("option `{name}` cannot be `{value}`: {why}"))
    }

    /// Declares a metric, and returns its slot. The host reports only those that the user wants.
    pub fn declare(&mut self, metric: Metric<'_>) -> usize {
        let metric = metric.flag(self.metric_flags);
        // SAFETY: a `Setup` exists only inside `create`, and the host copies the record.
        metric.with_raw(|raw| unsafe { (self.host.declare)(self.host.context, raw) });
        self.slots += 1;
        self.slots - 1
    }

    /// The address of a `host::Seed`, for a collector that was loaded with `Plugin::seeded`. It lasts for `create`.
    #[doc(hidden)]
    pub fn seed(&self) -> usize {
        self.seed
    }

    /// A handle for adding notes, now or later.
    pub fn notes(&self) -> Notes {
        self.notes.clone()
    }
}
