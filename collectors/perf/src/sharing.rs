//! How all profilers and threads of a process share its counters.
//!
//! Readers that want the same events on the same threads use one watch. A watch that nobody uses holds no counter of
//! the PMU, and gives up its breakpoints as soon as another needs them.

use crate::kernel::Kernel;
use crate::plan::Lane;
use crate::watch::{Reach, Watch, is_out_of_breakpoints};
use std::io;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

struct Registry {
    process: u32,
    watches: Mutex<Vec<Weak<Watch>>>,
}

/// Every watch of this process. A forked child starts with none: it must not switch its parent's groups, and one of
/// the parent's other threads may have held the lock.
fn watches() -> MutexGuard<'static, Vec<Weak<Watch>>> {
    static REGISTRY: AtomicPtr<Registry> = AtomicPtr::new(std::ptr::null_mut());
    let process = std::process::id();
    loop {
        let current = REGISTRY.load(SeqCst);
        // SAFETY: a registry is never freed.
        if let Some(registry) = unsafe { current.as_ref() }.filter(|registry| registry.process == process) {
            return registry.watches.lock().unwrap_or_else(PoisonError::into_inner);
        }
        let fresh = Box::leak(Box::new(Registry { process, watches: Mutex::default() }));
        // If another thread was quicker, the next turn finds its registry.
        let _ = REGISTRY.compare_exchange(current, fresh, SeqCst, SeqCst);
    }
}

fn live(watches: &[Weak<Watch>], kernel: &Kernel) -> impl Iterator<Item = Arc<Watch>> {
    watches.iter().filter_map(Weak::upgrade).filter(move |watch| watch.kernel == *kernel)
}

/// Whether every breakpoint that opmeter had is free now.
fn close_idle_breakpoints(watches: &[Weak<Watch>], kernel: &Kernel) -> bool {
    let mut are_all_free = true;
    for watch in live(watches, kernel).filter(|watch| watch.has_breakpoints()) {
        are_all_free &= watch.close_if_idle();
    }
    are_all_free
}

/// Finds or opens a watch, and enters it.
pub fn enter_watch(kernel: &Kernel, lanes: &[Lane], reach: Reach) -> io::Result<Arc<Watch>> {
    let mut watches = watches();
    watches.retain(|watch| watch.strong_count() > 0);
    for watch in live(&watches, kernel) {
        if watch.lanes == lanes && watch.serves(reach) && watch.enter() {
            return Ok(watch);
        }
    }
    let mut opened = Watch::open(kernel, lanes, reach);
    if opened.as_ref().map_or_else(is_out_of_breakpoints, |watch| watch.lacks_breakpoints) {
        drop(opened);
        close_idle_breakpoints(&watches, kernel);
        opened = Watch::open(kernel, lanes, reach);
    }
    let watch = Arc::new(opened?);
    if !watch.enter() {
        return Err(io::Error::other("its groups could not be switched on"));
    }
    watches.push(Arc::downgrade(&watch));
    Ok(watch)
}

/// Makes a trial, again if it ran out of breakpoints while idle watches held some. `None` if a run that is still
/// going on holds them, so that the trial shows nothing.
pub fn with_free_breakpoints<T>(kernel: &Kernel, trial: impl Fn() -> io::Result<T>) -> Option<io::Result<T>> {
    let watches = watches();
    let is_out = |outcome: &io::Result<T>| outcome.as_ref().is_err_and(is_out_of_breakpoints);
    let outcome = trial();
    if !is_out(&outcome) {
        return Some(outcome);
    }
    let are_all_free = close_idle_breakpoints(&watches, kernel);
    let outcome = trial();
    (are_all_free || !is_out(&outcome)).then_some(outcome)
}
