// Continues a prompt with the likeliest token at each step: run WEIGHTS COUNT TOKEN...
// Tokens are numbers, on the command line and in the output.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#ifdef _OPENMP
#include <omp.h>
#else
#define omp_get_max_threads() 1
#endif

#include "caches.h"
#include "model.h"

enum { CONTEXT = GPT2_OUTPUT_KEYS0_DIM1, WORDS = GPT2_OUTPUT_LOGITS_ELEMENTS };

static _Alignas(64) float cache[CACHE_COUNT][GPT2_OUTPUT_KEYS0_ELEMENTS], logits[WORDS];

static double seconds(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

static int64_t number(const char *text) {
  char *end;
  const long long value = strtoll(text, &end, 10);
  if (end == text || *end || value < 0) fprintf(stderr, "%s is not a whole number\n", text), exit(2);
  return value;
}

int main(int argc, char **argv) {
  if (argc < 4) return fprintf(stderr, "usage: %s WEIGHTS COUNT TOKEN...\n", argv[0]), 2;
  const int64_t count = number(argv[2]), given = argc - 3;
  if (count > CONTEXT - given) return fprintf(stderr, "the cache holds only %d tokens\n", CONTEXT), 2;

  const double start = seconds();
  gpt2_weights weights;
  int status = gpt2_load_weights(&weights, argv[1]);
  if (status) return fprintf(stderr, "%s: %s\n", argv[1], gpt2_message(status)), 2;
  const int threads = omp_get_max_threads();
  const size_t bytes = GPT2_WORKSPACE_BYTES(threads);
  void *workspace = aligned_alloc(GPT2_WORKSPACE_ALIGNMENT, bytes);
  const double loaded = seconds();

  int64_t token = 0, position = 0;
  for (; position < given + count - 1; position++) {
    if (position < given) token = number(argv[3 + position]);
    // Each cache is both an input and an output, so the step writes only its new row.
    status = gpt2_run(&weights, &token, &position, CACHES, logits, CACHES, workspace, bytes, threads, NULL);
    if (status) return fprintf(stderr, "%s\n", gpt2_message(status)), 1;

    token = 0;
    for (int word = 1; word < WORDS; word++) {
      if (logits[word] > logits[token]) token = word;
    }
    if (position >= given - 1) printf("%lld\n", (long long)token);
  }
  fprintf(stderr, "C: %.2f s to load and check the weights, then %.1f ms a token, threads=%d\n", loaded - start,
      (seconds() - loaded) * 1e3 / (position ? position : 1), threads);
  free(workspace);
  gpt2_free_weights(&weights);
  return 0;
}
