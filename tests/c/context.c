// Appends what ABI 1.1 says about each measured call to the file `calls`, at its stop.
#include "opmeter_plugin.h"
#include <stdio.h>

static int32_t create(const OpmeterHost *host, const OpmeterRequest *request, void **instance, OpmeterError *error) {
  OpmeterMetric metric = opmeter_metric("is-1.1", "count", "Whether the call's record is that of ABI 1.1");
  (void)request, (void)instance, (void)error;
  metric.kind = OPMETER_KIND_VALUE;
  host->declare(host->context, &metric);
  return OPMETER_OK;
}

static int32_t start(void *reader, const OpmeterCall *call, OpmeterSlot *slots) {
  (void)reader, (void)call, (void)slots;
  return OPMETER_OK;
}

static int32_t stop(void *reader, const OpmeterCall *call, OpmeterSlot *slots) {
  const OpmeterCall1_1 *more = opmeter_call_1_1(call);
  (void)reader;
  slots[0].value = more != NULL, slots[0].state = OPMETER_SLOT_EXACT;
  if (!more || !call->site || call->flags & OPMETER_CALL_UNMEASURED) return OPMETER_OK;
  FILE *file = fopen("calls", "a");
  fprintf(file, "%s|%s|%s|", more->model, more->phase, call->site->op);
  for (uint32_t at = 0; more->node && at < more->node->layer_count; at++) fprintf(file, "/%s", more->node->layer[at]);
  for (uint32_t at = 0; more->node && at < more->node->attribute_count; at++)
    fprintf(file, "|%s=%s", more->node->attributes[at].name, more->node->attributes[at].value);
  fputc('\n', file);
  fclose(file);
  return OPMETER_OK;
}

const OpmeterDescriptor *opmeter_plugin_entry(uint32_t major, uint32_t minor) {
  static const OpmeterDescriptor descriptor = {
      .size = sizeof descriptor, .abi_major = OPMETER_ABI_MAJOR, .abi_minor = OPMETER_ABI_MINOR, .name = "context",
      .create = create, .start = start, .stop = stop};
  (void)major, (void)minor;
  return &descriptor;
}
