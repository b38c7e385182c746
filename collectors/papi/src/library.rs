//! The few functions of libpapi that are used, found at run time.

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use once_cell::sync::OnceCell;
use std::ffi::{CStr, CString, c_char, c_int, c_ulong, c_void};

const NAMES: [&str; 6] =
    ["libpapi.so", "libpapi.so.7.2", "libpapi.so.7.1", "libpapi.so.7.0", "libpapi.so.6.0", "libpapi.so.5"];
const LIB_VERSION: c_int = 21;
const FIRST_PRESET: c_int = c_int::MIN;

pub struct Api {
    name_to_code: unsafe extern "C" fn(*const c_char, *mut c_int) -> c_int,
    code_to_name: unsafe extern "C" fn(c_int, *mut c_char) -> c_int,
    create: unsafe extern "C" fn(*mut c_int) -> c_int,
    add: unsafe extern "C" fn(c_int, *const c_char) -> c_int,
    start: unsafe extern "C" fn(c_int) -> c_int,
    read: unsafe extern "C" fn(c_int, *mut i64) -> c_int,
    stop: unsafe extern "C" fn(c_int, *mut i64) -> c_int,
    cleanup: unsafe extern "C" fn(c_int) -> c_int,
    destroy: unsafe extern "C" fn(*mut c_int) -> c_int,
    unregister_thread: unsafe extern "C" fn() -> c_int,
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Api {
    /// Loads `path`, or the system's libpapi when that is empty. The first that loads serves the whole process.
    pub fn get(path: &str) -> Result<&'static Self, String> {
        static API: OnceCell<Api> = OnceCell::new();
        API.get_or_try_init(|| {
            // SAFETY: libpapi is trusted, as a plugin is.
            let open = |name: &str| unsafe { Library::open(Some(name), RTLD_NOW | RTLD_LOCAL) }.ok();
            let library = if path.is_empty() { NAMES.into_iter().find_map(open) } else { open(path) };
            let library = library.ok_or("libpapi was not found; install it (`apt install libpapi-dev`), or set `library` under [collectors.papi]")?;
            // SAFETY: the types are those of papi.h, and the library is never unloaded.
            unsafe { Self::bind(&std::mem::ManuallyDrop::new(library)) }
        })
    }

    unsafe fn bind(library: &Library) -> Result<Self, String> {
        macro_rules! find {
            ($name:literal) => {
                // SAFETY: the caller's promise.
                *unsafe { library.get($name) }.map_err(|_| concat!("this libpapi has no ", $name))?
            };
        }
        let get_opt: unsafe extern "C" fn(c_int, *mut c_void) -> c_int = find!("PAPI_get_opt");
        let library_init: unsafe extern "C" fn(c_int) -> c_int = find!("PAPI_library_init");
        let thread_init: unsafe extern "C" fn(unsafe extern "C" fn() -> c_ulong) -> c_int = find!("PAPI_thread_init");
        let api = Self {
            name_to_code: find!("PAPI_event_name_to_code"),
            code_to_name: find!("PAPI_event_code_to_name"),
            create: find!("PAPI_create_eventset"),
            add: find!("PAPI_add_named_event"),
            start: find!("PAPI_start"),
            read: find!("PAPI_read"),
            stop: find!("PAPI_stop"),
            cleanup: find!("PAPI_cleanup_eventset"),
            destroy: find!("PAPI_destroy_eventset"),
            unregister_thread: find!("PAPI_unregister_thread"),
            strerror: find!("PAPI_strerror"),
        };
        // SAFETY: the version is the one option that can be read before the library is initialised.
        unsafe {
            api.check(library_init(get_opt(LIB_VERSION, std::ptr::null_mut()) & !0xffff))
                .map_err(|why| format!("libpapi does not start: {why}"))?;
            api.check(thread_init(libc::pthread_self))?;
        }
        Ok(api)
    }

    fn check(&self, status: c_int) -> Result<(), String> {
        if status >= 0 {
            return Ok(());
        }
        // SAFETY: the message is null or static text.
        let message = unsafe { (self.strerror)(status).as_ref().map(|text| CStr::from_ptr(text).to_string_lossy()) };
        Err(message.map_or(format!("error {status}"), String::from))
    }

    pub fn knows(&self, name: &str) -> bool {
        // SAFETY: both pointers are valid for the call.
        CString::new(name).is_ok_and(|name| unsafe { (self.name_to_code)(name.as_ptr(), &mut 0) } == 0)
    }

    pub fn presets(&self) -> Vec<String> {
        let name = |index| {
            let mut buffer = [0u8; 1024];
            // SAFETY: the buffer is longer than PAPI's longest name.
            self.check(unsafe { (self.code_to_name)(FIRST_PRESET + index, buffer.as_mut_ptr().cast()) }).ok()?;
            Some(CStr::from_bytes_until_nul(&buffer).ok()?.to_str().ok()?.to_string())
        };
        (0..128).map_while(name).filter(|name| !name.is_empty()).collect()
    }

    /// Lets PAPI free what it keeps for this thread. It refuses while a set is running.
    pub fn leave_thread(&self) {
        // SAFETY: it has no preconditions.
        unsafe { (self.unregister_thread)() };
    }
}

/// Events that are counting on this thread.
pub struct EventSet {
    api: &'static Api,
    handle: c_int,
    values: Vec<i64>,
}

impl EventSet {
    pub fn start<'a>(api: &'static Api, names: impl IntoIterator<Item = &'a String>) -> Result<Self, String> {
        let mut set = Self { api, handle: -1, values: Vec::new() };
        // SAFETY: each pointer is valid for its call.
        unsafe {
            api.check((api.create)(&mut set.handle))?;
            for name in names {
                api.check((api.add)(set.handle, CString::new(&**name).unwrap_or_default().as_ptr()))?;
                set.values.push(0);
            }
            api.check((api.start)(set.handle))?;
        }
        Ok(set)
    }

    pub fn read(&mut self) -> Result<&[i64], String> {
        // SAFETY: there is a value for each event.
        self.api.check(unsafe { (self.api.read)(self.handle, self.values.as_mut_ptr()) })?;
        Ok(&self.values)
    }
}

impl Drop for EventSet {
    fn drop(&mut self) {
        // SAFETY: the set is this thread's own, and PAPI refuses whichever of these steps does not apply.
        unsafe {
            (self.api.stop)(self.handle, self.values.as_mut_ptr());
            (self.api.cleanup)(self.handle);
            (self.api.destroy)(&mut self.handle);
        }
    }
}
