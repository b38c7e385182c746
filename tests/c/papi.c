// A libpapi with the components of machines that have a GPU and sensors. It is built against the real papi.h.
#include <papi.h>
#include <string.h>

static const struct {
  const char *name, *units;
  int component, data_type, timescope;
  // Its reading after N reads is `first + N * step`.
  double first, step;
} EVENTS[] = {
    {"nvml:::power", "mW", 1, PAPI_DATATYPE_INT64, PAPI_TIMESCOPE_SINCE_START, 250000, 0},
    {"nvml:::total_energy_consumption", "mJ", 1, PAPI_DATATYPE_INT64, PAPI_TIMESCOPE_SINCE_START, 900, 30},
    {"coretemp:::temp1_input", "degrees C", 2, PAPI_DATATYPE_INT64, PAPI_TIMESCOPE_SINCE_START, -5, 0},
    {"rapl:::PACKAGE_ENERGY", "J", 3, PAPI_DATATYPE_FP64, PAPI_TIMESCOPE_SINCE_START, 10, 0.25},
    {"rapl:::THERMAL_SPEC", "W", 3, PAPI_DATATYPE_FP64, PAPI_TIMESCOPE_SINCE_START, 92.5, 0},
    {"other:::packets", "", 4, PAPI_DATATYPE_UINT64, PAPI_TIMESCOPE_SINCE_LAST, 6, 0},
    {"other:::queue", "", 4, PAPI_DATATYPE_UINT64, PAPI_TIMESCOPE_POINT, 12, 0},
    {"other:::flags", "", 4, PAPI_DATATYPE_BIT64, PAPI_TIMESCOPE_POINT, 1, 0},
};
static const PAPI_component_info_t COMPONENTS[] = {
    {.name = "perf_event"}, {.name = "nvml"}, {.name = "coretemp"}, {.name = "rapl"}, {.name = "other"}};

static struct { int count, events[8], reads; } sets[1024];
static int set_count, is_started;

// It starts as version 5.7 does.
int PAPI_is_initialized(void) { return is_started; }
int PAPI_get_opt(int option, PAPI_option_t *value) { return (void)option, (void)value, PAPI_ENOINIT; }
int PAPI_library_init(int version) { return (is_started = version == PAPI_VERSION_NUMBER(5, 7, 0, 0)) ? version : PAPI_EINVAL; }
int PAPI_thread_init(unsigned long (*id)(void)) { return (void)id, PAPI_OK; }
int PAPI_register_thread(void) { return PAPI_OK; }
char *PAPI_strerror(int status) { return (void)status, "refused"; }
int PAPI_event_code_to_name(int code, char *name) { return (void)code, (void)name, PAPI_ENOTPRESET; }
const PAPI_component_info_t *PAPI_get_component_info(int component) { return component < 0 ? NULL : &COMPONENTS[component]; }
int PAPI_get_component_index(const char *name) { return (void)name, PAPI_ENOCMP; }
int PAPI_num_cmp_hwctrs(int component) { return (void)component, 0; }

int PAPI_event_name_to_code(const char *name, int *code) {
  for (*code = 0; *code < (int)(sizeof EVENTS / sizeof *EVENTS); ++*code)
    if (!strcmp(name, EVENTS[*code].name)) return PAPI_OK;
  return PAPI_ENOEVNT;
}

int PAPI_get_event_info(int code, PAPI_event_info_t *info) {
  memset(info, 0, sizeof *info);
  strcpy(info->long_descr, "As its component describes it");
  strcpy(info->units, EVENTS[code].units);
  info->component_index = EVENTS[code].component;
  info->data_type = EVENTS[code].data_type;
  info->timescope = EVENTS[code].timescope;
  return PAPI_OK;
}

int PAPI_create_eventset(int *set) { return *set = set_count++, PAPI_OK; }
int PAPI_cleanup_eventset(int set) { return sets[set].count = 0, PAPI_OK; }
int PAPI_destroy_eventset(int *set) { return *set = PAPI_NULL, PAPI_OK; }
int PAPI_num_events(int set) { return sets[set].count; }
int PAPI_start(int set) { return sets[set].reads = 0, PAPI_OK; }
int PAPI_stop(int set, long long *values) { return PAPI_read(set, values); }

int PAPI_add_named_event(int set, const char *name) {
  int code;
  if (PAPI_event_name_to_code(name, &code)) return PAPI_ENOEVNT;
  if (sets[set].count && EVENTS[sets[set].events[0]].component != EVENTS[code].component) return PAPI_EINVAL;
  sets[set].events[sets[set].count++] = code;
  return PAPI_OK;
}

int PAPI_list_events(int set, int *events, int *count) {
  memcpy(events, sets[set].events, sizeof *events * (*count < sets[set].count ? *count : sets[set].count));
  return *count = sets[set].count, PAPI_OK;
}

int PAPI_read(int set, long long *values) {
  for (int at = 0; at < sets[set].count; at++) {
    const int code = sets[set].events[at];
    const double value = EVENTS[code].first + sets[set].reads * EVENTS[code].step;
    values[at] = (long long)value;
    if (EVENTS[code].data_type == PAPI_DATATYPE_FP64) memcpy(&values[at], &value, sizeof value);
  }
  return sets[set].reads++, PAPI_OK;
}
