#include "exactop.h"

// seen = less_equal(positions, rows)
static void seen_kernel(const int64_t *restrict positions, bool *restrict seen) {
  for (int32_t i = 0; i < 128; i++) {
    for (int32_t j = 0; j < 128; j++) {
      seen[128 * i + j] = positions[j] <= positions[i];
    }
  }
}

// turned = permute_dims(k, axes=(0, 2, 1))
static void turned_kernel(const float *restrict k, float *restrict turned) {
  for (int32_t i0 = 0; i0 < 2; i0++) {
    for (int32_t i1 = 0; i1 < 32; i1++) {
      for (int32_t i2 = 0; i2 < 128; i2++) {
        turned[4096 * i0 + 128 * i1 + i2] = k[4096 * i0 + 32 * i2 + i1];
      }
    }
  }
}

// products = matmul(q, turned)
static void products_kernel(const float *restrict q, const float *restrict turned, float *restrict products) {
  for (int32_t b = 0; b < 2; b++) {
    for (int32_t i = 0; i < 128; i++) {
      for (int32_t j = 0; j < 128; j++) {
        float sum = 0.0f;
        for (int32_t k = 0; k < 32; k++) {
          sum += q[4096 * b + 32 * i + k] * turned[4096 * b + 128 * k + j];
        }
        products[16384 * b + 128 * i + j] = sum;
      }
    }
  }
}

// scaled = multiply(products, scaled_constant)
static void scaled_kernel(const float *restrict products, float *restrict scaled) {
  for (int32_t i0 = 0; i0 < 2; i0++) {
    for (int32_t i1 = 0; i1 < 128; i1++) {
      for (int32_t i2 = 0; i2 < 128; i2++) {
        const int32_t at = 16384 * i0 + 128 * i1 + i2;
        scaled[at] = products[at] * 0.17677669f;
      }
    }
  }
}

// masked = where(seen, scaled, masked_constant)
static void masked_kernel(const bool *restrict seen, const float *restrict scaled, float *restrict masked) {
  for (int32_t i0 = 0; i0 < 2; i0++) {
    for (int32_t i1 = 0; i1 < 128; i1++) {
      for (int32_t i2 = 0; i2 < 128; i2++) {
        const int32_t at = 16384 * i0 + 128 * i1 + i2;
        masked[at] = seen[128 * i1 + i2] ? scaled[at] : -INFINITY;
      }
    }
  }
}

// shares = softmax(masked, axis=2)
static void shares_max_kernel(const float *restrict masked, float *restrict shares_max) {
  for (int32_t i = 0; i < 2; i++) {
    for (int32_t j = 0; j < 128; j++) {
      float maximum = -INFINITY;
      for (int32_t k = 0; k < 128; k++) {
        maximum = larger_f32(maximum, masked[16384 * i + 128 * j + k]);
      }
      shares_max[128 * i + j] = maximum;
    }
  }
}

// shares = softmax(masked, axis=2)
static void shares_exp_kernel(const float *restrict masked, const float *restrict shares_max,
    float *restrict shares_exp) {
  for (int32_t i0 = 0; i0 < 2; i0++) {
    for (int32_t i1 = 0; i1 < 128; i1++) {
      for (int32_t i2 = 0; i2 < 128; i2++) {
        const int32_t at = 16384 * i0 + 128 * i1 + i2;
        shares_exp[at] = exp_nonpositive_f32(masked[at] - shares_max[128 * i0 + i1]);
      }
    }
  }
}

// shares = softmax(masked, axis=2)
static void shares_scale_kernel(const float *restrict shares_exp, float *restrict shares_scale) {
  for (int32_t i = 0; i < 2; i++) {
    for (int32_t j = 0; j < 128; j++) {
      float sum = 0.0f;
      for (int32_t k = 0; k < 128; k++) {
        sum += shares_exp[16384 * i + 128 * j + k];
      }
      shares_scale[128 * i + j] = 1.0f / sum;
    }
  }
}

// shares = softmax(masked, axis=2)
static void shares_kernel(const float *restrict shares_exp, const float *restrict shares_scale,
    float *restrict shares) {
  for (int32_t i0 = 0; i0 < 2; i0++) {
    for (int32_t i1 = 0; i1 < 128; i1++) {
      for (int32_t i2 = 0; i2 < 128; i2++) {
        const int32_t at = 16384 * i0 + 128 * i1 + i2;
        shares[at] = shares_exp[at] * shares_scale[128 * i0 + i1];
      }
    }
  }
}

// o = matmul(shares, v)
static void o_kernel(const float *restrict shares, const float *restrict v, float *restrict o) {
  for (int32_t b = 0; b < 2; b++) {
    for (int32_t i = 0; i < 128; i++) {
      for (int32_t j = 0; j < 32; j++) {
        float sum = 0.0f;
        for (int32_t k = 0; k < 128; k++) {
          sum += shares[16384 * b + 128 * i + k] * v[4096 * b + 32 * k + j];
        }
        o[4096 * b + 32 * i + j] = sum;
      }
    }
  }
}

const int64_t causal_attention_workspace_bytes = 311296;

// `constants` points to the weights as this schedule packs them, which are not the model's own arrays.
// Get them from codegen.packed_constants, or from `exactop emit --bundle`, whose entry checks them.
void causal_attention(const float *restrict q, const float *restrict k, const float *restrict v,
    float *restrict o, const void *const *constants, char *workspace) {
  const int64_t *positions = (const int64_t *)constants[0];
  bool *seen = (bool *)workspace;
  seen_kernel(positions, seen);

  float *turned = (float *)(workspace + 16384);
  turned_kernel(k, turned);

  float *products = (float *)(workspace + 49152);
  products_kernel(q, turned, products);

  float *scaled = (float *)(workspace + 180224);
  scaled_kernel(products, scaled);

  float *masked = (float *)(workspace + 16384);
  masked_kernel(seen, scaled, masked);

  float *shares_max = (float *)workspace;
  shares_max_kernel(masked, shares_max);

  float *shares_exp = (float *)(workspace + 147456);
  shares_exp_kernel(masked, shares_max, shares_exp);

  float *shares_scale = (float *)workspace;
  shares_scale_kernel(shares_exp, shares_scale);

  float *shares = (float *)(workspace + 1024);
  shares_kernel(shares_exp, shares_scale, shares);

  o_kernel(shares, v, o);
}
