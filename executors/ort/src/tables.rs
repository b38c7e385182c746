//! The tables of ONNX Runtime's provider interface, as of version 25, which `ort-sys` does not have.
//! They only ever grow at the end. A test checks `LAYOUT` against the real header.

use ort_sys::{OrtGraph, OrtHardwareDevice, OrtSessionOptions, OrtStatusPtr as Status};
use std::ffi::{c_char, c_void};
use std::mem::offset_of;

pub const VERSION: u32 = 25;
pub const NODE_CATEGORY: i32 = 1;

/// Anything of ONNX Runtime's that is only passed back to it, or one of our own objects.
pub type Opaque = *const c_void;
/// A function that is not provided or not called.
pub type Unused = usize;

/// `OrtEpFactory`.
#[repr(C)]
pub struct FactoryTable {
    pub version: u32,
    pub name: extern "C" fn(Opaque) -> *const c_char,
    pub vendor: extern "C" fn(Opaque) -> *const c_char,
    pub supported_devices:
        unsafe extern "C" fn(Opaque, *const *const OrtHardwareDevice, usize, *mut Opaque, usize, *mut usize) -> Status,
    pub create_provider:
        unsafe extern "C" fn(Opaque, Opaque, Opaque, usize, *const OrtSessionOptions, Opaque, *mut Opaque) -> Status,
    pub release_provider: unsafe extern "C" fn(Opaque, Opaque),
    pub vendor_id: extern "C" fn(Opaque) -> u32,
    pub own_version: extern "C" fn(Opaque) -> *const c_char,
    pub for_models_and_allocators: [Unused; 3],
    pub create_data_transfer: unsafe extern "C" fn(Opaque, *mut Opaque) -> Status,
    pub is_stream_aware: extern "C" fn(Opaque) -> bool,
    /// Longer than ONNX Runtime's own, in case it reads a later field without checking the version.
    pub later: [Unused; 32],
}

/// `OrtEp`.
#[repr(C)]
pub struct ProviderTable {
    pub version: u32,
    pub name: extern "C" fn(Opaque) -> *const c_char,
    pub capability: unsafe extern "C" fn(Opaque, *const OrtGraph, Opaque) -> Status,
    pub for_compiling_nodes: [Unused; 5],
    pub on_run_start: unsafe extern "C" fn(Opaque, Opaque) -> Status,
    pub on_run_end: unsafe extern "C" fn(Opaque, Opaque, bool) -> Status,
    pub for_running_nodes: [Unused; 6],
    pub create_profiler: unsafe extern "C" fn(Opaque, *mut Opaque) -> Status,
    pub later: [Unused; 32],
}

/// `OrtEpProfilerImpl`.
#[repr(C)]
pub struct ListenerTable {
    pub version: u32,
    pub release: unsafe extern "C" fn(Opaque),
    pub start_profiling: extern "C" fn(Opaque, i64) -> Status,
    pub start_event: unsafe extern "C" fn(Opaque, u64) -> Status,
    pub stop_event: unsafe extern "C" fn(Opaque, u64, Opaque) -> Status,
    pub end_profiling: unsafe extern "C" fn(Opaque, Opaque) -> Status,
    pub later: [Unused; 8],
}

/// `OrtEpApi`, up to the last function that is called.
#[repr(C)]
pub struct ProviderApi {
    pub create_device: unsafe extern "C" fn(Opaque, *const OrtHardwareDevice, Opaque, Opaque, *mut Opaque) -> Status,
    for_graphs_and_kernels: [Unused; 66],
    pub event_category: unsafe extern "C" fn(Opaque, *mut i32) -> Status,
    pub event_name: unsafe extern "C" fn(Opaque, *mut *const c_char) -> Status,
    for_event_times: [Unused; 2],
    pub event_argument: unsafe extern "C" fn(Opaque, *const c_char, *mut *const c_char) -> Status,
}

/// Each fact above that ONNX Runtime's header must agree with, as a C expression and its value.
pub const LAYOUT: [(&str, usize); 24] = [
    ("OrtProfilingEventCategory_NODE", NODE_CATEGORY as usize),
    ("offsetof(OrtEpFactory, GetName)", offset_of!(FactoryTable, name)),
    ("offsetof(OrtEpFactory, GetVendor)", offset_of!(FactoryTable, vendor)),
    ("offsetof(OrtEpFactory, GetSupportedDevices)", offset_of!(FactoryTable, supported_devices)),
    ("offsetof(OrtEpFactory, CreateEp)", offset_of!(FactoryTable, create_provider)),
    ("offsetof(OrtEpFactory, ReleaseEp)", offset_of!(FactoryTable, release_provider)),
    ("offsetof(OrtEpFactory, GetVendorId)", offset_of!(FactoryTable, vendor_id)),
    ("offsetof(OrtEpFactory, GetVersion)", offset_of!(FactoryTable, own_version)),
    ("offsetof(OrtEpFactory, CreateDataTransfer)", offset_of!(FactoryTable, create_data_transfer)),
    ("offsetof(OrtEpFactory, IsStreamAware)", offset_of!(FactoryTable, is_stream_aware)),
    ("offsetof(OrtEp, GetName)", offset_of!(ProviderTable, name)),
    ("offsetof(OrtEp, GetCapability)", offset_of!(ProviderTable, capability)),
    ("offsetof(OrtEp, OnRunStart)", offset_of!(ProviderTable, on_run_start)),
    ("offsetof(OrtEp, OnRunEnd)", offset_of!(ProviderTable, on_run_end)),
    ("offsetof(OrtEp, CreateProfiler)", offset_of!(ProviderTable, create_profiler)),
    ("offsetof(OrtEpProfilerImpl, Release)", offset_of!(ListenerTable, release)),
    ("offsetof(OrtEpProfilerImpl, StartProfiling)", offset_of!(ListenerTable, start_profiling)),
    ("offsetof(OrtEpProfilerImpl, StartEvent)", offset_of!(ListenerTable, start_event)),
    ("offsetof(OrtEpProfilerImpl, StopEvent)", offset_of!(ListenerTable, stop_event)),
    ("offsetof(OrtEpProfilerImpl, EndProfiling)", offset_of!(ListenerTable, end_profiling)),
    ("offsetof(OrtEpApi, CreateEpDevice)", offset_of!(ProviderApi, create_device)),
    ("offsetof(OrtEpApi, ProfilingEvent_GetCategory)", offset_of!(ProviderApi, event_category)),
    ("offsetof(OrtEpApi, ProfilingEvent_GetName)", offset_of!(ProviderApi, event_name)),
    ("offsetof(OrtEpApi, ProfilingEvent_GetArgValue)", offset_of!(ProviderApi, event_argument)),
];
