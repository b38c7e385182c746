// A plugin on the full function table. -DFAULT=NAME gives it one fault.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "opmeter_plugin.h"

enum { NONE, SHORTER, LONGER, NO_DESCRIPTOR, MAJOR, NO_STOP, TINY, DUPLICATE, CRASH, HANG, BACKWARDS, UNWRITTEN, OVERRUN, NO_CANCEL };

typedef struct {
  uint64_t reads, open;
} Reader;

static int32_t create(const OpmeterHost *host, const OpmeterRequest *request, void **instance, OpmeterError *error) {
  static Reader shared;
  OpmeterMetric metric = opmeter_metric("reads", "count", "Hooks so far");
  (void)request, (void)error;
  host->declare(host->context, &metric);
  if (FAULT == DUPLICATE) host->declare(host->context, &metric);
  *instance = &shared;
  return OPMETER_OK;
}

static int32_t open_reader(void *instance, void **reader, OpmeterError *error) {
  (void)instance;
  return (*reader = calloc(1, sizeof(Reader))) ? OPMETER_OK : opmeter_fail(error, "no memory");
}

static int32_t hook(Reader *reader, const OpmeterCall *call, OpmeterSlot *slots) {
  if (FAULT == CRASH && call->depth > 100) abort();
  if (FAULT == HANG && call->depth > 100) pause();
  if (reader->open > 1025) return opmeter_fail(call->error, "too many open calls");
  reader->reads++;
  slots[0].value = FAULT == BACKWARDS ? 1000000000 - reader->reads : reader->reads;
  slots[0].state = FAULT == UNWRITTEN ? OPMETER_SLOT_MISSING : OPMETER_SLOT_EXACT;
  if (FAULT == OVERRUN) slots[1] = slots[0];
  return OPMETER_OK;
}

static int32_t start(void *reader, const OpmeterCall *call, OpmeterSlot *slots) {
  ((Reader *)reader)->open++;
  return hook(reader, call, slots);
}

static int32_t stop(void *reader, const OpmeterCall *call, OpmeterSlot *slots) {
  ((Reader *)reader)->open--;
  return hook(reader, call, slots);
}

static void cancel(void *reader, const OpmeterCall *call) {
  (void)call;
  if (FAULT != NO_CANCEL) ((Reader *)reader)->open--;
}

const OpmeterDescriptor *opmeter_plugin_entry(uint32_t major, uint32_t minor) {
  static struct {
    OpmeterDescriptor known;
    char later[64];
  } table;
  OpmeterDescriptor own = {sizeof own, 1, 0, "full", create, start, stop, NULL, open_reader, free, NULL, cancel, NULL, NULL, NULL, 0, 0};
  (void)major, (void)minor;
  memset(&table, 0xff, sizeof table);
  if (FAULT == SHORTER) own.size = offsetof(OpmeterDescriptor, destroy);
  if (FAULT == LONGER) own.size = sizeof table, own.abi_minor = 9;
  if (FAULT == TINY) own.size = 16;
  if (FAULT == MAJOR) own.abi_major = 2;
  if (FAULT == NO_STOP) own.stop = NULL;
  memcpy(&table, &own, own.size < sizeof own ? own.size : sizeof own);
  return FAULT == NO_DESCRIPTOR ? NULL : &table.known;
}
