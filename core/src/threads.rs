//! Each thread's recorders, and what a fork does to them.

use crate::recorder::Recorder;
use crate::session::Session;
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once};

static FORKS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The session that this thread used last, and its recorder in `OWNED`.
    static LATEST: Cell<(u64, *const RefCell<Recorder>)> = const { Cell::new((0, std::ptr::null())) };
    static OWNED: RefCell<Vec<Owned>> = const { RefCell::new(Vec::new()) };
}

struct Owned {
    session: Arc<Session>,
    recorder: ManuallyDrop<Rc<RefCell<Recorder>>>,
}

impl Drop for Owned {
    fn drop(&mut self) {
        LATEST.set((0, std::ptr::null()));
        // A forked child leaves the parent's readers alone: their locks and descriptors are not its own.
        if !self.session.is_forked() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.recorder) }
        }
    }
}

/// How many forks lie between the first process and this one.
pub fn forks() -> u64 {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
        LATEST.set((0, std::ptr::null()));
    }
    static WATCH: Once = Once::new();
    // SAFETY: the handler only writes an atomic and a plain thread-local.
    WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    FORKS.load(Relaxed)
}

/// Lends this thread's recorder. `None` in a forked child, while the thread exits, and inside a collector's hook.
#[inline(always)]
pub fn with<T>(id: u64, session: &Arc<Session>, work: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
    let (latest, mut recorder) = LATEST.get();
    if latest != id {
        recorder = find(session)?;
    }
    // SAFETY: `OWNED` holds the recorder until its session is dropped, which the caller's borrow rules out.
    let mut recorder = unsafe { &*recorder }.try_borrow_mut().ok()?;
    Some(work(&mut recorder))
}

#[inline(never)]
fn find(session: &Arc<Session>) -> Option<*const RefCell<Recorder>> {
    if session.is_forked() {
        return None;
    }
    release_dropped();
    let recorder = OWNED.try_with(|owned| {
        let mut owned = owned.borrow_mut();
        let at = owned.iter().position(|owned| owned.session.id == session.id).unwrap_or_else(|| {
            let recorder = ManuallyDrop::new(Rc::new(RefCell::new(Recorder::new(Arc::clone(session)))));
            owned.push(Owned { session: Arc::clone(session), recorder });
            owned.len() - 1
        });
        Rc::as_ptr(&owned[at].recorder)
    });
    recorder.ok().inspect(|&recorder| LATEST.set((session.id, recorder)))
}

/// Closes this thread's readers of profilers that were dropped. Only their own thread may.
pub fn release_dropped() {
    let is_dropped = |owned: &mut Owned| owned.session.is_dropped.load(Relaxed);
    drop(OWNED.try_with(|owned| owned.borrow_mut().extract_if(.., is_dropped).collect::<Vec<_>>()));
}
