//! The objects that ONNX Runtime asks for: a factory, a provider for each session, and a listener for each profile.
//!
//! Each starts with ONNX Runtime's table, so the pointer that it passes back is a pointer to the whole.

use crate::api::{Api, Event, failure};
use crate::attached::Attached;
use crate::handle::make_expected_session;
use crate::session::{Caller, Listener, Session};
use crate::switch::RunOptions;
use crate::tables::{FactoryTable, ListenerTable, Opaque, ProviderTable, VERSION};
use crate::{events, graph, requests};
use opmeter_sdk::host::{array, catch_panic, text};
use ort_sys::{
    OrtApiBase, OrtGraph, OrtHardwareDevice, OrtHardwareDeviceType, OrtSessionOptions, OrtStatusPtr as Status,
};
use std::ffi::{c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const OK: Status = Status(null_mut());
/// The name under which the Python package registers the library.
const PACKAGE_REGISTRATION: &str = "opmeter.ort";

#[repr(C)]
struct Factory {
    table: FactoryTable,
    api: Api,
    /// Whether the Python package registered it. The provider is then on offer to every session of the process, and
    /// must do nothing in those that the package has not asked for.
    is_the_packages: bool,
}

#[repr(C)]
struct Provider {
    table: ProviderTable,
    api: &'static Api,
    /// `None` in a session that is not profiled.
    session: Option<Arc<Session>>,
}

#[repr(C)]
struct ListenerObject {
    table: ListenerTable,
    listener: Arc<Listener>,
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

/// The body of `CreateEpFactories`. A factory lasts as long as the process, since sessions can outlive its registration.
///
/// # Safety
/// The arguments are those that ONNX Runtime gives that function.
pub unsafe fn create_factories(
    registration: *const c_char,
    base: Opaque,
    factories: *mut Opaque,
    count: *mut usize,
) -> *mut c_void {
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
    // SAFETY: ONNX Runtime gives the name as C text, room for at least one factory, and a place for their number.
    unsafe {
        let is_the_packages = text(registration) == PACKAGE_REGISTRATION;
        *factories = Box::into_raw(Box::new(Factory { table, api, is_the_packages })).cast();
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
    _options: *const OrtSessionOptions,
    _logger: Opaque,
    result: *mut Opaque,
) -> Status {
    // SAFETY: ONNX Runtime passes our factory, which lasts as long as the process.
    let Factory { api, is_the_packages, .. } = unsafe { &*factory.cast() };
    guard(api, || {
        let mut session = make_expected_session(api);
        if session.is_none() && !is_the_packages {
            session = Some(Arc::new(Session::new(api, Attached::from_environment()?, Caller::Program)));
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
        let provider = Provider { table, api, session };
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
        if let Some(session) = provider.session.as_ref().filter(|session| session.caller == Caller::Program) {
            events::drop_refused_inferences();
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

/// Claims no node, and only learns the model's name and weights.
unsafe extern "C" fn capability(provider: Opaque, graph: *const OrtGraph, _claims: Opaque) -> Status {
    // SAFETY: ONNX Runtime passes our provider, and a graph that lasts for this call.
    unsafe { with_session(provider, |api, session| session.saw_graph(graph::read(api, graph))) }
}

unsafe extern "C" fn on_run_start(provider: Opaque, run_options: Opaque) -> Status {
    // SAFETY: ONNX Runtime passes our provider.
    unsafe { with_session(provider, |_, session| requests::run_starts(session, RunOptions(run_options.addr()))) }
}

unsafe extern "C" fn on_run_end(provider: Opaque, _run_options: Opaque, _sync_stream: bool) -> Status {
    // SAFETY: ONNX Runtime passes our provider.
    unsafe { with_session(provider, |_, session| requests::run_ends(session)) }
}

unsafe extern "C" fn create_profiler(provider: Opaque, result: *mut Opaque) -> Status {
    extern "C" fn start_profiling(_: Opaque, _: i64) -> Status {
        OK
    }
    unsafe extern "C" fn end_profiling(object: Opaque, _: Opaque) -> Status {
        // SAFETY: ONNX Runtime passes our listener.
        let ListenerObject { listener, .. } = unsafe { &*object.cast() };
        if !listener.is_for_one_run {
            listener.session.is_profiled_whole.store(false, Relaxed);
        }
        OK
    }
    unsafe extern "C" fn release(object: Opaque) {
        // SAFETY: ONNX Runtime hands back the box from `create_profiler`, once.
        let object = unsafe { Box::from_raw(object.cast::<ListenerObject>().cast_mut()) };
        // This function has no way to report a failure.
        let _ = catch_panic(move || {
            // The listener of a single run goes when that run returns, on its thread.
            if object.listener.is_for_one_run && object.listener.run_number.load(Relaxed) == 0 {
                events::drop_refused_inferences();
            }
        });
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
        let Provider { session, .. } = &*provider.cast();
        *result = match session.as_ref().filter(|session| !session.profiler().is_forked()) {
            Some(session) => {
                Box::into_raw(Box::new(ListenerObject { table, listener: Arc::new(session.new_listener()) })).cast()
            }
            None => null(),
        };
    }
    OK
}

unsafe extern "C" fn start_event(object: Opaque, _id: u64) -> Status {
    // SAFETY: ONNX Runtime passes our listener.
    let ListenerObject { listener, .. } = unsafe { &*object.cast() };
    guard(listener.session.api, || {
        events::event_starts(listener);
        Ok(())
    })
}

unsafe extern "C" fn stop_event(object: Opaque, _id: u64, event: Opaque) -> Status {
    // SAFETY: ONNX Runtime passes our listener, and an event that lasts for this call.
    unsafe {
        let ListenerObject { listener, .. } = &*object.cast();
        let api = listener.session.api;
        guard(api, || events::event_stops(listener, &Event::new(api, event)))
    }
}
