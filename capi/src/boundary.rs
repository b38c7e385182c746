//! Where errors and panics become a status, and pointers become references.

use opmeter_core::{Config, Error, ErrorKind, Result};
use opmeter_sdk::host::{c_text, panic_text, text};
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

pub fn last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// `None` on a failure, whose cause is kept for `opmeter_last_error`.
#[inline(always)]
pub fn guard<T>(work: impl FnOnce() -> Result<T>) -> Option<T> {
    #[cold]
    fn keep(why: std::thread::Result<Error>) {
        let why = why
            .map_or_else(|panic| format!("an internal check failed: {}", panic_text(&*panic)), |why| why.to_string());
        // A thread that is exiting will not ask.
        let _ = LAST_ERROR.try_with(|last| last.replace(c_text(&why)));
    }
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(why)) => keep(Ok(why)),
        Err(panic) => keep(Err(panic)),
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
    // SAFETY: the caller's promise.
    guard(|| Ok((!pointer.is_null()).then(|| drop(unsafe { Box::from_raw(pointer) }))));
}

#[inline(always)]
pub fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| Error::new(ErrorKind::Config, format!("`{name}` is null")))
}

/// `toml` is null or C text.
pub unsafe fn config(toml: *const c_char) -> Result<Config> {
    // SAFETY: the caller's promise.
    let mut config = Config::from_toml(&unsafe { text(toml) })?.resolve()?;
    if let Some(path) = config.settings().output.clone() {
        config.settings().keep_calls.get_or_insert(facade::Format::of_path(&path)?.calls_to_keep());
    }
    Ok(config)
}
