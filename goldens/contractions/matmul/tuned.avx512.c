#include "exactop.h"

// y = matmul(a, b)
void matmul(const float *restrict a, const float *restrict b, float *restrict y, int32_t threads) {
  #pragma omp parallel for schedule(static) num_threads(threads)
  for (int32_t i_outer = 0; i_outer < 34; i_outer++) {
    if (i_outer < 33) {
      f32x16 sum[3][7];
      #pragma GCC unroll 3
      for (int32_t i_inner = 0; i_inner < 3; i_inner++) {
        #pragma GCC unroll 7
        for (int32_t j = 0; j < 7; j++) {
          sum[i_inner][j] = splat_f32x16(0.0f);
        }
      }
      for (int32_t k = 0; k < 32; k++) {
        #pragma GCC unroll 3
        for (int32_t i_inner = 0; i_inner < 3; i_inner++) {
          #pragma GCC unroll 7
          for (int32_t j = 0; j < 7; j++) {
            sum[i_inner][j] = axpy_f32x16(a[96 * i_outer + 32 * i_inner + k],
                load_part_f32x16(b, 100 * k + 16 * j, 0, 100 - 16 * j, splat_f32x16(0.0f)), sum[i_inner][j]);
          }
        }
      }
      #pragma GCC unroll 3
      for (int32_t i_inner = 0; i_inner < 3; i_inner++) {
        #pragma GCC unroll 7
        for (int32_t j = 0; j < 7; j++) {
          store_part_f32x16(y, 300 * i_outer + 100 * i_inner + 16 * j, 0, 100 - 16 * j, sum[i_inner][j]);
        }
      }
    } else {
      f32x16 sum[3][7];
      #pragma GCC unroll 3
      for (int32_t i_inner = 0; i_inner < 3; i_inner++) {
        #pragma GCC unroll 7
        for (int32_t j = 0; j < 7; j++) {
          sum[i_inner][j] = splat_f32x16(0.0f);
        }
      }
      for (int32_t k = 0; k < 32; k++) {
        #pragma GCC unroll 7
        for (int32_t j = 0; j < 7; j++) {
          sum[0][j] = axpy_f32x16(a[k + 3168],
              load_part_f32x16(b, 100 * k + 16 * j, 0, 100 - 16 * j, splat_f32x16(0.0f)), sum[0][j]);
        }
      }
      #pragma GCC unroll 7
      for (int32_t j = 0; j < 7; j++) {
        store_part_f32x16(y, 16 * j + 9900, 0, 100 - 16 * j, sum[0][j]);
      }
    }
  }
}
