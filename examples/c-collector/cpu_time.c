// A collector in C: the time that the calling thread spends on a CPU.
//
//   cc -shared -fPIC -I sdk/include examples/c-collector/cpu_time.c -o libcpu_time.so
//   opmeter run examples/model.onnx --plugin ./libcpu_time.so

#define _POSIX_C_SOURCE 200809L
#include <time.h>

#include "opmeter_plugin.h"

static const char *read_cpu_time(uint64_t *values) {
  struct timespec now;
  if (clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now) != 0) return "the thread's clock cannot be read";
  values[0] = (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
  return NULL;
}

OPMETER_COUNTERS("cpu_time", read_cpu_time, {"thread-cpu-time", "ns", "Time that the calling thread spent on a CPU"})
