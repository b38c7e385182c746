// The library that `opmeter record` preloads into every process of a command.
//
// It stands in for a few functions of llama.cpp and ggml, and has no constructor, so in a process that calls none of
// them it does nothing. The first call loads libopmeter.so, whose hooks (`executors/llama/src/hooks.rs`) are given
// the real function and its arguments. It is in C because it needs return addresses, and nothing but the C library.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Records that are passed by value, with room for those of other builds. What lies past a smaller one is the caller's
// stack, which is copied along and never looked at. A batch has had ten words at most, and gets no more, since a
// coroutine may call near the very end of its stack.
struct batch {
  uintptr_t words[10];
};
struct embedding {
  uintptr_t words[3];
};
struct options {
  uintptr_t words[32];
};

// Where the calls of one function from one place go.
struct route {
  const void *caller;
  void *real;
  // Null if the call is only passed on.
  void *hook;
  struct route *next;
};

// Set for a caller that is linked with no llama.cpp, as ctypes is.
static _Atomic(const char *) chosen_llama, chosen_opmeter;

void opmeter_preload_choose(const char *llama, const char *opmeter) {
  chosen_llama = strdup(llama);
  chosen_opmeter = opmeter ? strdup(opmeter) : NULL;
}

// Without this, a program that was built with AddressSanitizer refuses to start beside any preloaded library.
const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

// `opmeter record` shows the file when the command has ended.
static void tell_of_missing_library(const char *folder, const char *why) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%d-preload.problem", folder, getpid());
  FILE *file = fopen(path, "we");
  if (!file) return;
  fprintf(file,
          "llama.cpp was not profiled in `%s`, which cannot load libopmeter.so (%s); use the opmeter that pip installs, "
          "or put that library beside the opmeter that cargo builds",
          program_invocation_short_name, why);
  fclose(file);
}

static void *find_hook(const char *name) {
  const char *folder = getenv("OPMETER_RECORDING");
  if (!folder) return NULL;
  char link[PATH_MAX];
  snprintf(link, sizeof link, "%s/libopmeter.so", folder);
  void *library = dlopen(chosen_opmeter ? chosen_opmeter : link, RTLD_NOW);
  void *(*hook_for)(const char *) = library ? dlsym(library, "opmeter_llama_hook") : NULL;
  if (hook_for) return hook_for(name);
  tell_of_missing_library(folder, dlerror());
  return NULL;
}

static struct link_map *object_of(const void *address) {
  Dl_info unused;
  struct link_map *object = NULL;
  return dladdr1(address, &unused, (void **)&object, RTLD_DL_LINKMAP) ? object : NULL;
}

// The function as a library or its own dependencies have it. A library that has it is never unloaded, so that
// routes stay true.
static void *find_from(const char *library, const char *name) {
  void *handle = library && *library ? dlopen(library, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  if (!handle) return NULL;
  void *function = dlsym(handle, name);
  if (function && object_of(function) != object_of(find_from)) return function;
  dlclose(handle);
  return NULL;
}

static bool was_loaded_before(const struct link_map *object, const struct link_map *other) {
  while (other && other != object) other = other->l_prev;
  return other != NULL;
}

// What the caller would have been bound to without this library. A process may have several copies of ggml, as
// Python has with llama.cpp beside whisper.cpp, and each must get only its own calls.
static void *find_real(const char *name, const void *caller) {
  struct link_map *object = object_of(caller);
  void *own = object ? find_from(object->l_name, name) : NULL;
  void *global = dlsym(RTLD_NEXT, name);
  if (own) return global && was_loaded_before(object_of(global), object) ? global : own;

  void *found = global ? global : find_from(chosen_llama, name);
  for (object = object_of(find_real); !found && object; object = object->l_next) {
    found = find_from(object->l_name, name);
  }
  if (!found) {
    // The dynamic linker would have ended the program like this, unless its reference is weak.
    fprintf(stderr, "%s: symbol lookup error: undefined symbol: %s\n", program_invocation_name, name);
    _exit(127);
  }
  return found;
}

static struct route route_for(_Atomic(struct route *) *known, const char *name, const void *caller) {
  for (struct route *route = *known; route; route = route->next) {
    if (route->caller == caller) return *route;
  }
  struct route found = {caller, find_real(name, caller), find_hook(name), NULL};
  struct route *kept = malloc(sizeof *kept);
  if (kept) {
    *kept = found;
    while (!atomic_compare_exchange_weak(known, &kept->next, kept)) continue;
  }
  return found;
}

#define SPREAD(...) __VA_ARGS__
// The dynamic linker binds calls to a symbol of a library's first version even if that is hidden, and `dlsym` passes
// it by. So a program that asks whether its build has a function gets the true answer.
#define STAND_IN(Result, name, parameters, arguments)                                              \
  __asm__(".symver opmeter_" #name ", " #name "@OPMETER");                                         \
  Result opmeter_##name parameters {                                                               \
    static _Atomic(struct route *) known;                                                          \
    struct route route = route_for(&known, #name, __builtin_return_address(0));                    \
    if (!route.hook) return ((Result(*) parameters)route.real)arguments;                           \
    return ((Result(*)(void *, SPREAD parameters))route.hook)(route.real, SPREAD arguments);       \
  }

// Graphs.
STAND_IN(int, ggml_backend_sched_graph_compute_async, (void *scheduler, void *graph), (scheduler, graph))
STAND_IN(bool, ggml_backend_sched_alloc_graph, (void *scheduler, void *graph), (scheduler, graph))
STAND_IN(void, ggml_backend_sched_reset, (void *scheduler), (scheduler))
STAND_IN(void, ggml_backend_sched_free, (void *scheduler), (scheduler))
STAND_IN(void, ggml_backend_sched_set_eval_callback, (void *scheduler, void *callback, void *data),
         (scheduler, callback, data))

// The names of models.
STAND_IN(void *, llama_model_load_from_file, (const char *path, struct options options), (path, options))
STAND_IN(void, llama_model_free, (void *model), (model))

// Runs.
STAND_IN(int32_t, llama_decode, (void *context, struct batch batch), (context, batch))
STAND_IN(int32_t, llama_encode, (void *context, struct batch batch), (context, batch))
STAND_IN(int32_t, llama_process, (void *context, int kind, void *batch), (context, kind, batch))

// The batches of `llama_process`, which cannot be read.
STAND_IN(int32_t, llama_batch_ext_add, (void *batch, int32_t sequence), (batch, sequence))
STAND_IN(int32_t, llama_batch_ext_add_token, (void *batch, int32_t sequence, int32_t token), (batch, sequence, token))
STAND_IN(int32_t, llama_batch_ext_add_embd_row, (void *batch, int32_t sequence, int32_t row), (batch, sequence, row))
STAND_IN(int32_t, llama_batch_ext_add_embd, (void *batch, int32_t sequence, struct embedding embedding),
         (batch, sequence, embedding))
STAND_IN(void, llama_batch_ext_clear, (void *batch), (batch))
STAND_IN(void, llama_batch_ext_free, (void *batch), (batch))

// The threads of a context, and signs of the program's own warm-up.
STAND_IN(void, llama_set_warmup, (void *context, bool is_warmup), (context, is_warmup))
STAND_IN(void, llama_attach_threadpool, (void *context, void *pool, void *batch_pool), (context, pool, batch_pool))
STAND_IN(void, llama_detach_threadpool, (void *context), (context))
STAND_IN(void, llama_memory_clear, (void *memory, bool with_data), (memory, with_data))
STAND_IN(void, llama_free, (void *context), (context))
