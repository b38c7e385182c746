//! Each thread's recorders, and what a fork does to them.

use crate::recorder::Recorder;
use crate::session::Session;
use std::cell::{Cell, RefCell, UnsafeCell};
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};

/// A recorder that can be lent once at a time. A `RefCell` would also count its borrows, which every hook would pay for.
struct Lendable {
    is_lent: Cell<bool>,
    recorder: UnsafeCell<Recorder>,
}

/// Takes a recorder back when it is dropped, so also after a panic.
struct Loan<'a>(&'a Lendable);

impl Drop for Loan<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.is_lent.set(false);
    }
}

/// The recorder that a thread used last, which spares most hooks a search.
#[derive(Clone, Copy)]
struct Latest {
    session_id: u64,
    /// Points into `OWNED`.
    recorder: *const Lendable,
}

/// No session has the id zero.
const NO_LATEST: Latest = Latest { session_id: 0, recorder: std::ptr::null() };

thread_local! {
    static LATEST: Cell<Latest> = const { Cell::new(NO_LATEST) };
    static OWNED: RefCell<Vec<Owned>> = const { RefCell::new(Vec::new()) };
}

struct Owned {
    session: Arc<Session>,
    recorder: ManuallyDrop<Rc<Lendable>>,
}

impl Drop for Owned {
    fn drop(&mut self) {
        LATEST.set(NO_LATEST);
        // A forked child leaves the parent's readers alone: their locks and descriptors are not its own.
        if !self.session.is_forked() {
            // SAFETY: `self` is being dropped, so the recorder is not used again.
            unsafe { ManuallyDrop::drop(&mut self.recorder) }
        }
    }
}

/// Makes a forked child's next hook take the slow path, which finds out that it is in a fork.
fn forget_latest_in_forks() {
    extern "C" fn forget_latest() {
        LATEST.set(NO_LATEST);
    }
    static WATCH: Once = Once::new();
    // SAFETY: the handler only writes a thread-local that has no destructor, which is allowed in a forked child.
    WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(forget_latest)) });
}

/// Lends this thread's recorder. `None` in a forked child, while the thread exits, and inside a collector's hook.
#[inline(always)]
pub fn with<T>(session_id: u64, session: &Arc<Session>, work: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
    let latest = LATEST.get();
    let recorder = if latest.session_id == session_id { latest.recorder } else { find(session)? };
    // SAFETY: `OWNED` holds the recorder until its session is dropped, which the caller's borrow rules out.
    let lendable = unsafe { &*recorder };
    if lendable.is_lent.get() {
        return None;
    }
    lendable.is_lent.set(true);
    let _loan = Loan(lendable);
    // SAFETY: only this thread can reach the recorder, and it was not lent.
    Some(work(unsafe { &mut *lendable.recorder.get() }))
}

#[cold]
#[inline(never)]
fn find(session: &Arc<Session>) -> Option<*const Lendable> {
    if session.is_forked() {
        return None;
    }
    forget_latest_in_forks();
    release_dropped();
    let recorder = OWNED.try_with(|owned| {
        let mut owned = owned.borrow_mut();
        let at = owned.iter().position(|owned| owned.session.id == session.id).unwrap_or_else(|| {
            let recorder = UnsafeCell::new(Recorder::new(Arc::clone(session)));
            let recorder = ManuallyDrop::new(Rc::new(Lendable { is_lent: Cell::new(false), recorder }));
            owned.push(Owned { session: Arc::clone(session), recorder });
            owned.len() - 1
        });
        Rc::as_ptr(&owned[at].recorder)
    });
    let recorder = recorder.ok()?;
    LATEST.set(Latest { session_id: session.id, recorder });
    Some(recorder)
}

/// Closes this thread's readers of profilers that were dropped. Only their own thread may.
pub fn release_dropped() {
    let is_dropped = |owned: &mut Owned| owned.session.is_dropped.load(Relaxed);
    drop(OWNED.try_with(|owned| owned.borrow_mut().extract_if(.., is_dropped).collect::<Vec<_>>()));
}
