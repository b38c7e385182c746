//! What both sides of the ABI need: text, sized records, and the panic boundary.

use crate::abi::OpmeterError;
use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;

/// C text, with any zero byte replaced.
pub fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// Reads C text; null is empty.
///
/// # Safety
/// `text` is null, or zero-terminated and unchanged for `'a`.
pub unsafe fn text<'a>(text: *const c_char) -> Cow<'a, str> {
    if text.is_null() {
        return Cow::Borrowed("");
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy()
}

/// Reads a C array; null is empty.
///
/// # Safety
/// `items` is null, or points to `count` items that are unchanged for `'a`.
#[inline]
pub unsafe fn array<'a, T>(items: *const T, count: usize) -> &'a [T] {
    if items.is_null() {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(items, count) }
}

/// Borrows a record in place. `None` when it is null, or shorter than a `T`.
///
/// # Safety
/// `record` is null or starts with its true size, and is unchanged for `'a`.
#[inline(always)]
pub unsafe fn whole<'a, T>(record: *const T) -> Option<&'a T> {
    // SAFETY: a record starts with its size, and the rest is touched only if that says that it is there.
    unsafe { (*record.cast::<u64>().as_ref()? >= size_of::<T>() as u64).then(|| &*record) }
}

/// Copies the fields that both sides know into a zeroed record. `None` when null or under `minimum` bytes.
///
/// # Safety
/// `record` is null or starts with its true size, and each field of `T` past `minimum` may be zero.
pub unsafe fn sized<T>(record: *const T, minimum: usize) -> Option<T> {
    // SAFETY: a record starts with its size, and no more than that is copied.
    unsafe {
        let size = usize::try_from(*record.cast::<u64>().as_ref()?).ok()?;
        if size < minimum {
            return None;
        }
        let mut local = MaybeUninit::<T>::zeroed();
        std::ptr::copy_nonoverlapping(record.cast::<u8>(), local.as_mut_ptr().cast(), size.min(size_of::<T>()));
        Some(local.assume_init())
    }
}

/// The one panic boundary. Each function that foreign code calls does its work in here, and gets a panic's message back.
#[inline(always)]
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    #[cold]
    fn message(panic: Box<dyn std::any::Any + Send>) -> String {
        match panic.downcast::<String>() {
            Ok(message) => *message,
            Err(panic) => panic.downcast_ref::<&str>().copied().unwrap_or("no message").into(),
        }
    }
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).map_err(message)
}

impl Default for OpmeterError {
    fn default() -> Self {
        Self { message: [0; 512] }
    }
}

impl OpmeterError {
    pub(crate) fn set(&mut self, why: &str) {
        let why = &why[..why.floor_char_boundary(self.message.len() - 1)];
        for (to, from) in self.message.iter_mut().zip(why.bytes().chain([0])) {
            *to = from as c_char;
        }
    }

    #[doc(hidden)]
    pub fn take(&mut self) -> String {
        let bytes: Vec<u8> = self.message.iter().map(|c| c.to_ne_bytes()[0]).take_while(|&b| b != 0).collect();
        self.message[0] = 0;
        if bytes.is_empty() { "it gave no reason".into() } else { String::from_utf8_lossy(&bytes).into_owned() }
    }
}
