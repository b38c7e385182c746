//! Noticing that this process is a fork of the one that made something.

use std::marker::PhantomData;
use std::sync::Once;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU64};

static FORKS: AtomicU64 = AtomicU64::new(0);

/// How many forks lie between the process that first asked and this one.
pub fn generation() -> u64 {
    extern "C" fn count_fork() {
        FORKS.fetch_add(1, Relaxed);
    }
    static WATCH: Once = Once::new();
    // SAFETY: the handler only writes an atomic, which is allowed in a forked child.
    WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) });
    FORKS.load(Relaxed)
}

/// A value that each forked child makes anew. The parent's is never dropped there, since its locks may be held by
/// threads that are gone.
pub struct PerProcess<T> {
    latest: AtomicPtr<Made<T>>,
    /// Makes it `Sync` only if threads can share and drop a `T`.
    _shared: PhantomData<std::sync::OnceLock<T>>,
}

struct Made<T> {
    generation: u64,
    value: T,
}

impl<T> PerProcess<T> {
    /// It has no value yet.
    pub const fn empty() -> Self {
        Self { latest: AtomicPtr::new(std::ptr::null_mut()), _shared: PhantomData }
    }

    #[inline(always)]
    fn latest(&self) -> Option<&Made<T>> {
        // SAFETY: the pointer is null or a box's, which is freed only with `self`.
        unsafe { self.latest.load(Acquire).as_ref() }
    }

    /// This process's value, if it has made one. A signal handler may call it.
    #[inline(always)]
    pub fn get(&self) -> Option<&T> {
        self.latest().filter(|made| made.generation == FORKS.load(Relaxed)).map(|made| &made.value)
    }

    /// `make` is shown the value that was inherited, if any. When threads race, all but one of their values are dropped.
    #[inline(always)]
    pub fn get_or_make(&self, make: impl FnOnce(Option<&T>) -> T) -> &T {
        self.get().unwrap_or_else(|| self.make(make))
    }

    #[cold]
    fn make(&self, make: impl FnOnce(Option<&T>) -> T) -> &T {
        let (generation, inherited) = (generation(), self.latest.load(Acquire));
        // SAFETY: a pointer that has been in `latest` is null or a box's, which is freed only with `self`. The new box
        // is freed only if it never got there.
        unsafe {
            if let Some(made) = inherited.as_ref().filter(|made| made.generation == generation) {
                return &made.value;
            }
            let value = make(inherited.as_ref().map(|made| &made.value));
            let new = Box::into_raw(Box::new(Made { generation, value }));
            match self.latest.compare_exchange(inherited, new, AcqRel, Acquire) {
                Ok(_) => &(*new).value,
                Err(other) => {
                    drop(Box::from_raw(new));
                    &(*other).value
                }
            }
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if self.get().is_some() {
            // SAFETY: the pointer is a box's, and nothing borrows from it any more.
            drop(unsafe { Box::from_raw(*self.latest.get_mut()) });
        }
    }
}
