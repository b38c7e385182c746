// A host of ABI 1.0: `old_host PLUGIN METRIC SIZE` makes one call whose record has SIZE bytes, or all those of 1.0 with
// 0, and prints the hooks' statuses and the first slot. The record ends at a page that cannot be read.
#include "opmeter_plugin.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void declare(void *context, const OpmeterMetric *metric) { (void)context, (void)metric; }
static void note(void *context, const char *text) { (void)context, (void)text; }

int main(int count, char **words) {
  if (count != 4) return 2;
  const OpmeterDescriptor *plugin = ((OpmeterEntry)dlsym(dlopen(words[1], RTLD_NOW), "opmeter_plugin_entry"))(1, 0);
  const char *names[] = {words[2]}, *options[16];
  for (uint32_t at = 0; at < plugin->option_count; at++) options[at] = plugin->options[at]->default_value;
  const uint32_t sets[] = {0};
  const OpmeterHost host = {sizeof host, NULL, declare, note};
  const OpmeterRequest request = {sizeof request, names, sets, options, 1, 0};
  OpmeterError error = {{0}};
  void *instance = NULL;
  if (plugin->abi_major != 1 || plugin->create(&host, &request, &instance, &error)) return 3;
  void *reader = instance;
  if (plugin->open_reader && plugin->open_reader(instance, &reader, &error)) return 4;
  if (plugin->prepare && plugin->prepare(reader, 0, &error)) return 5;

  const OpmeterSite site = {sizeof site, "name", "Op", "cpu0", "", 1};
  const size_t page = sysconf(_SC_PAGESIZE), size = atoi(words[3]) ? (size_t)atoi(words[3]) : sizeof(OpmeterCall);
  const OpmeterCall whole = {size, &site, NULL, &error, 0, 1, 0, 0};
  char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(pages + page, page, PROT_NONE);
  const OpmeterCall *call = memcpy(pages + page - size, &whole, size);
  OpmeterSlot before[16] = {{0}}, after[16] = {{0}};
  const int32_t started = plugin->start(reader, call, before), stopped = plugin->stop(reader, call, after);
  printf("%d %d state=%u value=%llu\n", started, stopped, after[0].state, (unsigned long long)after[0].value);
  return 0;
}
