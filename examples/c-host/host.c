// A tiny executor in C, with opmeter's hooks around each operator.
//
//   cc examples/c-host/host.c -I capi/include -I sdk/include -L LIB -Wl,-rpath,LIB -lopmeter -o host
//   OPMETER_METRICS=page-faults ./host
//
// LIB is the folder of libopmeter.so.

#include <stdio.h>

#include "opmeter.h"

enum { SIZE = 256 };
static float weights[SIZE][SIZE], input[SIZE] = {1}, hidden[SIZE];

static void dense(void) {
  for (int row = 0; row < SIZE; row++)
    for (int column = 0; column < SIZE; column++) hidden[row] += weights[row][column] * input[column];
}

static void relu(void) {
  for (int at = 0; at < SIZE; at++) hidden[at] = hidden[at] > 0 ? hidden[at] : 0;
}

static int fail(void) {
  fprintf(stderr, "error: %s\n", opmeter_last_error());
  return 1;
}

int main(void) {
  OpmeterProfiler *profiler = opmeter_profiler_new(NULL);
  if (!profiler) return fail();
  opmeter_describe(profiler, "executor", "example");
  const OpmeterSiteHandle *dense_site = opmeter_site(profiler, "layer1", "Dense", "cpu0");
  const OpmeterSiteHandle *relu_site = opmeter_site(profiler, "layer1.relu", "Relu", "cpu0");

  const int64_t shape[] = {1, SIZE};
  const OpmeterTensor tensor = {sizeof tensor, shape, input, 2, OPMETER_ROLE_INPUT, 2, 32, 1, 0};
  const OpmeterTensor *inputs[] = {&tensor};
  for (int run = 0; run < 11; run++) {
    opmeter_set_phase(run == 0 ? "first" : "steady");  // Each phase gets its own rows and latency.
    opmeter_begin_run_of(profiler, "tiny");
    opmeter_start(profiler, dense_site, inputs, 1);
    dense();
    opmeter_stop(profiler, NULL, 0);
    opmeter_start(profiler, relu_site, NULL, 0);
    relu();
    opmeter_stop(profiler, NULL, 0);
    opmeter_end_run(profiler);
  }

  OpmeterReport *report = opmeter_report(profiler);
  char *table = opmeter_report_text(report, "table");
  if (!table || opmeter_report_save(report, NULL) != OPMETER_OK) return fail();
  fputs(table, stdout);
  opmeter_text_free(table);
  opmeter_report_free(report);
  opmeter_profiler_free(profiler);
  return 0;
}
