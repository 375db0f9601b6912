/* A kernel in the form that TVM compiles to, so that the loader is tested without TVM.
 * mirror(a, b) sets b = 2 * a[::-1] + 1. Its tasks read and write the launcher's C stack. */
#include <stdint.h>

typedef struct { void *sync_handle; int32_t num_task; } Env;
typedef struct { float *data; int32_t device[2], ndim, dtype; int64_t *shape; } Tensor;
typedef struct { int32_t type_index, padding; Tensor *tensor; } Any;
typedef struct { float *a, *b, *doubled; int64_t n; int32_t tasks, ended; } Closure;

int (*__TVMBackendParallelLaunch)(int (*)(int, Env *, void *), void *, int);
int (*__TVMBackendParallelBarrier)(int, Env *);
void *(*__TVMBackendAllocWorkspace)(int, int, uint64_t, int, int);
int (*__TVMBackendFreeWorkspace)(int, int, void *);

static int task(int id, Env *env, void *cdata) {
  volatile Closure *c = cdata;
  c->tasks = env->num_task;
  for (int64_t i = id; i < c->n; i += env->num_task) c->doubled[i] = 2 * c->a[i];
  __TVMBackendParallelBarrier(id, env); /* like TVM's code, it does not look at the result */
  for (int64_t i = id; i < c->n; i += env->num_task) c->b[i] = c->doubled[c->n - 1 - i] + 1;
  c->ended++;
  return 0;
}

int __tvm_ffi_mirror(void *handle, Any *args, int32_t count, Any *result) {
  if (count != 2) return -1;
  Tensor *a = args[0].tensor, *b = args[1].tensor;
  if ((uintptr_t)a->data % 64 || (uintptr_t)b->data % 64) return -2;
  float *doubled = __TVMBackendAllocWorkspace(1, 0, 4 * a->shape[0], 2, 32);
  if (!doubled) return -1;
  Closure closure = {a->data, b->data, doubled, a->shape[0], 0, 0};
  if (__TVMBackendParallelLaunch(task, &closure, 0)) return -1;
  if (closure.ended != closure.tasks) return -3;
  return __TVMBackendFreeWorkspace(1, 0, doubled);
}

int __tvm_ffi_serial(void *handle, Any *args, int32_t count, Any *result) { return 0; }
