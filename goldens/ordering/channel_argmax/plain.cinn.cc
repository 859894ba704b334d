#include <cinn_runtime.h>
#include <stdio.h>

void channel_argmax(void* _args, int32_t num_args)
{
  const cinn_buffer_t* _image = cinn_pod_value_to_buffer_p(&(((cinn_pod_value_t*)(_args))[0]));
  cinn_buffer_t* _channel = cinn_pod_value_to_buffer_p(&(((cinn_pod_value_t*)(_args))[1]));
  cinn_buffer_t* _channel_index = cinn_buffer_t::new_((cinn_device_kind_t)(0)/*target*/, cinn_int32_t(), { 4, 3, 28, 28 });
  cinn_buffer_t* _channel_index_temp = cinn_buffer_t::new_((cinn_device_kind_t)(0)/*target*/, cinn_int32_t(), { 4, 3, 28, 28 });
  cinn_buffer_malloc((void*)(0), _channel);
  cinn_buffer_malloc((void*)(0), _channel_index);
  cinn_buffer_malloc((void*)(0), _channel_index_temp);
  int32_t* channel = ((int32_t*)(_channel->memory));
  int32_t* channel_index = ((int32_t*)(_channel_index->memory));
  int32_t* channel_index_temp = ((int32_t*)(_channel_index_temp->memory));
  const float* image = ((const float*)(_image->memory));
  for (int32_t i = 0; i < 4; i += 1) {
    for (int32_t j = 0; j < 3; j += 1) {
      for (int32_t k = 0; k < 28; k += 1) {
        for (int32_t a = 0; a < 28; a += 1) {
          channel_index_temp[((2352 * i) + ((784 * j) + ((28 * k) + a)))] = cinn_host_gt_num_fp32(_image, 3, image[((2352 * i) + ((784 * j) + ((28 * k) + a)))], ((2352 * i) + ((28 * k) + a)), 784);
        };
      };
    };
  };
  for (int32_t i = 0; i < 4; i += 1) {
    for (int32_t j = 0; j < 3; j += 1) {
      for (int32_t k = 0; k < 28; k += 1) {
        for (int32_t a = 0; a < 28; a += 1) {
          channel_index[((2352 * i) + ((784 * j) + ((28 * k) + a)))] = cinn_host_next_smallest_int32(_channel_index_temp, 3, j, ((2352 * i) + ((28 * k) + a)), 784);
        };
      };
    };
  };
  for (int32_t i = 0; i < 4; i += 1) {
    for (int32_t k = 0; k < 28; k += 1) {
      for (int32_t a = 0; a < 28; a += 1) {
        channel[((784 * i) + ((28 * k) + a))] = channel_index[((2352 * i) + ((28 * k) + a))];
      };
    };
  };
  cinn_buffer_free((void*)(0), _channel_index);
  cinn_buffer_free((void*)(0), _channel_index_temp);
  cinn_buffer_free((void*)(0), _channel);
}
