//! How long this process's threads were ready to run, but had no CPU. The kernel keeps that count anyway, so a busy
//! machine shows with any metrics, and at no cost to a run.

use crate::lock::lock;
use hashbrown::HashMap;
use std::ffi::OsString;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Over fewer nanoseconds than this, one late wake-up would be a large share.
const LEAST_TIME: u64 = 20_000_000;

/// The nanoseconds of one thread.
#[derive(Clone, Copy, Default)]
struct Times {
    running: u64,
    waiting: u64,
}

/// By thread id. It is empty under a kernel that keeps no such count.
fn times_of_threads() -> HashMap<OsString, Times> {
    let read = |task: std::fs::DirEntry| {
        let text = std::fs::read_to_string(task.path().join("schedstat")).ok()?;
        let mut numbers = text.split(' ').map(|number| number.parse().ok());
        Some((task.file_name(), Times { running: numbers.next()??, waiting: numbers.next()?? }))
    };
    std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten().filter_map(read).collect()
}

#[derive(Default)]
pub struct Waiting {
    has_begun: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    at_first_run: HashMap<OsString, Times>,
    /// How many runs had been counted when `share` was taken.
    runs: u64,
    share: Option<f64>,
}

impl Waiting {
    /// Call it before each measured run's window. Only the first call does anything.
    pub fn begin(&self) {
        if !self.has_begun.load(Relaxed) && !self.has_begun.swap(true, Relaxed) {
            *lock(&self.state) = State { at_first_run: times_of_threads(), ..State::default() };
        }
    }

    pub fn reset(&self) {
        self.has_begun.store(false, Relaxed);
    }

    /// Of the time in which threads wanted a CPU since the first run, the share in which they had none. It stays
    /// the same until more runs have been counted.
    pub fn share(&self, runs: u64) -> Option<f64> {
        let mut state = lock(&self.state);
        if state.runs != runs {
            let (mut waiting, mut all) = (0, 0);
            for (thread, now) in times_of_threads() {
                let before = state.at_first_run.get(&thread).copied().unwrap_or_default();
                waiting += now.waiting.saturating_sub(before.waiting);
                all += (now.waiting + now.running).saturating_sub(before.waiting + before.running);
            }
            state.runs = runs;
            state.share = (all >= LEAST_TIME).then(|| (100.0 * waiting as f64 / all as f64).round() / 100.0);
        }
        state.share
    }
}
