//! Where errors and panics become a status, and pointers become references.

use opmeter_core::{Config, Error, ErrorKind, Result};
use opmeter_job::{Destinations, Job};
use opmeter_sdk::host::{c_text, catch_panic, text};
use std::cell::RefCell;
use std::ffi::{CString, c_char};

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

pub fn last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// `None` on a failure, whose cause is kept for `opmeter_last_error`.
#[inline(always)]
pub fn guard<T>(work: impl FnOnce() -> Result<T>) -> Option<T> {
    #[cold]
    fn keep(why: &dyn std::fmt::Display) {
        // A thread that is exiting will not ask.
        let _ = LAST_ERROR.try_with(|last| last.replace(c_text(&why.to_string())));
    }
    match catch_panic(work) {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(why)) => keep(&why),
        Err(panic) => keep(&format_args!("an internal check failed: {panic}")),
    }
    None
}

#[inline(always)]
pub fn status(work: impl FnOnce() -> Result<()>) -> i32 {
    guard(work).is_none().into()
}

pub fn boxed<T>(work: impl FnOnce() -> Result<T>) -> *mut T {
    opmeter_sdk::export::silence_panics();
    guard(work).map_or(std::ptr::null_mut(), |value| Box::into_raw(Box::new(value)))
}

pub fn owned_text(work: impl FnOnce() -> Result<String>) -> *mut c_char {
    guard(work).map_or(std::ptr::null_mut(), |text| c_text(&text).into_raw())
}

/// `pointer` is null, or came from `boxed` and is not used again.
pub unsafe fn free<T>(pointer: *mut T) {
    if !pointer.is_null() {
        guard(|| {
            // SAFETY: the pointer came from `boxed`, and the caller does not use it again.
            drop(unsafe { Box::from_raw(pointer) });
            Ok(())
        });
    }
}

#[inline(always)]
pub fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| Error::new(ErrorKind::Config, format!("`{name}` is null")))
}

/// The job that a config's text and the environment describe. `toml` is null or C text.
///
/// Its file is not checked here: the program may make the folder before it saves, or save elsewhere.
pub unsafe fn job(toml: *const c_char) -> Result<Job> {
    // SAFETY: the caller promises null or C text.
    Job::resolve(Config::from_toml(&unsafe { text(toml) })?, Destinations::default())
}
