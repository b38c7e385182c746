//! The objects that ONNX Runtime asks for: a factory, a provider for each session, and a listener for each profile.
//!
//! Each starts with ONNX Runtime's table, so the pointer that it passes back is a pointer to the whole.

use crate::api::{Api, Event, failure};
use crate::attached::Attached;
use crate::events::{Session, count_refused_runs};
use crate::tables::{FactoryTable, ListenerTable, Opaque, ProviderTable, VERSION};
use opmeter_sdk::host::{array, catch_panic};
use ort_sys::{
    OrtApiBase, OrtGraph, OrtHardwareDevice, OrtHardwareDeviceType, OrtSessionOptions, OrtStatusPtr as Status,
};
use std::ffi::{c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::{Arc, OnceLock};

const OK: Status = Status(null_mut());

#[repr(C)]
struct Factory {
    table: FactoryTable,
    api: Api,
}

#[repr(C)]
struct Provider {
    table: ProviderTable,
    api: &'static Api,
    /// `None` when the profiler that the session's options name is gone.
    session: Option<Arc<Session>>,
}

#[repr(C)]
struct Listener {
    table: ListenerTable,
    api: &'static Api,
    session: Arc<Session>,
}

/// Turns an error or a panic into a status for ONNX Runtime.
fn guard(api: &Api, work: impl FnOnce() -> opmeter_core::Result<()>) -> Status {
    match catch_panic(work) {
        Ok(Ok(())) => OK,
        Ok(Err(why)) => failure(api.base, &why.to_string()),
        Err(panic) => failure(api.base, &format!("an internal check failed: {panic}")),
    }
}

extern "C" fn name(_: Opaque) -> *const c_char {
    c"OpmeterExecutionProvider".as_ptr()
}

/// The body of `CreateEpFactories`. The one factory lasts as long as the process.
///
/// # Safety
/// The arguments are those that ONNX Runtime gives that function.
pub unsafe fn create_factories(base: Opaque, factories: *mut Opaque, count: *mut usize) -> *mut c_void {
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
        // SAFETY: ONNX Runtime gives a place for the result.
        unsafe { *transfer = null() };
        OK
    }
    static FACTORY: OnceLock<Factory> = OnceLock::new();

    // SAFETY: the base is ONNX Runtime's, and lasts as long as the process.
    let base = unsafe { &*base.cast::<OrtApiBase>() };
    let api = match Api::new(base) {
        Ok(api) => api,
        Err(why) => return failure(base, &why).0.cast(),
    };
    let table = FactoryTable {
        version: VERSION,
        name,
        vendor,
        supported_devices,
        create_provider,
        release_provider,
        vendor_id,
        own_version,
        for_models_and_allocators: [0; 3],
        create_data_transfer,
        is_stream_aware,
        later: [0; 32],
    };
    // SAFETY: ONNX Runtime gives room for at least one factory, and a place for their number.
    unsafe {
        *factories = std::ptr::from_ref(FACTORY.get_or_init(|| Factory { table, api })).cast();
        *count = 1;
    }
    null_mut()
}

unsafe extern "C" fn supported_devices(
    factory: Opaque,
    devices: *const *const OrtHardwareDevice,
    count: usize,
    chosen: *mut Opaque,
    room: usize,
    used: *mut usize,
) -> Status {
    // SAFETY: ONNX Runtime passes our factory, `count` devices, `room` places for ours, and one for their number.
    unsafe {
        let api = &(*factory.cast::<Factory>()).api;
        for &device in array(devices, count) {
            if room > 0 && (api.main.HardwareDevice_Type)(device) == OrtHardwareDeviceType::OrtHardwareDeviceType_CPU {
                *used = 1;
                return (api.providers.create_device)(factory, device, null(), null(), chosen);
            }
        }
        *used = 0;
    }
    OK
}

unsafe extern "C" fn create_provider(
    factory: Opaque,
    _devices: Opaque,
    _metadata: Opaque,
    _device_count: usize,
    options: *const OrtSessionOptions,
    _logger: Opaque,
    result: *mut Opaque,
) -> Status {
    // SAFETY: ONNX Runtime passes our factory, which lasts as long as the process.
    let api = unsafe { &(*factory.cast::<Factory>()).api };
    guard(api, || {
        // SAFETY: ONNX Runtime passes the options of the session that is being made.
        let attached = match unsafe { api.number_in(options, c"opmeter.profiler") } {
            Some(number) => Attached::offered(number),
            None => Some(Attached::from_environment()?),
        };
        if let Some(attached) = &attached {
            attached.profiler.describe("onnxruntime_version", &*api.version);
        }
        let table = ProviderTable {
            version: VERSION,
            name,
            capability,
            for_compiling_nodes: [0; 5],
            on_run_start,
            on_run_end,
            for_running_nodes: [0; 6],
            create_profiler,
            later: [0; 32],
        };
        let provider = Provider { table, api, session: attached.map(Session::new).map(Arc::new) };
        // SAFETY: ONNX Runtime gives a place for the result.
        unsafe { *result = Box::into_raw(Box::new(provider)).cast() };
        Ok(())
    })
}

unsafe extern "C" fn release_provider(_factory: Opaque, provider: Opaque) {
    // SAFETY: ONNX Runtime hands back the box from `create_provider`, once.
    let provider = unsafe { Box::from_raw(provider.cast::<Provider>().cast_mut()) };
    // This function has no way to report a failure.
    let _ = catch_panic(move || {
        count_refused_runs();
        if let Some(session) = &provider.session {
            session.attached.deliver_own_job();
        }
    });
}

/// Lends the session of one of our providers, if it has a profiler.
///
/// # Safety
/// `provider` came from `create_provider`, and has not been released.
unsafe fn with_session(provider: Opaque, work: impl FnOnce(&Api, &Arc<Session>)) -> Status {
    // SAFETY: the caller promises a live provider.
    let Provider { api, session, .. } = unsafe { &*provider.cast() };
    guard(api, || {
        if let Some(session) = session {
            work(api, session);
        }
        Ok(())
    })
}

/// Claims no node, and only learns the model's name.
unsafe extern "C" fn capability(provider: Opaque, graph: *const OrtGraph, _claims: Opaque) -> Status {
    // SAFETY: ONNX Runtime passes our provider, and a graph that lasts for this call.
    unsafe { with_session(provider, |api, session| session.saw_graph(api.name_of(graph))) }
}

unsafe extern "C" fn on_run_start(provider: Opaque, _run_options: Opaque) -> Status {
    // SAFETY: ONNX Runtime passes our provider.
    unsafe { with_session(provider, |_, session| session.run_starts()) }
}

unsafe extern "C" fn on_run_end(provider: Opaque, _run_options: Opaque, _sync_stream: bool) -> Status {
    // SAFETY: ONNX Runtime passes our provider.
    unsafe { with_session(provider, |_, session| session.run_ends()) }
}

unsafe extern "C" fn create_profiler(provider: Opaque, result: *mut Opaque) -> Status {
    extern "C" fn start_profiling(_: Opaque, _: i64) -> Status {
        OK
    }
    extern "C" fn end_profiling(_: Opaque, _: Opaque) -> Status {
        OK
    }
    unsafe extern "C" fn release(listener: Opaque) {
        // SAFETY: ONNX Runtime hands back the box from `create_profiler`, once.
        let listener = unsafe { Box::from_raw(listener.cast::<Listener>().cast_mut()) };
        // This function has no way to report a failure.
        let _ = catch_panic(move || drop(listener));
    }
    let table = ListenerTable {
        version: VERSION,
        release,
        start_profiling,
        start_event,
        stop_event,
        end_profiling,
        later: [0; 8],
    };
    // SAFETY: ONNX Runtime passes our provider, and a place for the result.
    unsafe {
        let Provider { api, session, .. } = &*provider.cast();
        *result = match session.clone() {
            Some(session) => Box::into_raw(Box::new(Listener { table, api, session })).cast(),
            None => null(),
        };
    }
    OK
}

unsafe extern "C" fn start_event(listener: Opaque, _id: u64) -> Status {
    // SAFETY: ONNX Runtime passes our listener.
    let Listener { api, session, .. } = unsafe { &*listener.cast() };
    guard(api, || {
        session.event_starts();
        Ok(())
    })
}

unsafe extern "C" fn stop_event(listener: Opaque, _id: u64, event: Opaque) -> Status {
    // SAFETY: ONNX Runtime passes our listener, and an event that lasts for this call.
    unsafe {
        let Listener { api, session, .. } = &*listener.cast();
        guard(api, || session.event_stops(&Event::new(api, event)))
    }
}
