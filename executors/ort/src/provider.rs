//! The objects that ORT asks for: a factory, a provider for each session, and a profiler for each profile.
//!
//! Each starts with ORT's table, so the pointer that ORT passes back is a pointer to the whole.

use crate::Session;
use crate::api::*;
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null, null_mut};
use std::sync::{Arc, OnceLock};

const OK: Status = null_mut();

#[repr(C)]
struct Factory(FactoryTable, Api);

#[repr(C)]
struct Provider {
    table: ProviderTable,
    api: &'static Api,
    /// `None` when the profiler that the session's options name is gone.
    session: Option<Arc<Session>>,
    delivers: bool,
}

#[repr(C)]
struct Listener(ProfilerTable, &'static Api, Arc<Session>);

/// Panics stop here.
fn guard(api: &Api, work: impl FnOnce() -> opmeter_core::Result<()>) -> Status {
    let why = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return OK,
        Ok(Err(why)) => why.to_string(),
        Err(_) => "an internal check failed".into(),
    };
    // SAFETY: the base is ORT's.
    unsafe { failure(api.base, &why) }
}

extern "C" fn name(_: Opaque) -> *const c_char {
    c"OpmeterExecutionProvider".as_ptr()
}

/// The body of `CreateEpFactories`. The one factory lasts as long as the process.
///
/// # Safety
/// The arguments are those that ORT gives that function.
pub unsafe fn create_factories(base: Opaque, factories: *mut Opaque, count: *mut usize) -> Status {
    extern "C" fn vendor(_: Opaque) -> *const c_char {
        c"opmeter".as_ptr()
    }
    extern "C" fn own_version(_: Opaque) -> *const c_char {
        concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
    }
    extern "C" fn vendor_id(_: Opaque) -> u32 {
        0
    }
    extern "C" fn is_stream_aware(_: Opaque) -> bool {
        false
    }
    unsafe extern "C" fn create_data_transfer(_: Opaque, transfer: *mut Opaque) -> Status {
        // SAFETY: ORT gives a place for the result.
        unsafe { *transfer = null() };
        OK
    }
    static FACTORY: OnceLock<Factory> = OnceLock::new();
    let table = FactoryTable {
        version: VERSION,
        name,
        vendor,
        supported_devices,
        create_provider,
        release_provider,
        vendor_id,
        own_version,
        models_and_allocators: [0; 3],
        create_data_transfer,
        is_stream_aware,
        later: [0; 32],
    };
    // SAFETY: the caller's promise; ORT has room for at least one factory.
    unsafe {
        let base = &*base.cast::<ApiBase>();
        match Api::new(base) {
            Ok(api) => {
                (*factories, *count) = (std::ptr::from_ref(FACTORY.get_or_init(|| Factory(table, api))).cast(), 1)
            }
            Err(why) => return failure(base, &why),
        }
    }
    OK
}

unsafe extern "C" fn supported_devices(
    factory: Opaque,
    devices: *const Opaque,
    count: usize,
    chosen: *mut Opaque,
    room: usize,
    used: *mut usize,
) -> Status {
    // SAFETY: ORT passes our factory, `count` devices, and `room` places. Type 0 is a CPU.
    unsafe {
        let api = &(*factory.cast::<Factory>()).1;
        let cpu = (0..count).map(|at| *devices.add(at)).find(|&device| room > 0 && (api.device_type)(device) == 0);
        *used = cpu.iter().count();
        cpu.map_or(OK, |cpu| (api.create_device)(factory, cpu, null(), null(), chosen))
    }
}

unsafe extern "C" fn create_provider(
    factory: Opaque,
    _: Opaque,
    _: Opaque,
    _: usize,
    options: Opaque,
    _: Opaque,
    result: *mut Opaque,
) -> Status {
    extern "C" fn capability(_: Opaque, _: Opaque, _: Opaque) -> Status {
        OK
    }
    // SAFETY: ORT passes our factory, the session's options, and a place for the result.
    unsafe {
        let api = &(*factory.cast::<Factory>()).1;
        guard(api, || {
            let id = api.number_in(options, c"opmeter.profiler");
            let session = id.map_or_else(|| crate::from_environment().map(Some), |id| Ok(crate::offered(id)))?;
            session.iter().for_each(|session| session.profiler.describe("onnxruntime_version", &*api.version));
            let table = ProviderTable {
                version: VERSION,
                name,
                capability,
                for_running_nodes: [0; 13],
                create_profiler,
                later: [0; 32],
            };
            *result = Box::into_raw(Box::new(Provider { table, api, session, delivers: id.is_none() })).cast();
            Ok(())
        })
    }
}

unsafe extern "C" fn release_provider(_: Opaque, provider: Opaque) {
    // SAFETY: ORT hands back the box, once.
    let provider = unsafe { Box::from_raw(provider.cast::<Provider>().cast_mut()) };
    let _ = catch_unwind(AssertUnwindSafe(move || {
        provider.session.filter(|_| provider.delivers).inspect(|it| crate::deliver(it)).map(drop)
    }));
}

unsafe extern "C" fn create_profiler(provider: Opaque, result: *mut Opaque) -> Status {
    extern "C" fn start_profiling(_: Opaque, _: i64) -> Status {
        OK
    }
    extern "C" fn end_profiling(_: Opaque, _: Opaque) -> Status {
        OK
    }
    unsafe extern "C" fn release(listener: Opaque) {
        // SAFETY: ORT hands back the box, once.
        let listener = unsafe { Box::from_raw(listener.cast::<Listener>().cast_mut()) };
        let _ = catch_unwind(AssertUnwindSafe(move || drop(listener)));
    }
    let table = ProfilerTable {
        version: VERSION,
        release,
        start_profiling,
        start_event,
        stop_event,
        end_profiling,
        later: [0; 8],
    };
    // SAFETY: ORT passes our provider, and a place for the result.
    unsafe {
        let provider = &*provider.cast::<Provider>();
        *result = provider
            .session
            .clone()
            .map_or(null(), |session| Box::into_raw(Box::new(Listener(table, provider.api, session))).cast());
    }
    OK
}

unsafe extern "C" fn start_event(listener: Opaque, _: u64) -> Status {
    // SAFETY: ORT passes our listener.
    let Listener(_, api, session) = unsafe { &*listener.cast() };
    guard(api, || {
        session.start();
        Ok(())
    })
}

unsafe extern "C" fn stop_event(listener: Opaque, _: u64, event: Opaque) -> Status {
    // SAFETY: ORT passes our listener, and an event that lasts for this call.
    unsafe {
        let Listener(_, api, session) = &*listener.cast();
        guard(api, || session.stop(&Event::new(api, event)))
    }
}
