//! Keeping work of opmeter's own, such as measuring the machine's peaks, out of every window of this process.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

/// Over all profilers and threads.
static OPEN_WINDOWS: AtomicUsize = AtomicUsize::new(0);
/// The id of the process while one of its threads holds a `Quiet`, and otherwise zero. A forked child inherits its
/// parent's id here, and so knows that none of its own threads does.
static HOLDER: AtomicU32 = AtomicU32::new(0);

/// Held for as long as a run or a repeat is being timed.
pub(crate) struct Window(());

impl Window {
    /// Whoever holds a `Quiet` gives way within milliseconds, and this waits for that.
    pub fn open() -> Self {
        OPEN_WINDOWS.fetch_add(1, SeqCst);
        while is_ours(HOLDER.load(SeqCst)) {
            std::thread::sleep(Duration::from_micros(200));
        }
        Self(())
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        OPEN_WINDOWS.fetch_sub(1, SeqCst);
    }
}

fn is_ours(holder: u32) -> bool {
    holder != 0 && holder == std::process::id()
}

/// While this is held, no window of this process is open.
pub struct Quiet(());

impl Quiet {
    /// `None` if a window is open, or if another thread holds it.
    pub fn take() -> Option<Self> {
        HOLDER.fetch_update(SeqCst, SeqCst, |holder| (!is_ours(holder)).then(std::process::id)).ok()?;
        Some(Self(())).filter(|quiet| !quiet.must_give_way())
    }

    /// Whether a window is waiting to open. Ask often, and then drop this at once.
    pub fn must_give_way(&self) -> bool {
        OPEN_WINDOWS.load(SeqCst) > 0
    }
}

impl Drop for Quiet {
    fn drop(&mut self) {
        HOLDER.store(0, SeqCst);
    }
}
