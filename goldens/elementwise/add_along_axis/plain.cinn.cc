#include <cinn_runtime.h>
#include <stdio.h>

void add_along_axis(void* _args, int32_t num_args)
{
  const cinn_buffer_t* _x = cinn_pod_value_to_buffer_p(&(((cinn_pod_value_t*)(_args))[0]));
  const cinn_buffer_t* _bias = cinn_pod_value_to_buffer_p(&(((cinn_pod_value_t*)(_args))[1]));
  cinn_buffer_t* _y = cinn_pod_value_to_buffer_p(&(((cinn_pod_value_t*)(_args))[2]));
  cinn_buffer_malloc((void*)(0), _y);
  const float* bias = ((const float*)(_bias->memory));
  const float* x = ((const float*)(_x->memory));
  float* y = ((float*)(_y->memory));
  for (int32_t i = 0; i < 100; i += 1) {
    for (int32_t j = 0; j < 32; j += 1) {
      y[((32 * i) + j)] = (x[((32 * i) + j)] + bias[j]);
    };
  };
  cinn_buffer_free((void*)(0), _y);
}
