#include "exactop.h"

// y = matmul(a, b)
void matmul(const float *restrict a, const float *restrict b, float *restrict y, int32_t threads) {
  #pragma omp parallel for collapse(2) schedule(static) num_threads(threads)
  for (int32_t i_outer = 0; i_outer < 17; i_outer++) {
    for (int32_t j_outer = 0; j_outer < 7; j_outer++) {
      if (i_outer < 16) {
        if (j_outer < 6) {
          f32x8 sum[6][2];
          #pragma GCC unroll 6
          for (int32_t i_inner = 0; i_inner < 6; i_inner++) {
            #pragma GCC unroll 2
            for (int32_t j_inner = 0; j_inner < 2; j_inner++) {
              sum[i_inner][j_inner] = splat_f32x8(0.0f);
            }
          }
          for (int32_t k = 0; k < 32; k++) {
            #pragma GCC unroll 6
            for (int32_t i_inner = 0; i_inner < 6; i_inner++) {
              #pragma GCC unroll 2
              for (int32_t j_inner = 0; j_inner < 2; j_inner++) {
                sum[i_inner][j_inner] = axpy_f32x8(a[192 * i_outer + 32 * i_inner + k],
                    load_f32x8(&b[100 * k + 16 * j_outer + 8 * j_inner]), sum[i_inner][j_inner]);
              }
            }
          }
          #pragma GCC unroll 6
          for (int32_t i_inner = 0; i_inner < 6; i_inner++) {
            #pragma GCC unroll 2
            for (int32_t j_inner = 0; j_inner < 2; j_inner++) {
              store_f32x8(&y[600 * i_outer + 100 * i_inner + 16 * j_outer + 8 * j_inner],
                  sum[i_inner][j_inner]);
            }
          }
        } else {
          f32x8 sum[6][2];
          #pragma GCC unroll 6
          for (int32_t i_inner = 0; i_inner < 6; i_inner++) {
            #pragma GCC unroll 2
            for (int32_t j_inner = 0; j_inner < 2; j_inner++) {
              sum[i_inner][j_inner] = splat_f32x8(0.0f);
            }
          }
          for (int32_t k = 0; k < 32; k++) {
            #pragma GCC unroll 6
            for (int32_t i_inner = 0; i_inner < 6; i_inner++) {
              sum[i_inner][0] = axpy_f32x8(a[192 * i_outer + 32 * i_inner + k],
                  load_part_f32x8(b, 100 * k + 96, 0, 4, splat_f32x8(0.0f)), sum[i_inner][0]);
            }
          }
          #pragma GCC unroll 6
          for (int32_t i_inner = 0; i_inner < 6; i_inner++) {
            store_part_f32x8(y, 600 * i_outer + 100 * i_inner + 96, 0, 4, sum[i_inner][0]);
          }
        }
      } else if (j_outer < 6) {
        f32x8 sum[6][2];
        #pragma GCC unroll 6
        for (int32_t i_inner = 0; i_inner < 6; i_inner++) {
          #pragma GCC unroll 2
          for (int32_t j_inner = 0; j_inner < 2; j_inner++) {
            sum[i_inner][j_inner] = splat_f32x8(0.0f);
          }
        }
        for (int32_t k = 0; k < 32; k++) {
          #pragma GCC unroll 4
          for (int32_t i_inner = 0; i_inner < 4; i_inner++) {
            #pragma GCC unroll 2
            for (int32_t j_inner = 0; j_inner < 2; j_inner++) {
              sum[i_inner][j_inner] = axpy_f32x8(a[32 * i_inner + k + 3072],
                  load_f32x8(&b[100 * k + 16 * j_outer + 8 * j_inner]), sum[i_inner][j_inner]);
            }
          }
        }
        #pragma GCC unroll 4
        for (int32_t i_inner = 0; i_inner < 4; i_inner++) {
          #pragma GCC unroll 2
          for (int32_t j_inner = 0; j_inner < 2; j_inner++) {
            store_f32x8(&y[100 * i_inner + 16 * j_outer + 8 * j_inner + 9600], sum[i_inner][j_inner]);
          }
        }
      } else {
        f32x8 sum[6][2];
        #pragma GCC unroll 6
        for (int32_t i_inner = 0; i_inner < 6; i_inner++) {
          #pragma GCC unroll 2
          for (int32_t j_inner = 0; j_inner < 2; j_inner++) {
            sum[i_inner][j_inner] = splat_f32x8(0.0f);
          }
        }
        for (int32_t k = 0; k < 32; k++) {
          #pragma GCC unroll 4
          for (int32_t i_inner = 0; i_inner < 4; i_inner++) {
            sum[i_inner][0] = axpy_f32x8(a[32 * i_inner + k + 3072],
                load_part_f32x8(b, 100 * k + 96, 0, 4, splat_f32x8(0.0f)), sum[i_inner][0]);
          }
        }
        #pragma GCC unroll 4
        for (int32_t i_inner = 0; i_inner < 4; i_inner++) {
          store_part_f32x8(y, 100 * i_inner + 9696, 0, 4, sum[i_inner][0]);
        }
      }
    }
  }
}
