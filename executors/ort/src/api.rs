//! The functions of ONNX Runtime that are called, behind safe wrappers where their arguments allow.

use crate::tables::{NODE_CATEGORY, Opaque, ProviderApi, VERSION};
use opmeter_sdk::host::{c_text, text};
use ort_sys::{OrtApi, OrtApiBase, OrtErrorCode, OrtStatusPtr as Status};
use std::borrow::Cow;
use std::ffi::CStr;
use std::ptr::null;

/// An error for ONNX Runtime, which works with any version of it.
pub fn failure(base: &OrtApiBase, why: &str) -> Status {
    // SAFETY: every version gives out the table of version 1, which starts with `CreateStatus`. Only that field is
    // read, since an old table is shorter than `OrtApi`. The function copies the text.
    unsafe { ((*(base.GetApi)(1)).CreateStatus)(OrtErrorCode::ORT_FAIL, c_text(&format!("opmeter: {why}")).as_ptr()) }
}

pub struct Api {
    pub base: &'static OrtApiBase,
    pub main: &'static OrtApi,
    pub providers: &'static ProviderApi,
    pub version: String,
}

impl Api {
    /// Fails on a version that has no profiling interface for providers.
    pub fn new(base: &'static OrtApiBase) -> Result<Self, String> {
        // SAFETY: the version is C text, and the tables last as long as the process. `OrtApi` is built for `VERSION`,
        // and is taken only from a runtime that has that version.
        unsafe {
            let version = text((base.GetVersionString)()).into_owned();
            let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
            // An older runtime prints an error of its own when it is asked for a newer table.
            let is_new_enough = (numbers.next(), numbers.next()) >= (Some(1), Some(VERSION));
            let Some(main) = is_new_enough.then(|| (base.GetApi)(VERSION).as_ref()).flatten() else {
                return Err(format!("ONNX Runtime 1.{VERSION} or later is needed, and this is {version}"));
            };
            Ok(Self { base, main, providers: &*(main.GetEpApi)().cast(), version })
        }
    }

    /// Releases a status that ONNX Runtime has just returned.
    pub fn succeeded(&self, status: Status) -> bool {
        if !status.0.is_null() {
            // SAFETY: the status is ONNX Runtime's, and is not used again.
            unsafe { (self.main.ReleaseStatus)(status.0) }
        }
        status.0.is_null()
    }
}

/// An event of ONNX Runtime's profiler that has ended. It lasts for one hook.
pub struct Event<'a> {
    api: &'a Api,
    raw: Opaque,
}

impl<'a> Event<'a> {
    /// # Safety
    /// `raw` is ONNX Runtime's event, and lasts for `'a`.
    pub unsafe fn new(api: &'a Api, raw: Opaque) -> Self {
        Self { api, raw }
    }

    pub fn is_node(&self) -> bool {
        let mut category = -1;
        // SAFETY: the event is live.
        let status = unsafe { (self.api.providers.event_category)(self.raw, &mut category) };
        self.api.succeeded(status) && category == NODE_CATEGORY
    }

    pub fn name(&self) -> &'a [u8] {
        // SAFETY: the event is live.
        self.text_from(|text| unsafe { (self.api.providers.event_name)(self.raw, text) })
    }

    pub fn node_name(&self) -> Cow<'a, str> {
        let name = self.name();
        String::from_utf8_lossy(name.strip_suffix(b"_kernel_time").unwrap_or(name))
    }

    /// Empty if it has no argument with this key.
    pub fn argument(&self, key: &CStr) -> &'a [u8] {
        // SAFETY: the event is live, and the key is C text.
        self.text_from(|text| unsafe { (self.api.providers.event_argument)(self.raw, key.as_ptr(), text) })
    }

    /// `None` if it has no argument with this key, or if that is no number.
    pub fn number(&self, key: &CStr) -> Option<u64> {
        str::from_utf8(self.argument(key)).ok()?.parse().ok()
    }

    fn text_from(&self, get: impl FnOnce(*mut *const std::ffi::c_char) -> Status) -> &'a [u8] {
        let mut text = null();
        if !self.api.succeeded(get(&mut text)) || text.is_null() {
            return b"";
        }
        // SAFETY: an event's texts end with a zero byte, and last as long as it does.
        unsafe { CStr::from_ptr(text) }.to_bytes()
    }
}
