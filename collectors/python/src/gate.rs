//! Keeping other threads out of a Python that is ending. It would end any thread that then asks for its GIL.

use crate::api::{Api, Raw};
use crate::interpreter::Interpreter;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// How long the end waits for hooks that are under way.
const PATIENCE: Duration = Duration::from_secs(1);

static IS_CLOSED: AtomicBool = AtomicBool::new(false);
static INSIDE: AtomicUsize = AtomicUsize::new(0);

thread_local!(static IS_ENDING_PYTHON: Cell<bool> = const { Cell::new(false) });

/// Lets its thread use Python until it is dropped.
pub struct Admission(());

impl Admission {
    #[inline]
    pub fn get(api: &Api) -> Option<Self> {
        INSIDE.fetch_add(1, SeqCst);
        let admission = Self(());
        // The program's other `atexit` functions may still run a model.
        // SAFETY: asking whether Python runs needs no GIL.
        let is_open = !IS_CLOSED.load(SeqCst) || IS_ENDING_PYTHON.get() && unsafe { (api.is_initialized)() } != 0;
        is_open.then_some(admission)
    }
}

impl Drop for Admission {
    #[inline]
    fn drop(&mut self) {
        INSIDE.fetch_sub(1, SeqCst);
    }
}

/// A Python function with no arguments, for `atexit`.
pub extern "C" fn close(_: Raw, _: Raw) -> Raw {
    let Some(Interpreter { api, .. }) = Interpreter::existing() else { return std::ptr::null_mut() };
    IS_ENDING_PYTHON.set(true);
    IS_CLOSED.store(true, SeqCst);
    // SAFETY: Python calls this with the GIL held. The hooks that are under way need it to finish.
    unsafe {
        let (state, began) = ((api.save_thread)(), Instant::now());
        while INSIDE.load(SeqCst) > 0 && began.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(1));
        }
        (api.restore_thread)(state);
        (api.increment)(api.none);
    }
    api.none
}
