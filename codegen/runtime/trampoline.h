// Calls an entry for Python, whose own ways of passing pointers cost more than a small kernel does.
//
// The build defines TENSORS (their number), PARAMETERS (the entry's types), ARGUMENTS (their values, from
// `frame`) and HEAD_BYTES (the size of a Python object's head).
#include <pthread.h>
#include <stdint.h>

typedef struct {
  void (*entry)(PARAMETERS);
  void *constants;
  void *workspace;
  int64_t threads;
  int64_t fault[2];
  void *tensors[TENSORS];
} Frame;

// OpenMP's threads do not survive a fork, and a child that waited for them would hang.
static int forked;
static void note_fork(void) { forked = 1; }
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(0, 0, note_fork); }

// Returns whether the entry reported a fault.
int run(Frame *frame) {
  if (forked) frame->threads = 1;
  frame->fault[0] = frame->fault[1] = 0;
  frame->entry(ARGUMENTS);
  return frame->fault[0] != 0;
}

// The same on a Python list of numpy arrays. After its head, a list keeps its length and then a pointer to its
// items, and an array keeps its data pointer. The caller alone holds the list, so this needs no lock.
int run_on(Frame *frame, char *list) {
  char **arrays = *(char ***)(list + HEAD_BYTES + sizeof(intptr_t));
  for (int i = 0; i < TENSORS; i++) frame->tensors[i] = *(void **)(arrays[i] + HEAD_BYTES);
  return run(frame);
}
