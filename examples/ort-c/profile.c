// Profiles examples/model.onnx under ONNX Runtime from C. Only the three marked steps are for opmeter.
//
//   cc examples/ort-c/profile.c -I ORT_INCLUDE ORT_LIB/libonnxruntime.so -Wl,-rpath,ORT_LIB -o profile
//   OPMETER_METRICS=page-faults OPMETER_OUTPUT=r.json ./profile /path/to/libopmeter.so examples/model.onnx

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "onnxruntime_c_api.h"

static const OrtApi *ort;

static void check(OrtStatus *status) {
  if (!status) return;
  fprintf(stderr, "error: %s\n", ort->GetErrorMessage(status));
  exit(1);
}

int main(int argc, char **argv) {
  if (argc != 3) return fprintf(stderr, "usage: %s LIBOPMETER MODEL\n", argv[0]), 2;
  ort = OrtGetApiBase()->GetApi(25);
  if (!ort) return 1;
  OrtEnv *env;
  OrtSessionOptions *options;
  check(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "example", &env));
  check(ort->CreateSessionOptions(&options));

  // 1. Register the library.
  check(ort->RegisterExecutionProviderLibrary(env, "opmeter", argv[1]));

  // 2. Append its provider.
  const OrtEpDevice *const *devices;
  size_t count;
  check(ort->GetEpDevices(env, &devices, &count));
  for (size_t at = 0; at < count; at++)
    if (strcmp(ort->EpDevice_EpName(devices[at]), "OpmeterExecutionProvider") == 0)
      check(ort->SessionOptionsAppendExecutionProvider_V2(options, env, &devices[at], 1, NULL, NULL, 0));

  // 3. Turn on ORT's profiling for the runs to measure. No file can be made under /dev/null, so its own profile
  // goes nowhere.
  OrtRunOptions *profiled;
  check(ort->CreateRunOptions(&profiled));
  check(ort->RunOptionsEnableProfiling(profiled, "/dev/null/ort"));

  OrtSession *session;
  OrtAllocator *allocator;
  OrtValue *image;
  void *pixels;
  const int64_t shape[] = {1, 3, 64, 64};
  check(ort->CreateSession(env, argv[2], options, &session));
  check(ort->GetAllocatorWithDefaultOptions(&allocator));
  check(ort->CreateTensorAsOrtValue(allocator, shape, 4, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &image));
  check(ort->GetTensorMutableData(image, &pixels));
  memset(pixels, 0, 3 * 64 * 64 * sizeof(float));

  const char *input = "image", *output = "classes";
  for (int run = 0; run < 20; run++) {
    OrtValue *classes = NULL;
    // The later runs are only timed as a whole, which gives the report its unprofiled latency.
    OrtRunOptions *run_options = run < 10 ? profiled : NULL;
    check(ort->Run(session, run_options, &input, (const OrtValue *const *)&image, 1, &output, 1, &classes));
    ort->ReleaseValue(classes);
  }

  ort->ReleaseValue(image);
  ort->ReleaseRunOptions(profiled);
  ort->ReleaseSession(session);  // The report is written here.
  ort->ReleaseSessionOptions(options);
  ort->ReleaseEnv(env);
  return 0;
}
