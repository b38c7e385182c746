// Gives what it is told about each call at its stop. FLAGS are those of its metrics.
#include "opmeter_plugin.h"

static int32_t create(const OpmeterHost *host, const OpmeterRequest *request, void **instance, OpmeterError *error) {
  const char *names[] = {"depth", "has-site"};
  (void)request, (void)instance, (void)error;
  for (int at = 0; at < 2; at++) {
    OpmeterMetric metric = opmeter_metric(names[at], "count", "From the call's record");
    metric.kind = OPMETER_KIND_GAUGE;
    metric.aggregation = OPMETER_AGGREGATE_MAX;
    metric.flags = FLAGS;
    host->declare(host->context, &metric);
  }
  return OPMETER_OK;
}

static int32_t hook(void *reader, const OpmeterCall *call, OpmeterSlot *slots) {
  const OpmeterSlot depth = {call->depth, OPMETER_SLOT_EXACT, 0}, has_site = {call->site != 0, OPMETER_SLOT_EXACT, 0};
  (void)reader;
  slots[0] = depth, slots[1] = has_site;
  return OPMETER_OK;
}

const OpmeterDescriptor *opmeter_plugin_entry(uint32_t major, uint32_t minor) {
  static const OpmeterDescriptor descriptor = {
      .size = sizeof descriptor, .abi_major = OPMETER_ABI_MAJOR, .name = "call", .cost = OPMETER_COST_SYSCALL,
      .create = create, .start = hook, .stop = hook};
  (void)major, (void)minor;
  return &descriptor;
}
