// Calls an entry for Python, whose own ways of passing pointers cost more than a small kernel does.
//
// The build defines TENSORS (their number), PARAMETERS (the entry's types), ARGUMENTS (their values, from
// `frame`) and HEAD_BYTES (the size of a Python object's head).
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "float_mode.h"

typedef struct {
  void (*entry)(PARAMETERS);
  void *constants;
  void *workspace;
  int64_t threads;
  int64_t busy;  // whether a bound call is running. The GIL guards it
  int64_t fault[2];
  void *tensors[TENSORS];
} Frame;

// For regions.h. The loader points `workers_lost` at the flag of forks.py, which concerns the main thread.
const int *workers_lost;
int lost_workers(void) { return *workers_lost && syscall(SYS_gettid) == getpid(); }

// Returns whether the entry reported a fault.
static int run(Frame *frame) {
  frame->fault[0] = frame->fault[1] = 0;
  const Mode callers = enter_standard_mode();
  frame->entry(ARGUMENTS);
  restore_mode(callers);
  return frame->fault[0] != 0;
}

// After its head, a list keeps its length and then a pointer to its items, and a numpy array its data pointer.
static char **items_of(char *list) { return *(char ***)(list + HEAD_BYTES + sizeof(intptr_t)); }
static void *data_of(char *array) { return *(void **)(array + HEAD_BYTES); }

// Runs on a Python list of arrays. The caller alone holds the list, so this needs no lock.
int run_on(Frame *frame, char *list) {
  for (int i = 0; i < TENSORS; i++) frame->tensors[i] = data_of(items_of(list)[i]);
  return run(frame);
}

// A bound call is a built-in function, which costs a quarter of a call through ctypes. It uses only CPython's
// stable ABI. `held` is a list: the frame as an array, the result, a function that raises the fault, and one
// that refuses a second thread.
void *PyEval_SaveThread(void), PyEval_RestoreThread(void *), Py_IncRef(void *);
void *PyObject_CallNoArgs(void *), *PyCFunction_NewEx(void *, void *, void *);

static void *run_bound(char *held, void *no_arguments) {
  (void)no_arguments;
  char **items = items_of(held);
  Frame *frame = data_of(items[0]);
  if (frame->busy) return PyObject_CallNoArgs(items[3]);
  frame->busy = 1;
  void *interpreter = PyEval_SaveThread();
  const int faulted = run(frame);
  PyEval_RestoreThread(interpreter);
  frame->busy = 0;
  if (faulted) return PyObject_CallNoArgs(items[2]);
  Py_IncRef(items[1]);
  return items[1];
}

void *bound(void *held) {
  enum { METH_NOARGS = 4 };
  static struct {
    const char *name;
    void *(*function)(char *, void *);
    int flags;
    const char *doc;
  } method = {"run", run_bound, METH_NOARGS, "Runs the kernel on what its bound arrays now hold."};
  return PyCFunction_NewEx(&method, held, 0);
}
