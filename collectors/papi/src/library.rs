//! The few functions of libpapi that are used, found at run time. The program may be using the same library.

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use once_cell::sync::OnceCell;
use std::ffi::{CStr, CString, c_char, c_int, c_ulong, c_void};
use std::sync::{Mutex, PoisonError};

const NAMES: [&str; 7] = [
    "libpapi.so",
    "libpapi.so.7.2",
    "libpapi.so.7.1",
    "libpapi.so.7.0",
    "libpapi.so.6.0",
    "libpapi.so.5.7",
    "libpapi.so.5",
];
/// The option of `PAPI_get_opt`.
const LIB_VERSION: c_int = 21;
/// PAPI 5 and 6 tell their version only once they have been started with it, so these are tried in turn.
const OLD_VERSIONS: [(c_int, c_int); 9] = [(6, 0), (5, 7), (5, 6), (5, 5), (5, 4), (5, 3), (5, 2), (5, 1), (5, 0)];
const FIRST_PRESET: c_int = c_int::MIN;
/// `PAPI_EINVAL`, which is what a wrong version gets.
const INVALID: c_int = -1;
const NO_RESTART: &str = "the program has shut PAPI down, and libpapi can crash if it starts again on this machine; \
                          call `PAPI_shutdown` after the profile, or use perf's names";

/// The start of `PAPI_event_info_t`, which is the same in versions 5 to 7.
#[repr(C)]
pub struct EventInfo {
    _code: u32,
    _symbol: [u8; 1024],
    _short_description: [u8; 64],
    pub description: [u8; 1024],
    pub component: c_int,
    pub units: [u8; 64],
    _location: c_int,
    pub data_type: c_int,
    pub value_type: c_int,
    pub time_scope: c_int,
    /// Room for the rest, which is 21 KB in version 7.2.
    _rest: [u8; 64 << 10],
}

/// The start of `PAPI_component_info_t`, which is the same in versions 5 to 7.
#[repr(C)]
struct ComponentInfo {
    name: [u8; 128],
    _descriptions_and_versions: [u8; 384],
    /// Empty while the component is enabled.
    disabled_reason: [u8; 128],
}

pub struct Api {
    is_initialized: unsafe extern "C" fn() -> c_int,
    get_opt: unsafe extern "C" fn(c_int, *mut c_void) -> c_int,
    library_init: unsafe extern "C" fn(c_int) -> c_int,
    thread_init: unsafe extern "C" fn(unsafe extern "C" fn() -> c_ulong) -> c_int,
    register_thread: unsafe extern "C" fn() -> c_int,
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
    name_to_code: unsafe extern "C" fn(*const c_char, *mut c_int) -> c_int,
    code_to_name: unsafe extern "C" fn(c_int, *mut c_char) -> c_int,
    event_info: unsafe extern "C" fn(c_int, *mut EventInfo) -> c_int,
    component_info: unsafe extern "C" fn(c_int) -> *const ComponentInfo,
    component_index: unsafe extern "C" fn(*const c_char) -> c_int,
    count_counters: unsafe extern "C" fn(c_int) -> c_int,
    pub create: unsafe extern "C" fn(*mut c_int) -> c_int,
    pub add: unsafe extern "C" fn(c_int, *const c_char) -> c_int,
    pub count_events: unsafe extern "C" fn(c_int) -> c_int,
    pub list_events: unsafe extern "C" fn(c_int, *mut c_int, *mut c_int) -> c_int,
    pub start: unsafe extern "C" fn(c_int) -> c_int,
    pub read: unsafe extern "C" fn(c_int, *mut i64) -> c_int,
    pub stop: unsafe extern "C" fn(c_int, *mut i64) -> c_int,
    pub cleanup: unsafe extern "C" fn(c_int) -> c_int,
    pub destroy: unsafe extern "C" fn(*mut c_int) -> c_int,
}

/// The program's own libpapi if it is linked with one, since a second copy would call into the first.
fn open(path: &str) -> Option<Library> {
    let program = Library::this();
    // SAFETY: the symbol is not used, and libpapi is trusted, as a plugin is.
    unsafe {
        if program.get::<*const c_void>("PAPI_library_init").is_ok() {
            return Some(program);
        }
        let load = |name: &str, flags: c_int| Library::open(Some(name), RTLD_NOW | RTLD_LOCAL | flags).ok();
        if !path.is_empty() {
            return load(path, 0);
        }
        let loaded = NAMES.into_iter().find_map(|name| load(name, libc::RTLD_NOLOAD));
        loaded.or_else(|| NAMES.into_iter().find_map(|name| load(name, 0)))
    }
}

impl Api {
    /// Loads `path`, or the system's libpapi when that is empty. The first that loads serves the whole process.
    pub fn get(path: &str) -> Result<&'static Self, String> {
        static API: OnceCell<Api> = OnceCell::new();
        let api = API.get_or_try_init(|| {
            let missing = "libpapi was not found; install it (`apt install libpapi-dev`), or set `library` under [collectors.papi]";
            // SAFETY: the types are those of papi.h, and the library is never unloaded.
            unsafe { Self::bind(&std::mem::ManuallyDrop::new(open(path).ok_or(missing)?)) }
        })?;
        api.start_library()?;
        Ok(api)
    }

    unsafe fn bind(library: &Library) -> Result<Self, String> {
        macro_rules! find {
            ($name:literal) => {
                // SAFETY: the caller promises a libpapi that stays loaded.
                *unsafe { library.get($name) }.map_err(|_| concat!("this libpapi has no ", $name))?
            };
        }
        Ok(Self {
            is_initialized: find!("PAPI_is_initialized"),
            get_opt: find!("PAPI_get_opt"),
            library_init: find!("PAPI_library_init"),
            thread_init: find!("PAPI_thread_init"),
            register_thread: find!("PAPI_register_thread"),
            strerror: find!("PAPI_strerror"),
            name_to_code: find!("PAPI_event_name_to_code"),
            code_to_name: find!("PAPI_event_code_to_name"),
            event_info: find!("PAPI_get_event_info"),
            component_info: find!("PAPI_get_component_info"),
            component_index: find!("PAPI_get_component_index"),
            count_counters: find!("PAPI_num_cmp_hwctrs"),
            create: find!("PAPI_create_eventset"),
            add: find!("PAPI_add_named_event"),
            count_events: find!("PAPI_num_events"),
            list_events: find!("PAPI_list_events"),
            start: find!("PAPI_start"),
            read: find!("PAPI_read"),
            stop: find!("PAPI_stop"),
            cleanup: find!("PAPI_cleanup_eventset"),
            destroy: find!("PAPI_destroy_eventset"),
        })
    }

    /// False before it is started, and after the program's `PAPI_shutdown`. Most of its functions then crash.
    #[inline]
    pub fn is_started(&self) -> bool {
        // SAFETY: it only reads a number.
        unsafe { (self.is_initialized)() != 0 }
    }

    /// Starts the library, unless the program or an earlier profiler has, and makes the calling thread known to it.
    pub fn start_library(&self) -> Result<(), String> {
        static STARTING: Mutex<()> = Mutex::new(());
        let _alone = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
        if !self.is_started() {
            if self.has_freed_uncore_events() {
                return Err(NO_RESTART.into());
            }
            // SAFETY: the version is the one option that can be asked for before the start, and it takes no record.
            let stated = unsafe { (self.get_opt)(LIB_VERSION, std::ptr::null_mut()) };
            let old = OLD_VERSIONS.map(|(major, minor)| major << 24 | minor << 16);
            let versions = if stated > 0 { &[stated & !0xffff][..] } else { &old };
            // SAFETY: a wrong version is refused before anything is changed.
            let mut outcomes = versions.iter().map(|&version| unsafe { (self.library_init)(version) });
            let status = outcomes.find(|&status| status != INVALID).unwrap_or(INVALID);
            self.check(status).map_err(|why| format!("libpapi does not start: {why}"))?;
        }
        // SAFETY: the library is started. It refuses, harmlessly, if the program has chosen how threads are told apart.
        unsafe { (self.thread_init)(libc::pthread_self) };
        // SAFETY: the library is started. Looking a name up crashes on a thread that it does not know.
        self.check(unsafe { (self.register_thread)() })
    }

    /// For a library that is not running: whether it ran earlier with uncore events, which root has on an Intel CPU.
    /// `PAPI_shutdown` frees their table and leaves their component enabled, and the next start writes to that table.
    fn has_freed_uncore_events(&self) -> bool {
        // SAFETY: these read static records, need no started library, and check the index.
        unsafe {
            let uncore = (self.component_index)(c"perf_event_uncore".as_ptr());
            let Some(info) = (self.component_info)(uncore).as_ref() else { return false };
            // The number of counters is zero until the first start, and a shutdown leaves it as it is.
            info.disabled_reason[0] == 0 && (self.count_counters)(uncore) > 0
        }
    }

    pub fn check(&self, status: c_int) -> Result<(), String> {
        if status >= 0 {
            return Ok(());
        }
        // SAFETY: the message is null or static text.
        let message = unsafe { (self.strerror)(status).as_ref().map(|text| CStr::from_ptr(text).to_string_lossy()) };
        Err(message.map_or(format!("error {status}"), String::from))
    }

    fn code_of(&self, name: &str) -> Result<c_int, String> {
        let (name, mut code) = (CString::new(name).unwrap_or_default(), 0);
        // SAFETY: both pointers are valid for the call.
        self.check(unsafe { (self.name_to_code)(name.as_ptr(), &mut code) })?;
        Ok(code)
    }

    pub fn knows(&self, name: &str) -> bool {
        self.code_of(name).is_ok()
    }

    pub fn info(&self, name: &str) -> Result<Box<EventInfo>, String> {
        // SAFETY: the record is plain integers.
        let mut info = unsafe { Box::<EventInfo>::new_zeroed().assume_init() };
        // SAFETY: the record is larger than that of any version.
        self.check(unsafe { (self.event_info)(self.code_of(name)?, &mut *info) })?;
        Ok(info)
    }

    pub fn component_name(&self, component: c_int) -> String {
        // SAFETY: the record is null or static.
        unsafe { (self.component_info)(component).as_ref() }.map(|info| text_in(&info.name)).unwrap_or_default()
    }

    pub fn presets(&self) -> Vec<String> {
        let name = |index| {
            let mut buffer = [0u8; 1024];
            // SAFETY: the buffer is longer than PAPI's longest name.
            self.check(unsafe { (self.code_to_name)(FIRST_PRESET + index, buffer.as_mut_ptr().cast()) }).ok()?;
            Some(text_in(&buffer))
        };
        (0..128).map_while(name).filter(|name| !name.is_empty()).collect()
    }
}

/// The C text at the start of a buffer.
pub fn text_in(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().into_owned()
}
