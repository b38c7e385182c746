#define _POSIX_C_SOURCE 200809L
#include <time.h>

#include "opmeter_plugin.h"

// Runs before and after each call, on the calling thread, and opmeter subtracts.
// Write one value for each counter and return NULL, or return why it failed.
static const char *read_counters(uint64_t *values) {
  struct timespec now;
  if (clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now) != 0) return "the thread's clock cannot be read";
  values[0] = (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
  return NULL;
}

OPMETER_COUNTERS("PLUGIN_NAME", read_counters,
                 {"PLUGIN_NAME.cpu-time", "ns", "Time that the calling thread spent on a CPU"})
