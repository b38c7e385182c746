//! Counters that are opened without opmeter: a rival for the PMU, and collectors that are wired wrongly.

use opmeter_sdk::{Counters, Metric, Result};
use perf_event_open_sys::bindings::{PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_HW_INSTRUCTIONS, perf_event_attr};
use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;

/// A hardware event on the user side of this thread, ahead of all that are not pinned.
fn open_pinned(config: u32) -> File {
    let mut attr =
        perf_event_attr { size: size_of::<perf_event_attr>() as u32, config: config.into(), ..Default::default() };
    attr.set_exclude_kernel(1);
    attr.set_pinned(1);
    // SAFETY: the record is whole.
    let descriptor = unsafe { perf_event_open_sys::perf_event_open(&mut attr, 0, -1, -1, 0) };
    assert!(descriptor >= 0);
    // SAFETY: the descriptor is new.
    unsafe { File::from_raw_fd(descriptor) }
}

/// Holds every counter that can count instructions, until the result is dropped.
pub fn take_all_counters() -> Vec<File> {
    (0..6).map(|_| open_pinned(PERF_COUNT_HW_INSTRUCTIONS)).collect()
}

fn count(mut event: &File) -> Result<u64> {
    let mut bytes = [0; 8];
    event.read_exact(&mut bytes)?;
    Ok(u64::from_ne_bytes(bytes))
}

const BOTH: &[Metric<'_>] = &[Metric::counter("instructions", "count", ""), Metric::counter("cycles", "count", "")];

/// Gives each of its two counts the other's name.
pub struct Swapped([File; 2]);

impl Counters for Swapped {
    const NAME: &str = "swapped";
    const METRICS: &[Metric<'_>] = BOTH;

    fn open() -> Result<Self> {
        Ok(Self([PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_HW_INSTRUCTIONS].map(open_pinned)))
    }

    fn read(&mut self, values: &mut [u64]) -> Result<()> {
        (values[0], values[1]) = (count(&self.0[0])?, count(&self.0[1])?);
        Ok(())
    }
}

/// Its instructions are right, and its cycles never move.
pub struct Stuck(File);

impl Counters for Stuck {
    const NAME: &str = "stuck";
    const METRICS: &[Metric<'_>] = BOTH;

    fn open() -> Result<Self> {
        Ok(Self(open_pinned(PERF_COUNT_HW_INSTRUCTIONS)))
    }

    fn read(&mut self, values: &mut [u64]) -> Result<()> {
        (values[0], values[1]) = (count(&self.0)?, 123_456_789);
        Ok(())
    }
}
