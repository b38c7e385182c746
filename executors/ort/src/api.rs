//! The parts of ONNX Runtime's C interface that are used, as of version 25. Its tables only ever grow.

use std::ffi::{CStr, c_char, c_void};

pub const VERSION: u32 = 25;
pub const NODE_CATEGORY: i32 = 1;

/// Null is success.
pub type Status = *mut c_void;
/// Anything of ORT's that is only passed back to it.
pub type Opaque = *const c_void;
/// A function that is not provided.
pub type Unused = usize;

#[repr(C)]
pub struct ApiBase {
    pub get_api: unsafe extern "C" fn(u32) -> *const Opaque,
    pub version: unsafe extern "C" fn() -> *const c_char,
}

#[repr(C)]
pub struct FactoryTable {
    pub version: u32,
    pub name: extern "C" fn(Opaque) -> *const c_char,
    pub vendor: extern "C" fn(Opaque) -> *const c_char,
    pub supported_devices: unsafe extern "C" fn(Opaque, *const Opaque, usize, *mut Opaque, usize, *mut usize) -> Status,
    pub create_provider: unsafe extern "C" fn(Opaque, Opaque, Opaque, usize, Opaque, Opaque, *mut Opaque) -> Status,
    pub release_provider: unsafe extern "C" fn(Opaque, Opaque),
    pub vendor_id: extern "C" fn(Opaque) -> u32,
    pub own_version: extern "C" fn(Opaque) -> *const c_char,
    pub models_and_allocators: [Unused; 3],
    pub create_data_transfer: unsafe extern "C" fn(Opaque, *mut Opaque) -> Status,
    pub is_stream_aware: extern "C" fn(Opaque) -> bool,
    /// Longer than ORT's own, in case it reads a later field without checking the version.
    pub later: [Unused; 32],
}

#[repr(C)]
pub struct ProviderTable {
    pub version: u32,
    pub name: extern "C" fn(Opaque) -> *const c_char,
    pub capability: extern "C" fn(Opaque, Opaque, Opaque) -> Status,
    pub for_running_nodes: [Unused; 13],
    pub create_profiler: unsafe extern "C" fn(Opaque, *mut Opaque) -> Status,
    pub later: [Unused; 32],
}

#[repr(C)]
pub struct ProfilerTable {
    pub version: u32,
    pub release: unsafe extern "C" fn(Opaque),
    pub start_profiling: extern "C" fn(Opaque, i64) -> Status,
    pub start_event: unsafe extern "C" fn(Opaque, u64) -> Status,
    pub stop_event: unsafe extern "C" fn(Opaque, u64, Opaque) -> Status,
    pub end_profiling: extern "C" fn(Opaque, Opaque) -> Status,
    pub later: [Unused; 8],
}

/// The function at this place in one of ORT's tables.
unsafe fn at<F: Copy>(table: *const Opaque, place: usize) -> F {
    // SAFETY: the caller knows the table and the function's type.
    unsafe { *table.add(place).cast() }
}

/// An error for ORT, which works with any version.
///
/// # Safety
/// `base` is ORT's.
pub unsafe fn failure(base: &ApiBase, why: &str) -> Status {
    let why = std::ffi::CString::new(format!("opmeter: {why}").replace('\0', " ")).unwrap_or_default();
    // SAFETY: `CreateStatus` is first in every version, and copies the text. 1 is `ORT_FAIL`.
    unsafe { at::<unsafe extern "C" fn(i32, *const c_char) -> Status>((base.get_api)(1), 0)(1, why.as_ptr()) }
}

pub struct Api {
    pub base: &'static ApiBase,
    pub version: String,
    release_status: unsafe extern "C" fn(Status),
    config_entry: unsafe extern "C" fn(Opaque, *const c_char, *mut c_char, *mut usize) -> Status,
    pub device_type: unsafe extern "C" fn(Opaque) -> i32,
    pub create_device: unsafe extern "C" fn(Opaque, Opaque, Opaque, Opaque, *mut Opaque) -> Status,
    event_category: unsafe extern "C" fn(Opaque, *mut i32) -> Status,
    event_name: unsafe extern "C" fn(Opaque, *mut *const c_char) -> Status,
    event_argument: unsafe extern "C" fn(Opaque, *const c_char, *mut *const c_char) -> Status,
}

impl Api {
    /// # Safety
    /// `base` is ORT's.
    pub unsafe fn new(base: &'static ApiBase) -> Result<Self, String> {
        // SAFETY: the places and types are those of ORT's headers.
        unsafe {
            let version = CStr::from_ptr((base.version)()).to_string_lossy().into_owned();
            let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
            let is_new_enough = (numbers.next(), numbers.next()) >= (Some(1), Some(VERSION));
            let Some(main) = is_new_enough.then(|| (base.get_api)(VERSION)).filter(|table| !table.is_null()) else {
                return Err(format!("ONNX Runtime 1.{VERSION} or later is needed, and this is {version}"));
            };
            let providers = at::<unsafe extern "C" fn() -> *const Opaque>(main, 317)();
            Ok(Self {
                base,
                version,
                release_status: at(main, 93),
                config_entry: at(main, 238),
                device_type: at(main, 307),
                create_device: at(providers, 0),
                event_category: at(providers, 67),
                event_name: at(providers, 68),
                event_argument: at(providers, 71),
            })
        }
    }

    /// # Safety
    /// `status` came from ORT.
    unsafe fn succeeded(&self, status: Status) -> bool {
        if !status.is_null() {
            // SAFETY: the caller's promise.
            unsafe { (self.release_status)(status) }
        }
        status.is_null()
    }

    /// # Safety
    /// `options` are a session's.
    pub unsafe fn number_in(&self, options: Opaque, key: &CStr) -> Option<u64> {
        let mut buffer = [0u8; 32];
        // SAFETY: the buffer has the stated size.
        unsafe {
            self.succeeded((self.config_entry)(options, key.as_ptr(), buffer.as_mut_ptr().cast(), &mut {
                buffer.len()
            }))
        }
        .then_some(())?;
        CStr::from_bytes_until_nul(&buffer).ok()?.to_str().ok()?.parse().ok()
    }
}

/// An event that has ended. It lasts for one hook.
pub struct Event<'a>(&'a Api, Opaque);

impl<'a> Event<'a> {
    /// # Safety
    /// `event` is ORT's, and lasts for `'a`.
    pub unsafe fn new(api: &'a Api, event: Opaque) -> Self {
        Self(api, event)
    }

    pub fn is_node(&self) -> bool {
        let mut category = -1;
        // SAFETY: the event is live.
        unsafe { self.0.succeeded((self.0.event_category)(self.1, &mut category)) && category == NODE_CATEGORY }
    }

    /// Its argument with this key; with `None`, its name.
    pub fn text(&self, key: Option<&CStr>) -> &'a [u8] {
        let mut text = std::ptr::null();
        // SAFETY: the event is live, and its text lasts as long.
        unsafe {
            let status = match key {
                Some(key) => (self.0.event_argument)(self.1, key.as_ptr(), &mut text),
                None => (self.0.event_name)(self.1, &mut text),
            };
            if self.0.succeeded(status) && !text.is_null() { CStr::from_ptr(text).to_bytes() } else { b"" }
        }
    }
}
