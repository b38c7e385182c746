//! The plugin ABI. `opmeter_plugin.h` is generated from this file.

use std::ffi::{c_char, c_void};

/// Host and plugin must have the same major version.
pub const OPMETER_ABI_MAJOR: u32 = 1;
/// Any minor version loads.
pub const OPMETER_ABI_MINOR: u32 = 1;

/// A function succeeded.
pub const OPMETER_OK: i32 = 0;
/// A function failed, and wrote why into the host's error buffer.
pub const OPMETER_FAILED: i32 = 1;

/// Slot state: there is no reading. Slots start out so.
pub const OPMETER_SLOT_MISSING: u32 = 0;
/// Slot state: a true reading.
pub const OPMETER_SLOT_EXACT: u32 = 1;
/// Slot state: an approximate reading.
pub const OPMETER_SLOT_ESTIMATED: u32 = 2;
/// Slot state: a reading from a model of the machine.
pub const OPMETER_SLOT_SIMULATED: u32 = 3;
/// Slot state: the value is a token, which `resolve` replaces.
pub const OPMETER_SLOT_PENDING: u32 = 4;
/// Slot state, at the stop of a run: this reading is true, but those of the run's calls missed some work.
pub const OPMETER_SLOT_INCOMPLETE: u32 = 5;

/// Kind: only grows. A call's value is its stop reading less its start reading.
pub const OPMETER_KIND_COUNTER: u32 = 0;
/// Kind: rises and falls. A call's value is the change when summed, and otherwise the stop reading.
pub const OPMETER_KIND_GAUGE: u32 = 1;
/// Kind: `stop` writes the call's own value, which leaves out nested calls.
pub const OPMETER_KIND_VALUE: u32 = 2;

/// Numeric type: `uint64_t`.
pub const OPMETER_TYPE_U64: u32 = 0;
/// Numeric type: the bits of an `int64_t`.
pub const OPMETER_TYPE_I64: u32 = 1;
/// Numeric type: the bits of a `double`. The host rounds it to a multiple of `scale`.
pub const OPMETER_TYPE_F64: u32 = 2;

/// Aggregation: calls add up.
pub const OPMETER_AGGREGATE_SUM: u32 = 0;
/// Aggregation: the least call.
pub const OPMETER_AGGREGATE_MIN: u32 = 1;
/// Aggregation: the greatest call.
pub const OPMETER_AGGREGATE_MAX: u32 = 2;
/// Aggregation: the mean call.
pub const OPMETER_AGGREGATE_MEAN: u32 = 3;

/// Scope: the calling thread.
pub const OPMETER_SCOPE_THREAD: u32 = 0;
/// Scope: all threads of the process.
pub const OPMETER_SCOPE_THREADS: u32 = 1;
/// Scope: the process.
pub const OPMETER_SCOPE_PROCESS: u32 = 2;
/// Scope: the call's device.
pub const OPMETER_SCOPE_DEVICE: u32 = 3;
/// Scope: the machine.
pub const OPMETER_SCOPE_SYSTEM: u32 = 4;

/// Metric flag: not a default, so measured only when named.
pub const OPMETER_METRIC_ON_REQUEST: u32 = 1;
/// Metric flag: measured even when not named.
pub const OPMETER_METRIC_ALWAYS: u32 = 2;
/// Metric flag: never reported. It is another metric's enabled or running slot.
pub const OPMETER_METRIC_HELPER: u32 = 4;
/// Metric flag: the process runs in a simulator, so other counters and gauges mean nothing.
pub const OPMETER_METRIC_SIMULATED: u32 = 8;
/// Metric flag: `start` and `stop` never read `OpmeterCall::site`. When all of a collector's metrics have it, the work
/// of finding a site stays outside that collector's window.
pub const OPMETER_METRIC_IGNORES_SITE: u32 = 16;

/// Need: the types and shapes of each call's tensors.
pub const OPMETER_NEEDS_SHAPES: u32 = 1;
/// Need: the contents of each call's tensors.
pub const OPMETER_NEEDS_VALUES: u32 = 2;
/// Need: the device has finished its work before each hook.
pub const OPMETER_NEEDS_FENCE: u32 = 4;
/// Need: a pass to itself, because reading disturbs other metrics.
pub const OPMETER_NEEDS_OWN_PASS: u32 = 8;

/// Cost of a read: a few cycles. The cheapest collector is innermost.
pub const OPMETER_COST_CLOCK: u32 = 1;
/// Cost of a read: work in user space.
pub const OPMETER_COST_USER: u32 = 2;
/// Cost of a read: a system call. Zero means this too.
pub const OPMETER_COST_SYSCALL: u32 = 3;
/// Cost of a read: more than that.
pub const OPMETER_COST_HEAVY: u32 = 4;

/// Request flag: the user chose no metrics, so declare your defaults too.
pub const OPMETER_REQUEST_DEFAULTS: u32 = 1;
/// Request flag: declare everything you know. No reader will be opened.
pub const OPMETER_REQUEST_LIST: u32 = 2;

/// For `prepare`: the collector sits the next run out, so it should give up shared resources.
pub const OPMETER_PASS_NONE: u32 = 0xFFFFFFFF;

/// Call flag: this is a whole run, and it has no site.
pub const OPMETER_CALL_RUN: u32 = 1;
/// Call flag: a warm-up or a calibration, whose values reach no row.
pub const OPMETER_CALL_UNMEASURED: u32 = 2;
/// Call flag: the executor gave the call's tensors, so an empty list means that there are none.
pub const OPMETER_CALL_HAS_TENSORS: u32 = 4;

/// Tensor role: not known. Seen at `start` and at `stop`.
pub const OPMETER_ROLE_UNKNOWN: u32 = 0;
/// Tensor role: an input. Seen at `start`.
pub const OPMETER_ROLE_INPUT: u32 = 1;
/// Tensor role: an output. Seen at `stop`.
pub const OPMETER_ROLE_OUTPUT: u32 = 2;

/// One reading. This record never grows.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct OpmeterSlot {
    /// The reading, in the metric's numeric type.
    pub value: u64,
    /// An `OPMETER_SLOT_` state.
    pub state: u32,
    /// Leave it zero.
    pub reserved: u32,
}

/// The host's buffer for the cause of a failure. This record never grows.
#[repr(C)]
pub struct OpmeterError {
    /// UTF-8, ended by a zero byte.
    pub message: [c_char; 512],
}

/// A metric. Zero is a sound default for every field after `name`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct OpmeterMetric {
    /// The size of this record.
    pub size: u64,
    /// What users ask for, in any letter case.
    pub name: *const c_char,
    /// Such as `ns` or `bytes`. Null means `count`.
    pub unit: *const c_char,
    /// One line for `opmeter list`.
    pub description: *const c_char,
    /// Null when it can be counted; otherwise the cause and the remedy.
    pub unavailable: *const c_char,
    /// Something that two collectors cannot use in one pass, such as `pmu`; or null.
    pub resource: *const c_char,
    /// A counter wraps to zero at this value. With zero, a fall makes the call missing.
    pub modulus: u64,
    /// How many units one integer step is. Zero means 1, or 1e-6 for `OPMETER_TYPE_F64`.
    pub scale: f64,
    /// An `OPMETER_KIND_`.
    pub kind: u32,
    /// An `OPMETER_TYPE_`.
    pub numeric_type: u32,
    /// An `OPMETER_AGGREGATE_`.
    pub aggregation: u32,
    /// An `OPMETER_SCOPE_`.
    pub scope: u32,
    /// `OPMETER_METRIC_` flags.
    pub flags: u32,
    /// `OPMETER_NEEDS_` flags.
    pub needs: u32,
    /// Metrics of one collector with the same number fit into one pass.
    pub pass: u32,
    /// One more than the slot of the time enabled, or zero.
    pub enabled_slot: u32,
    /// One more than the slot of the time running, or zero.
    pub running_slot: u32,
    /// Leave it zero.
    pub reserved: u32,
}

/// An option that users set under `[collectors.NAME]`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct OpmeterOption {
    /// The size of this record.
    pub size: u64,
    /// The key.
    pub name: *const c_char,
    /// One line for `opmeter list`.
    pub help: *const c_char,
    /// The value when the user sets none.
    pub default_value: *const c_char,
}

/// What `create` is asked for. It lasts for that call.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct OpmeterRequest {
    /// The size of this record.
    pub size: u64,
    /// Names that no earlier collector could count. Ignore those you do not know.
    pub names: *const *const c_char,
    /// For each name, a set. Names in the same set other than zero should share a pass.
    pub sets: *const u32,
    /// The value of each option, in the order of the descriptor.
    pub option_values: *const *const c_char,
    /// The length of `names` and `sets`.
    pub name_count: u32,
    /// `OPMETER_REQUEST_` flags.
    pub flags: u32,
}

/// The host's callbacks, which copy what they are given. It lasts until `destroy` returns.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct OpmeterHost {
    /// The size of this record.
    pub size: u64,
    /// The first argument of each callback.
    pub context: *mut c_void,
    /// Inside `create` only: declares the metric of the next slot, counting from zero.
    pub declare: unsafe extern "C" fn(context: *mut c_void, metric: *const OpmeterMetric),
    /// Any thread, any time: adds a note to the report. It takes a lock.
    pub note: unsafe extern "C" fn(context: *mut c_void, text: *const c_char),
}

/// A place that calls are made from. It lasts as long as the profiler, and no text is null.
#[repr(C)]
pub struct OpmeterSite {
    /// The size of this record.
    pub size: u64,
    /// The node's or kernel's name.
    pub name: *const c_char,
    /// The operator type.
    pub op: *const c_char,
    /// Such as `cpu0` or `cuda1`.
    pub device: *const c_char,
    /// Such as `float32[1, 64], float32[64, 64]`.
    pub shapes: *const c_char,
    /// Small, and unique in one profiler.
    pub id: u64,
}

/// A read-only tensor. It lasts for one hook.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct OpmeterTensor {
    /// The size of this record.
    pub size: u64,
    /// `rank` dimensions.
    pub shape: *const i64,
    /// The elements in row-major order, or null when they cannot be read from the CPU.
    pub data: *const c_void,
    /// The number of dimensions.
    pub rank: u32,
    /// An `OPMETER_ROLE_`.
    pub role: u32,
    /// DLPack's type code: 0 int, 1 uint, 2 float, 3 opaque, 4 bfloat, 5 complex, 6 bool.
    pub code: u8,
    /// Bits in one lane.
    pub bits: u8,
    /// Lanes in one element.
    pub lanes: u16,
    /// Leave it zero.
    pub reserved: u32,
}

/// The call that a hook is about. It lasts for that hook.
#[repr(C)]
pub struct OpmeterCall {
    /// The size of this record.
    pub size: u64,
    /// Null for a run. Where the executor names a call only at its end, it is null at `start`, and at `stop` too
    /// for a clock and for a collector with `OPMETER_METRIC_IGNORES_SITE`.
    pub site: *const OpmeterSite,
    /// Given only in passes that need shapes or values.
    pub tensors: *const *const OpmeterTensor,
    /// Where a failing hook writes why.
    pub error: *mut OpmeterError,
    /// The length of `tensors`.
    pub tensor_count: u32,
    /// Zero for a run, one for a call that is in no other call, and at most 1,024.
    pub depth: u32,
    /// `OPMETER_CALL_` flags.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
}

/// An attribute of a node. This record never grows.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct OpmeterAttribute {
    /// Such as `strides`.
    pub name: *const c_char,
    /// Text as it is, a number such as `0.5`, or a list of numbers such as `[2, 2]`.
    pub value: *const c_char,
}

/// What the model says about the node that a call runs. It lasts for one hook. Since ABI 1.1.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct OpmeterNode {
    /// The size of this record.
    pub size: u64,
    /// The names in the path of its layer, outermost first.
    pub layer: *const *const c_char,
    /// Its attributes, in the order of their names.
    pub attributes: *const OpmeterAttribute,
    /// The length of `layer`.
    pub layer_count: u32,
    /// The length of `attributes`.
    pub attribute_count: u32,
}

/// What the `OpmeterCall` of a hook is the start of, when its size says so. Since ABI 1.1.
#[repr(C)]
pub struct OpmeterCall1_1 {
    /// Its `size` is that of this whole record.
    pub base: OpmeterCall,
    /// The model of the call's run, or empty. It is never null, and lasts as long as the profiler.
    pub model: *const c_char,
    /// The phase of the call's run, or empty. It is never null, and lasts as long as the profiler.
    pub phase: *const c_char,
    /// Null whenever `site` is, and where the executor knows no layer and no attribute.
    pub node: *const OpmeterNode,
}

/// A collector. It lasts as long as the process. Only `create`, `start` and `stop` are required.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct OpmeterDescriptor {
    /// The size of this record.
    pub size: u64,
    /// `OPMETER_ABI_MAJOR`.
    pub abi_major: u32,
    /// `OPMETER_ABI_MINOR`.
    pub abi_minor: u32,
    /// The name in `METRIC@NAME` and `[collectors.NAME]`.
    pub name: *const c_char,
    /// Any thread: declares metrics and makes an instance. A failure stops the profiler from being made.
    pub create: Option<
        unsafe extern "C" fn(
            host: *const OpmeterHost,
            request: *const OpmeterRequest,
            instance: *mut *mut c_void,
            error: *mut OpmeterError,
        ) -> i32,
    >,
    /// Reader's thread: writes readings before a call, one slot for each metric declared. A failure retires the collector.
    pub start:
        Option<unsafe extern "C" fn(reader: *mut c_void, call: *const OpmeterCall, slots: *mut OpmeterSlot) -> i32>,
    /// Reader's thread: writes readings after the innermost open call.
    pub stop:
        Option<unsafe extern "C" fn(reader: *mut c_void, call: *const OpmeterCall, slots: *mut OpmeterSlot) -> i32>,
    /// Any thread, after the last reader has closed: frees the instance.
    pub destroy: Option<unsafe extern "C" fn(instance: *mut c_void)>,
    /// Each calling thread, perhaps several at once: makes its reader. Without this, the instance is every thread's reader.
    pub open_reader:
        Option<unsafe extern "C" fn(instance: *mut c_void, reader: *mut *mut c_void, error: *mut OpmeterError) -> i32>,
    /// Reader's thread, perhaps while it exits: frees the reader.
    pub close_reader: Option<unsafe extern "C" fn(reader: *mut c_void)>,
    /// Reader's thread, with no call open: selects one of this collector's passes, or `OPMETER_PASS_NONE`.
    pub prepare: Option<unsafe extern "C" fn(reader: *mut c_void, pass: u32, error: *mut OpmeterError) -> i32>,
    /// Reader's thread: the innermost open call will get no `stop`.
    pub cancel: Option<unsafe extern "C" fn(reader: *mut c_void, call: *const OpmeterCall)>,
    /// Reader's thread, perhaps with calls open: replaces the pending slots of `count` rows, oldest first. It may wait.
    pub resolve: Option<
        unsafe extern "C" fn(
            reader: *mut c_void,
            rows: *const *mut OpmeterSlot,
            count: u64,
            error: *mut OpmeterError,
        ) -> i32,
    >,
    /// One line for `opmeter list`.
    pub description: *const c_char,
    /// `option_count` options.
    pub options: *const *const OpmeterOption,
    /// The length of `options`.
    pub option_count: u32,
    /// An `OPMETER_COST_`.
    pub cost: u32,
}

/// The type of `opmeter_plugin_entry`, the one function that a plugin exports. It may be called more than once.
pub type OpmeterEntry = unsafe extern "C" fn(host_major: u32, host_minor: u32) -> *const OpmeterDescriptor;
