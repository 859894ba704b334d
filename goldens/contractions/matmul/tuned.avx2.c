#include "exactop.h"

// y = matmul(a, b)
void matmul(const float *restrict a, const float *restrict b, float *restrict y, int32_t threads) {
  #pragma omp parallel for collapse(2) schedule(static) num_threads(threads)
  for (int32_t i_outer = 0; i_outer < 50; i_outer++) {
    for (int32_t j_outer = 0; j_outer < 3; j_outer++) {
      if (j_outer < 2) {
        f32x8 sum[2][5];
        #pragma GCC unroll 2
        for (int32_t i_inner = 0; i_inner < 2; i_inner++) {
          #pragma GCC unroll 5
          for (int32_t j_inner = 0; j_inner < 5; j_inner++) {
            sum[i_inner][j_inner] = splat_f32x8(0.0f);
          }
        }
        for (int32_t k = 0; k < 32; k++) {
          #pragma GCC unroll 2
          for (int32_t i_inner = 0; i_inner < 2; i_inner++) {
            #pragma GCC unroll 5
            for (int32_t j_inner = 0; j_inner < 5; j_inner++) {
              sum[i_inner][j_inner] = axpy_f32x8(a[64 * i_outer + 32 * i_inner + k],
                  load_f32x8(&b[100 * k + 40 * j_outer + 8 * j_inner]), sum[i_inner][j_inner]);
            }
          }
        }
        #pragma GCC unroll 2
        for (int32_t i_inner = 0; i_inner < 2; i_inner++) {
          #pragma GCC unroll 5
          for (int32_t j_inner = 0; j_inner < 5; j_inner++) {
            store_f32x8(&y[200 * i_outer + 100 * i_inner + 40 * j_outer + 8 * j_inner],
                sum[i_inner][j_inner]);
          }
        }
      } else {
        f32x8 sum[2][5];
        #pragma GCC unroll 2
        for (int32_t i_inner = 0; i_inner < 2; i_inner++) {
          #pragma GCC unroll 5
          for (int32_t j_inner = 0; j_inner < 5; j_inner++) {
            sum[i_inner][j_inner] = splat_f32x8(0.0f);
          }
        }
        for (int32_t k = 0; k < 32; k++) {
          #pragma GCC unroll 2
          for (int32_t i_inner = 0; i_inner < 2; i_inner++) {
            #pragma GCC unroll 3
            for (int32_t j_inner = 0; j_inner < 3; j_inner++) {
              sum[i_inner][j_inner] = axpy_f32x8(a[64 * i_outer + 32 * i_inner + k],
                  load_part_f32x8(b, 100 * k + 8 * j_inner + 80, 0, 20 - 8 * j_inner, splat_f32x8(0.0f)),
                  sum[i_inner][j_inner]);
            }
          }
        }
        #pragma GCC unroll 2
        for (int32_t i_inner = 0; i_inner < 2; i_inner++) {
          #pragma GCC unroll 3
          for (int32_t j_inner = 0; j_inner < 3; j_inner++) {
            store_part_f32x8(y, 200 * i_outer + 100 * i_inner + 8 * j_inner + 80, 0, 20 - 8 * j_inner,
                sum[i_inner][j_inner]);
          }
        }
      }
    }
  }
}
