// Drives the C API. The first argument chooses what to do, and the second is a config.
#define _DEFAULT_SOURCE
#include <assert.h>
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "opmeter.h"

static int descriptors(void) {
  int count = 0;
  DIR *folder = opendir("/proc/self/fd");
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}

static void print(OpmeterReport *report) {
  char *text = opmeter_report_text(report, "json");
  if (!text) fprintf(stderr, "%s\n", opmeter_last_error());
  assert(text);
  puts(text);
  opmeter_text_free(text);
  opmeter_report_free(report);
}

static void one_profiler(const char *config) {
  const int64_t shape[] = {2};
  const float data[] = {1, 2};
  const OpmeterTensor tensor = {sizeof tensor, shape, data, 1, OPMETER_ROLE_INPUT, 2, 32, 1, 0}, *tensors[] = {&tensor};
  OpmeterProfiler *profiler = opmeter_profiler_new(config);
  const OpmeterSiteHandle *site = opmeter_site(profiler, "a", "Op", "cpu0");
  assert(site && opmeter_begin_run(profiler) == OPMETER_OK);
  assert(!opmeter_start(profiler, site, tensors, 1) && !opmeter_start(profiler, site, NULL, 0));
  assert(!opmeter_cancel(profiler) && !opmeter_stop(profiler, tensors, 1) && !opmeter_end_run(profiler));
  OpmeterReport *report = opmeter_report(profiler);
  char *table = opmeter_report_text(report, "table");
  assert(strstr(table, "float32[2]"));
  opmeter_text_free(table);
  opmeter_report_free(report);
  // Freed with a run and a call still open.
  assert(!opmeter_begin_run(profiler) && !opmeter_start(profiler, site, NULL, 0));
  opmeter_profiler_free(profiler);
}

static void misuse(void) {
  assert(!opmeter_profiler_new("rnus = 1") && strstr(opmeter_last_error(), "did you mean `runs`?"));
  assert(opmeter_begin_run(NULL) == OPMETER_FAILED && strstr(opmeter_last_error(), "`profiler` is null"));
  OpmeterProfiler *profiler = opmeter_profiler_new("metrics = 'tensors.nans'");
  assert(opmeter_needs(profiler) == OPMETER_NEEDS_VALUES);
  assert(opmeter_start(profiler, NULL, NULL, 0) && opmeter_stop(profiler, NULL, 0) && opmeter_end_run(profiler));
  assert(!opmeter_report_text(NULL, "table") && !opmeter_profile_function(NULL, NULL, NULL, NULL));
  if (fork() == 0) _exit(opmeter_report(profiler) != NULL || opmeter_start(profiler, opmeter_site(profiler, "a", "", ""), NULL, 0));
  int status;
  assert(wait(&status) > 0 && status == 0);
  opmeter_profiler_free(profiler);
  opmeter_profiler_free(NULL);
}

static void touch_pages(void *calls) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  volatile char *memory = mmap(NULL, 256 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise((void *)memory, 256 * page, MADV_NOHUGEPAGE);
  for (size_t at = 0; at < 256; at++) memory[at * page] = 1;
  munmap((void *)memory, 256 * page);
  ++*(int *)calls;
}

int main(int argc, char **argv) {
  assert(argc == 3);
  if (strcmp(argv[1], "function") == 0) {
    OpmeterFunctionOptions options = OPMETER_FUNCTION_DEFAULTS;
    int calls = 0;
    options.number = 2;
    print(opmeter_profile_function(argv[2], &options, touch_pages, &calls));
    assert(calls == 10 + 5 * 2);
    options.repeat = 0;
    assert(!opmeter_profile_function(argv[2], &options, touch_pages, &calls) && strstr(opmeter_last_error(), "`repeat`"));
  } else if (strcmp(argv[1], "misuse") == 0) {
    misuse();
  } else {
    for (int at = 0; at < 20; at++) one_profiler(argv[2]);
    const int before = descriptors();
    for (int at = 0; at < atoi(argv[1]); at++) one_profiler(argv[2]);
    assert(descriptors() == before);
  }
  return 0;
}
