// Two identical counters that need a pass each. Both have the value 1 for every call.
#include "opmeter_plugin.h"

static int32_t create(const OpmeterHost *host, const OpmeterRequest *request, void **instance, OpmeterError *error) {
  const char *names[] = {"first", "second"};
  (void)request, (void)instance, (void)error;
  for (uint32_t pass = 0; pass < 2; pass++) {
    OpmeterMetric metric = opmeter_metric(names[pass], "count", "1 for each call");
    metric.kind = OPMETER_KIND_VALUE;
    metric.pass = pass;
    host->declare(host->context, &metric);
  }
  return OPMETER_OK;
}

static int32_t hook(void *reader, const OpmeterCall *call, OpmeterSlot *slots) {
  const OpmeterSlot one = {1, OPMETER_SLOT_EXACT, 0};
  (void)reader, (void)call;
  slots[0] = slots[1] = one;
  return OPMETER_OK;
}

const OpmeterDescriptor *opmeter_plugin_entry(uint32_t major, uint32_t minor) {
  static const OpmeterDescriptor descriptor = {
      .size = sizeof descriptor, .abi_major = OPMETER_ABI_MAJOR, .name = "passes", .create = create, .start = hook, .stop = hook};
  (void)major, (void)minor;
  return &descriptor;
}
