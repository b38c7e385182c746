// opmeter for C and C++ executors: link with libopmeter.so. Generated from capi/: do not edit.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// A function that returns int32_t gives OPMETER_OK or OPMETER_FAILED, and one that returns a pointer
// gives null on a failure. opmeter_last_error() then says why. A pointer that is passed in must be
// null or live. Text is UTF-8, ends with a zero byte, and is copied.
#ifndef OPMETER_H
#define OPMETER_H

#include "opmeter_plugin.h"

// OpmeterFunctionOptions options = OPMETER_FUNCTION_DEFAULTS;
#define OPMETER_FUNCTION_DEFAULTS {sizeof(OpmeterFunctionOptions), NULL, 10, 1, 5, 0, 0, 1, 0, NULL}


// A profiler. Any thread may use it.
typedef struct OpmeterProfiler OpmeterProfiler;

// A report.
typedef struct OpmeterReport OpmeterReport;

// A place that calls are made from. It lasts as long as its profiler.
typedef struct OpmeterSiteHandle OpmeterSiteHandle;

// How a function is called. Start from `OPMETER_FUNCTION_DEFAULTS`.
typedef struct OpmeterFunctionOptions {
  // The size of this record.
  uint64_t size;
  // The name of the report's row.
  const char *name;
  // Calls before any is measured.
  uint64_t warmup;
  // Calls in one repeat.
  uint64_t number;
  // Repeats in each pass.
  uint64_t repeat;
  // Grows `number` until a repeat takes this long.
  double min_repeat_ms;
  // Sleeps this long between repeats.
  double cooldown_ms;
  // Sleeps only after this many repeats.
  uint64_t repeats_to_cooldown;
  // Unless zero, evicts the caches before each repeat.
  uint64_t flush_cache;
  // Called before the warm-up and before each repeat, outside the measured window; or null.
  void (*setup)(void *context);
} OpmeterFunctionOptions;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Why this thread's last failure happened. The text lasts until its next one.
const char *opmeter_last_error(void);

// Makes a profiler from the text of a TOML config, or null. The environment fills in what that does not set.
struct OpmeterProfiler *opmeter_profiler_new(const char *toml);

// Frees a profiler that no thread is using.
void opmeter_profiler_free(struct OpmeterProfiler *profiler);

// Interns a site. It takes a lock, so do it once, outside any call.
const struct OpmeterSiteHandle *opmeter_site(const struct OpmeterProfiler *profiler,
                                             const char *name,
                                             const char *op,
                                             const char *device);

// Adds an entry to the report's configuration, such as `executor`.
int32_t opmeter_describe(const struct OpmeterProfiler *profiler, const char *key, const char *value);

// Puts the runs that this thread begins from now on, under any profiler, into the phase with this name, such as
// `decode`. Null ends the phase. Each model's phases get their own warm-up, passes, rows and totals.
int32_t opmeter_set_phase(const char *name);

// Begins a run on this thread: one execution of the model. Inside another run, it is part of that one.
int32_t opmeter_begin_run(const struct OpmeterProfiler *profiler);

// Begins a run of the model with this name, for a program that has several. Each gets its own rows and totals.
int32_t opmeter_begin_run_of(const struct OpmeterProfiler *profiler,
                             const char *model);

// Ends this thread's run, and makes its calls count. Calls that are still open are cancelled.
int32_t opmeter_end_run(const struct OpmeterProfiler *profiler);

// Ends a run that failed. None of its calls count, and the report has it among the failed runs.
int32_t opmeter_cancel_run(const struct OpmeterProfiler *profiler);

// Starts a call. With tensors, which are its inputs, their shapes choose the row. `tensors` may be null.
int32_t opmeter_start(const struct OpmeterProfiler *profiler,
                      const struct OpmeterSiteHandle *site,
                      const struct OpmeterTensor *const *tensors,
                      uint32_t count);

// Stops this thread's innermost open call. `tensors` are its outputs, or null.
int32_t opmeter_stop(const struct OpmeterProfiler *profiler,
                     const struct OpmeterTensor *const *tensors,
                     uint32_t count);

// Gives up this thread's innermost open call. What it cost stays part of its parent.
int32_t opmeter_cancel(const struct OpmeterProfiler *profiler);

// What this thread's open run needs of the executor: `OPMETER_NEEDS_SHAPES`, `_VALUES` and `_FENCE`.
uint32_t opmeter_needs(const struct OpmeterProfiler *profiler);

// Switches the hooks on or off, for all threads. Do it between runs.
int32_t opmeter_set_enabled(const struct OpmeterProfiler *profiler, int32_t enabled);

// Forgets the runs that have ended.
int32_t opmeter_reset(const struct OpmeterProfiler *profiler);

// The runs that have ended so far. It fails in a forked child, so that the parent's file is left alone.
struct OpmeterReport *opmeter_report(const struct OpmeterProfiler *profiler);

// The report as `table`, `json`, `csv`, `html`, `trace`, `tvm-json`, `tvm-csv` or `tvm-table`. Free it with `opmeter_text_free`.
char *opmeter_report_text(const struct OpmeterReport *report,
                          const char *format);

// Saves the report whole or not at all, in the format of the extension. A null path means `OPMETER_OUTPUT`, if that is set.
int32_t opmeter_report_save(const struct OpmeterReport *report,
                            const char *path);

// Frees a report.
void opmeter_report_free(struct OpmeterReport *report);

// Frees text.
void opmeter_text_free(char *text);

// Measures `function(context)`. `toml` is as for `opmeter_profiler_new`, and `options` may be null.
struct OpmeterReport *opmeter_profile_function(const char *toml,
                                               const struct OpmeterFunctionOptions *options,
                                               void (*function)(void *context),
                                               void *context);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  // OPMETER_H
