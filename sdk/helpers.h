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
