#include <cinn_runtime.h>
#include <stdio.h>

void top_four(void* _args, int32_t num_args)
{
  const cinn_buffer_t* _x = cinn_pod_value_to_buffer_p(&(((cinn_pod_value_t*)(_args))[0]));
  cinn_buffer_t* _values = cinn_pod_value_to_buffer_p(&(((cinn_pod_value_t*)(_args))[1]));
  cinn_buffer_t* _indices = cinn_pod_value_to_buffer_p(&(((cinn_pod_value_t*)(_args))[2]));
  cinn_buffer_t* _values_index = cinn_buffer_t::new_((cinn_device_kind_t)(0)/*target*/, cinn_int32_t(), { 3, 5 });
  cinn_buffer_t* _values_index_temp = cinn_buffer_t::new_((cinn_device_kind_t)(0)/*target*/, cinn_int32_t(), { 3, 5 });
  cinn_buffer_malloc((void*)(0), _values);
  cinn_buffer_malloc((void*)(0), _indices);
  cinn_buffer_malloc((void*)(0), _values_index);
  cinn_buffer_malloc((void*)(0), _values_index_temp);
  int64_t* indices = ((int64_t*)(_indices->memory));
  float* values = ((float*)(_values->memory));
  int32_t* values_index = ((int32_t*)(_values_index->memory));
  int32_t* values_index_temp = ((int32_t*)(_values_index_temp->memory));
  const float* x = ((const float*)(_x->memory));
  for (int32_t i = 0; i < 3; i += 1) {
    for (int32_t j = 0; j < 5; j += 1) {
      values_index_temp[((5 * i) + j)] = cinn_host_gt_num_fp32(_x, 5, x[((5 * i) + j)], (5 * i), 1);
    };
  };
  for (int32_t i = 0; i < 3; i += 1) {
    for (int32_t j = 0; j < 5; j += 1) {
      values_index[((5 * i) + j)] = cinn_host_next_smallest_int32(_values_index_temp, 5, j, (5 * i), 1);
    };
  };
  for (int32_t i = 0; i < 3; i += 1) {
    for (int32_t j = 0; j < 4; j += 1) {
      values[((4 * i) + j)] = x[((5 * i) + values_index[((5 * i) + j)])];
    };
  };
  for (int32_t i = 0; i < 3; i += 1) {
    for (int32_t j = 0; j < 4; j += 1) {
      indices[((4 * i) + j)] = ((int64_t)(values_index[((5 * i) + j)]));
    };
  };
  cinn_buffer_free((void*)(0), _values_index);
  cinn_buffer_free((void*)(0), _values_index_temp);
  cinn_buffer_free((void*)(0), _values);
  cinn_buffer_free((void*)(0), _indices);
}
