// The opmeter plugin ABI. Generated from sdk/src/abi.rs and sdk/helpers.h: do not edit.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// A minor version may add constants, and records that start with an older one whose `size` then tells
// which it is. Zero in a new field keeps the old behaviour. Any other edit is a new major version.
// Text is UTF-8 and ends with a zero byte. Memory is freed by the side that allocated it.
// No function may unwind or jump across this interface.
#ifndef OPMETER_PLUGIN_H
#define OPMETER_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

// Host and plugin must have the same major version.
#define OPMETER_ABI_MAJOR 1

// Any minor version loads.
#define OPMETER_ABI_MINOR 1

// A function succeeded.
#define OPMETER_OK 0

// A function failed, and wrote why into the host's error buffer.
#define OPMETER_FAILED 1

// Slot state: there is no reading. Slots start out so.
#define OPMETER_SLOT_MISSING 0

// Slot state: a true reading.
#define OPMETER_SLOT_EXACT 1

// Slot state: an approximate reading.
#define OPMETER_SLOT_ESTIMATED 2

// Slot state: a reading from a model of the machine.
#define OPMETER_SLOT_SIMULATED 3

// Slot state: the value is a token, which `resolve` replaces.
#define OPMETER_SLOT_PENDING 4

// Slot state, at the stop of a run: this reading is true, but those of the run's calls missed some work.
#define OPMETER_SLOT_INCOMPLETE 5

// Kind: only grows. A call's value is its stop reading less its start reading.
#define OPMETER_KIND_COUNTER 0

// Kind: rises and falls. A call's value is the change when summed, and otherwise the stop reading.
#define OPMETER_KIND_GAUGE 1

// Kind: `stop` writes the call's own value, which leaves out nested calls.
#define OPMETER_KIND_VALUE 2

// Numeric type: `uint64_t`.
#define OPMETER_TYPE_U64 0

// Numeric type: the bits of an `int64_t`.
#define OPMETER_TYPE_I64 1

// Numeric type: the bits of a `double`. The host rounds it to a multiple of `scale`.
#define OPMETER_TYPE_F64 2

// Aggregation: calls add up.
#define OPMETER_AGGREGATE_SUM 0

// Aggregation: the least call.
#define OPMETER_AGGREGATE_MIN 1

// Aggregation: the greatest call.
#define OPMETER_AGGREGATE_MAX 2

// Aggregation: the mean call.
#define OPMETER_AGGREGATE_MEAN 3

// Scope: the calling thread.
#define OPMETER_SCOPE_THREAD 0

// Scope: all threads of the process.
#define OPMETER_SCOPE_THREADS 1

// Scope: the process.
#define OPMETER_SCOPE_PROCESS 2

// Scope: the call's device.
#define OPMETER_SCOPE_DEVICE 3

// Scope: the machine.
#define OPMETER_SCOPE_SYSTEM 4

// Metric flag: not a default, so measured only when named.
#define OPMETER_METRIC_ON_REQUEST 1

// Metric flag: measured even when not named.
#define OPMETER_METRIC_ALWAYS 2

// Metric flag: never reported. It is another metric's enabled or running slot.
#define OPMETER_METRIC_HELPER 4

// Metric flag: the process runs in a simulator, so other counters and gauges mean nothing.
#define OPMETER_METRIC_SIMULATED 8

// Metric flag: `start` and `stop` never read `OpmeterCall::site`. When all of a collector's metrics have it, the work
// of finding a site stays outside that collector's window.
#define OPMETER_METRIC_IGNORES_SITE 16

// Need: the types and shapes of each call's tensors.
#define OPMETER_NEEDS_SHAPES 1

// Need: the contents of each call's tensors.
#define OPMETER_NEEDS_VALUES 2

// Need: the device has finished its work before each hook.
#define OPMETER_NEEDS_FENCE 4

// Need: a pass to itself, because reading disturbs other metrics.
#define OPMETER_NEEDS_OWN_PASS 8

// Cost of a read: a few cycles. The cheapest collector is innermost.
#define OPMETER_COST_CLOCK 1

// Cost of a read: work in user space.
#define OPMETER_COST_USER 2

// Cost of a read: a system call. Zero means this too.
#define OPMETER_COST_SYSCALL 3

// Cost of a read: more than that.
#define OPMETER_COST_HEAVY 4

// Request flag: the user chose no metrics, so declare your defaults too.
#define OPMETER_REQUEST_DEFAULTS 1

// Request flag: declare everything you know. No reader will be opened.
#define OPMETER_REQUEST_LIST 2

// For `prepare`: the collector sits the next run out, so it should give up shared resources.
#define OPMETER_PASS_NONE 4294967295

// Call flag: this is a whole run, and it has no site.
#define OPMETER_CALL_RUN 1

// Call flag: a warm-up or a calibration, whose values reach no row.
#define OPMETER_CALL_UNMEASURED 2

// Call flag: the executor gave the call's tensors, so an empty list means that there are none.
#define OPMETER_CALL_HAS_TENSORS 4

// Tensor role: not known. Seen at `start` and at `stop`.
#define OPMETER_ROLE_UNKNOWN 0

// Tensor role: an input. Seen at `start`.
#define OPMETER_ROLE_INPUT 1

// Tensor role: an output. Seen at `stop`.
#define OPMETER_ROLE_OUTPUT 2

// A metric. Zero is a sound default for every field after `name`.
typedef struct OpmeterMetric {
  // The size of this record.
  uint64_t size;
  // What users ask for, in any letter case.
  const char *name;
  // Such as `ns` or `bytes`. Null means `count`.
  const char *unit;
  // One line for `opmeter list`.
  const char *description;
  // Null when it can be counted; otherwise the cause and the remedy.
  const char *unavailable;
  // Something that two collectors cannot use in one pass, such as `pmu`; or null.
  const char *resource;
  // A counter wraps to zero at this value. With zero, a fall makes the call missing.
  uint64_t modulus;
  // How many units one integer step is. Zero means 1, or 1e-6 for `OPMETER_TYPE_F64`.
  double scale;
  // An `OPMETER_KIND_`.
  uint32_t kind;
  // An `OPMETER_TYPE_`.
  uint32_t numeric_type;
  // An `OPMETER_AGGREGATE_`.
  uint32_t aggregation;
  // An `OPMETER_SCOPE_`.
  uint32_t scope;
  // `OPMETER_METRIC_` flags.
  uint32_t flags;
  // `OPMETER_NEEDS_` flags.
  uint32_t needs;
  // Metrics of one collector with the same number fit into one pass.
  uint32_t pass;
  // One more than the slot of the time enabled, or zero.
  uint32_t enabled_slot;
  // One more than the slot of the time running, or zero.
  uint32_t running_slot;
  // Leave it zero.
  uint32_t reserved;
} OpmeterMetric;

// The host's callbacks, which copy what they are given. It lasts until `destroy` returns.
typedef struct OpmeterHost {
  // The size of this record.
  uint64_t size;
  // The first argument of each callback.
  void *context;
  // Inside `create` only: declares the metric of the next slot, counting from zero.
  void (*declare)(void *context, const struct OpmeterMetric *metric);
  // Any thread, any time: adds a note to the report. It takes a lock.
  void (*note)(void *context, const char *text);
} OpmeterHost;

// What `create` is asked for. It lasts for that call.
typedef struct OpmeterRequest {
  // The size of this record.
  uint64_t size;
  // Names that no earlier collector could count. Ignore those you do not know.
  const char *const *names;
  // For each name, a set. Names in the same set other than zero should share a pass.
  const uint32_t *sets;
  // The value of each option, in the order of the descriptor.
  const char *const *option_values;
  // The length of `names` and `sets`.
  uint32_t name_count;
  // `OPMETER_REQUEST_` flags.
  uint32_t flags;
} OpmeterRequest;

// The host's buffer for the cause of a failure. This record never grows.
typedef struct OpmeterError {
  // UTF-8, ended by a zero byte.
  char message[512];
} OpmeterError;

// A place that calls are made from. It lasts as long as the profiler, and no text is null.
typedef struct OpmeterSite {
  // The size of this record.
  uint64_t size;
  // The node's or kernel's name.
  const char *name;
  // The operator type.
  const char *op;
  // Such as `cpu0` or `cuda1`.
  const char *device;
  // Such as `float32[1, 64], float32[64, 64]`.
  const char *shapes;
  // Small, and unique in one profiler.
  uint64_t id;
} OpmeterSite;

// A read-only tensor. It lasts for one hook.
typedef struct OpmeterTensor {
  // The size of this record.
  uint64_t size;
  // `rank` dimensions.
  const int64_t *shape;
  // The elements in row-major order, or null when they cannot be read from the CPU.
  const void *data;
  // The number of dimensions.
  uint32_t rank;
  // An `OPMETER_ROLE_`.
  uint32_t role;
  // DLPack's type code: 0 int, 1 uint, 2 float, 3 opaque, 4 bfloat, 5 complex, 6 bool.
  uint8_t code;
  // Bits in one lane.
  uint8_t bits;
  // Lanes in one element.
  uint16_t lanes;
  // Leave it zero.
  uint32_t reserved;
} OpmeterTensor;

// The call that a hook is about. It lasts for that hook.
typedef struct OpmeterCall {
  // The size of this record.
  uint64_t size;
  // Null for a run. Where the executor names a call only at its end, it is null at `start`, and at `stop` too
  // for a clock and for a collector with `OPMETER_METRIC_IGNORES_SITE`.
  const struct OpmeterSite *site;
  // Given only in passes that need shapes or values.
  const struct OpmeterTensor *const *tensors;
  // Where a failing hook writes why.
  struct OpmeterError *error;
  // The length of `tensors`.
  uint32_t tensor_count;
  // Zero for a run, one for a call that is in no other call, and at most 1,024.
  uint32_t depth;
  // `OPMETER_CALL_` flags.
  uint32_t flags;
  // Zero.
  uint32_t reserved;
} OpmeterCall;

// One reading. This record never grows.
typedef struct OpmeterSlot {
  // The reading, in the metric's numeric type.
  uint64_t value;
  // An `OPMETER_SLOT_` state.
  uint32_t state;
  // Leave it zero.
  uint32_t reserved;
} OpmeterSlot;

// An option that users set under `[collectors.NAME]`.
typedef struct OpmeterOption {
  // The size of this record.
  uint64_t size;
  // The key.
  const char *name;
  // One line for `opmeter list`.
  const char *help;
  // The value when the user sets none.
  const char *default_value;
} OpmeterOption;

// A collector. It lasts as long as the process. Only `create`, `start` and `stop` are required.
typedef struct OpmeterDescriptor {
  // The size of this record.
  uint64_t size;
  // `OPMETER_ABI_MAJOR`.
  uint32_t abi_major;
  // `OPMETER_ABI_MINOR`.
  uint32_t abi_minor;
  // The name in `METRIC@NAME` and `[collectors.NAME]`.
  const char *name;
  // Any thread: declares metrics and makes an instance. A failure stops the profiler from being made.
  int32_t (*create)(const struct OpmeterHost *host,
                    const struct OpmeterRequest *request,
                    void **instance,
                    struct OpmeterError *error);
  // Reader's thread: writes readings before a call, one slot for each metric declared. A failure retires the collector.
  int32_t (*start)(void *reader, const struct OpmeterCall *call, struct OpmeterSlot *slots);
  // Reader's thread: writes readings after the innermost open call.
  int32_t (*stop)(void *reader, const struct OpmeterCall *call, struct OpmeterSlot *slots);
  // Any thread, after the last reader has closed: frees the instance.
  void (*destroy)(void *instance);
  // Each calling thread, perhaps several at once: makes its reader. Without this, the instance is every thread's reader.
  int32_t (*open_reader)(void *instance, void **reader, struct OpmeterError *error);
  // Reader's thread, perhaps while it exits: frees the reader.
  void (*close_reader)(void *reader);
  // Reader's thread, with no call open: selects one of this collector's passes, or `OPMETER_PASS_NONE`.
  int32_t (*prepare)(void *reader, uint32_t pass, struct OpmeterError *error);
  // Reader's thread: the innermost open call will get no `stop`.
  void (*cancel)(void *reader, const struct OpmeterCall *call);
  // Reader's thread, perhaps with calls open: replaces the pending slots of `count` rows, oldest first. It may wait.
  int32_t (*resolve)(void *reader, struct OpmeterSlot *const *rows, uint64_t count, struct OpmeterError *error);
  // One line for `opmeter list`.
  const char *description;
  // `option_count` options.
  const struct OpmeterOption *const *options;
  // The length of `options`.
  uint32_t option_count;
  // An `OPMETER_COST_`.
  uint32_t cost;
} OpmeterDescriptor;

// The type of `opmeter_plugin_entry`, the one function that a plugin exports. It may be called more than once.
typedef const struct OpmeterDescriptor *(*OpmeterEntry)(uint32_t host_major, uint32_t host_minor);

// An attribute of a node. This record never grows.
typedef struct OpmeterAttribute {
  // Such as `strides`.
  const char *name;
  // Text as it is, a number such as `0.5`, or a list of numbers such as `[2, 2]`.
  const char *value;
} OpmeterAttribute;

// What the model says about the node that a call runs. It lasts for one hook. Since ABI 1.1.
typedef struct OpmeterNode {
  // The size of this record.
  uint64_t size;
  // The names in the path of its layer, outermost first.
  const char *const *layer;
  // Its attributes, in the order of their names.
  const struct OpmeterAttribute *attributes;
  // The length of `layer`.
  uint32_t layer_count;
  // The length of `attributes`.
  uint32_t attribute_count;
} OpmeterNode;

// What the `OpmeterCall` of a hook is the start of, when its size says so. Since ABI 1.1.
typedef struct OpmeterCall1_1 {
  // Its `size` is that of this whole record.
  struct OpmeterCall base;
  // The model of the call's run, or empty. It is never null, and lasts as long as the profiler.
  const char *model;
  // The phase of the call's run, or empty. It is never null, and lasts as long as the profiler.
  const char *phase;
  // Null whenever `site` is, and where the executor knows no layer and no attribute.
  const struct OpmeterNode *node;
} OpmeterCall1_1;

#ifdef __cplusplus
#define OPMETER_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define OPMETER_EXPORT __attribute__((visibility("default")))
#endif

// Each plugin defines this.
OPMETER_EXPORT const OpmeterDescriptor *opmeter_plugin_entry(uint32_t host_major, uint32_t host_minor);

// Writes why a function failed: `return opmeter_fail(error, "the device is gone");`
static inline int32_t opmeter_fail(OpmeterError *error, const char *why) {
  size_t i = 0;
  for (; why[i] && i + 1 < sizeof error->message; i++) error->message[i] = why[i];
  error->message[i] = 0;
  return OPMETER_FAILED;
}

// The call with its model, phase and node; or NULL under a host of ABI 1.0, which gives none of them.
static inline const OpmeterCall1_1 *opmeter_call_1_1(const OpmeterCall *call) {
  return call->size >= sizeof(OpmeterCall1_1) ? (const OpmeterCall1_1 *)call : NULL;
}

// A counter of the calling thread with this name, to adjust and then pass to `host->declare`.
static inline OpmeterMetric opmeter_metric(const char *name, const char *unit, const char *description) {
  OpmeterMetric metric = {sizeof metric, name, unit, description, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0};
  return metric;
}

// Defines a whole plugin that reads counters. READ is `const char *READ(uint64_t *values)`: it
// writes one value for each counter and returns NULL, or returns why it failed. Each argument
// after it is a counter: {"name", "unit", "description"}.
#define OPMETER_COUNTERS(NAME, READ, ...)                                                               \
  static const char *const opmeter_counters_[][3] = {__VA_ARGS__};                                      \
  enum { opmeter_count_ = sizeof opmeter_counters_ / sizeof opmeter_counters_[0] };                     \
  static int32_t opmeter_create_(const OpmeterHost *host, const OpmeterRequest *request,                \
                                 void **instance, OpmeterError *error) {                                \
    (void)request, (void)instance, (void)error;                                                         \
    for (int i = 0; i < opmeter_count_; i++) {                                                          \
      const char *const *counter = opmeter_counters_[i];                                                \
      OpmeterMetric metric = opmeter_metric(counter[0], counter[1], counter[2]);                        \
      metric.flags = OPMETER_METRIC_IGNORES_SITE;                                                       \
      host->declare(host->context, &metric);                                                            \
    }                                                                                                   \
    return OPMETER_OK;                                                                                  \
  }                                                                                                     \
  static int32_t opmeter_read_(void *reader, const OpmeterCall *call, OpmeterSlot *slots) {             \
    uint64_t values[opmeter_count_] = {0};                                                              \
    const char *why = READ(values);                                                                     \
    (void)reader;                                                                                       \
    if (why) return opmeter_fail(call->error, why);                                                     \
    for (int i = 0; i < opmeter_count_; i++) {                                                          \
      slots[i].value = values[i];                                                                       \
      slots[i].state = OPMETER_SLOT_EXACT;                                                              \
    }                                                                                                   \
    return OPMETER_OK;                                                                                  \
  }                                                                                                     \
  const OpmeterDescriptor *opmeter_plugin_entry(uint32_t host_major, uint32_t host_minor) {             \
    static const OpmeterDescriptor descriptor = {                                                       \
        sizeof(OpmeterDescriptor), OPMETER_ABI_MAJOR, OPMETER_ABI_MINOR, NAME, opmeter_create_,         \
        opmeter_read_, opmeter_read_, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0};            \
    (void)host_major, (void)host_minor;                                                                 \
    return &descriptor;                                                                                 \
  }

#endif  // OPMETER_PLUGIN_H
