//! What this machine can do: its float rate, and its bandwidth at each level of its memory.
//!
//! `loops` has the vector code, `caches` finds the sizes to run it on, `probe` times it, and `store` keeps the result.

mod caches;
mod loops;
mod outcome;
mod probe;
mod store;

pub use caches::{Cache, caches_of};
pub use outcome::NoPeaks;

use opmeter_core::report::Peaks;
use opmeter_core::{PerProcess, Quiet, lock};
use std::collections::BTreeMap;
use std::sync::Mutex;

/// When the machine may be measured.
#[derive(Clone, Copy, PartialEq)]
pub enum Measuring {
    /// Never, since the profiled program is still running in another process.
    Never,
    /// If no peaks are stored.
    IfUnknown,
    /// Also if the stored ones come from another process, since a row has beaten them. The greater figures stay.
    Again,
}

/// The peaks for this many threads: those that this process has measured, or the stored ones, or new ones.
pub fn peaks(threads: u32, measuring: Measuring) -> Result<Peaks, NoPeaks> {
    static MEASURED: PerProcess<Mutex<BTreeMap<u32, Peaks>>> = PerProcess::empty();
    // The lock is held throughout, so that a second thread waits for the result of the first.
    let mut measured = lock(MEASURED.get_or_make(|_| Mutex::default()));
    if let Some(peaks) = measured.get(&threads) {
        return Ok(peaks.clone());
    }
    let stored = store::load(threads);
    if let Some(peaks) = stored.clone().filter(|_| measuring != Measuring::Again) {
        return Ok(peaks);
    }
    if measuring == Measuring::Never {
        return Err(NoPeaks::ProgramIsRunning);
    }
    let quiet = Quiet::take().ok_or(NoPeaks::RunIsOpen)?;
    let outcome::Probed { mut peaks, had_the_cpus } = probe::measure(threads, &quiet)?;
    drop(quiet);
    if let Some(stored) = &stored {
        raise(&mut peaks, stored);
    }
    // What a busy machine gave is too low to keep for other processes.
    if had_the_cpus || stored.is_some() {
        store::save(&peaks);
    }
    measured.insert(threads, peaks.clone());
    Ok(peaks)
}

fn raise(peaks: &mut Peaks, other: &Peaks) {
    peaks.gflops = peaks.gflops.max(other.gflops);
    peaks.page_fault = peaks.page_fault.min(other.page_fault);
    for (level, other) in peaks.levels.iter_mut().zip(&other.levels) {
        level.read = level.read.max(other.read);
        level.read_write = level.read_write.max(other.read_write);
    }
}
