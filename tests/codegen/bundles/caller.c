// A user's program, in C that is also C++. It calls two bundles, rightly and wrongly.
#include <assert.h>
#include <fenv.h>
#include <stdio.h>
#include <string.h>

#include "first/model.h"
#include "second/model.h"

#define ALIGNED __attribute__((aligned(64)))
enum { THREADS = 3, ELEMENTS = FIRST_OUTPUT_Y_ELEMENTS };

static unsigned char content[FIRST_WEIGHTS_BYTES + 64] ALIGNED;
static char space[FIRST_WORKSPACE_BYTES(THREADS) + 64] ALIGNED, other[SECOND_WORKSPACE_BYTES(1)] ALIGNED;
static int64_t ids[FIRST_INPUT_IDS_DIM0] = {7, -1, 0};
static float y[ELEMENTS], z[ELEMENTS];

int main(void) {
  static first_weights mine;
  second_weights theirs;
  const size_t bytes = FIRST_WORKSPACE_BYTES(THREADS);
  int64_t detail;

  assert(first_run(&mine, ids, y, space, bytes, THREADS, NULL) == FIRST_STATUS_UNCHECKED_WEIGHTS);
  assert(first_load_weights(&mine, "second/weights.bin") == FIRST_STATUS_OTHER_WEIGHTS);
  assert(first_run(&mine, ids, y, space, bytes, THREADS, NULL) == FIRST_STATUS_UNCHECKED_WEIGHTS);
  assert(second_load_weights(&theirs, "second/weights.bin") == 0);
  memcpy(&mine, &theirs, sizeof mine);
  assert(first_run(&mine, ids, y, space, bytes, THREADS, NULL) == FIRST_STATUS_UNCHECKED_WEIGHTS);

  FILE *file = fopen("first/weights.bin", "rb");
  assert(fread(content + 1, 1, sizeof content - 1, file) == FIRST_WEIGHTS_BYTES);
  fclose(file);
  assert(first_use_weights(&mine, content + 1, FIRST_WEIGHTS_BYTES) == FIRST_STATUS_MISALIGNED);
  memmove(content, content + 1, FIRST_WEIGHTS_BYTES);
  for (size_t at = 0; at < FIRST_WEIGHTS_BYTES; at += 7) {
    content[at] ^= 1 << at % 8;
    assert(first_use_weights(&mine, content, FIRST_WEIGHTS_BYTES) < 0);
    content[at] ^= 1 << at % 8;
  }
  assert(first_use_weights(&mine, content, FIRST_WEIGHTS_BYTES) == 0);

  assert(first_run(&mine, ids, y, space, bytes - 1, THREADS, NULL) == FIRST_STATUS_SMALL_WORKSPACE);
  assert(first_run(&mine, ids, y, space + 1, bytes, THREADS, NULL) == FIRST_STATUS_MISALIGNED);
  assert(first_run(&mine, ids, y, NULL, bytes, THREADS, NULL) == FIRST_STATUS_NULL_POINTER);
  assert(first_run(&mine, ids, y, space, bytes, 0, NULL) == FIRST_STATUS_THREADS);
  assert(first_run(&mine, ids, NULL, space, bytes, 1, &detail) == FIRST_STATUS_NULL_POINTER && detail == 1);
  assert(first_run(&mine, (int64_t *)(void *)y, y, space, bytes, 1, NULL) == FIRST_STATUS_OVERLAP);
  assert(first_run(&mine, ids, (float *)(void *)space, space, bytes, 1, NULL) == FIRST_STATUS_OVERLAP);
  ids[2] = 50;
  assert(first_run(&mine, ids, y, space, bytes, THREADS, &detail) == FIRST_FAULTS && detail == 50);
  assert(strstr(first_message(FIRST_FAULTS), "'ids' must be from -50 to 49"));
  ids[2] = 0;

  fesetround(FE_UPWARD);
  assert(first_run(&mine, ids, y, space, bytes, THREADS, &detail) == 0 && detail == -1);
  assert(second_run(&theirs, ids, z, other, sizeof other, 1, NULL) == 0);
  assert(fegetround() == FE_UPWARD);
  first_free_weights(&mine);
  second_free_weights(&theirs);
  assert(first_run(&mine, ids, y, space, bytes, THREADS, NULL) == FIRST_STATUS_UNCHECKED_WEIGHTS);

  file = fopen("results.bin", "wb");
  return fwrite(y, sizeof y, 1, file) + fwrite(z, sizeof z, 1, file) != 2 || fclose(file);
}
