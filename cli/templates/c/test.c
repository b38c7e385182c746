#include "collector.c"

#include <stdio.h>

int main(void) {
  uint64_t before = 0, after = 0;
  if (read_counters(&before)) return 1;
  for (volatile int i = 0; i < 10000000; i++) {}
  if (read_counters(&after) || after <= before) return 1;
  puts("ok: the counter grows while the thread works");
  return 0;
}
