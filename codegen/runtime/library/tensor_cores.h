// Helpers for tensor cores, and for the copies that feed them.

//: mma_registers
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error "This text uses the tensor cores of sm_80 and later. Compile with -arch=sm_80, or use the plain schedule."
#endif
// One lane's fragments of a and b, whose elements lie side by side in 32-bit registers.
struct mma_registers {
  uint32_t a[4], b[2];
  __device__ mma_registers(const void *of_a, const void *of_b) { memcpy(a, of_a, 16), memcpy(b, of_b, 8); }
};

//: mma_m16n8k16 b?f16
// sum += a b, of 16x16 by 16x8. The 32 lanes of a warp call it together, and each holds a part of each matrix.
// With r = lane / 4 and c = 2 * (lane % 4), a lane has these elements, by row and column:
//   a:   (r, c) and (r, c + 1); the same at row r + 8; then those four at column c + 8
//   b:   (c, r) and (c + 1, r); the same at row c + 8
//   sum: (r, c) and (r, c + 1); the same at row r + 8
HELPER void ${name}_$t(float *sum, const $T *a, const $T *b) {
  const mma_registers in(a, b);
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.$t.$t.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
               : "r"(in.a[0]), "r"(in.a[1]), "r"(in.a[2]), "r"(in.a[3]), "r"(in.b[0]), "r"(in.b[1]));
}

//: mma_m16n8k32(_[iu]8)? [iu]8
// sum += a b, of 16x32 by 32x8. The 32 lanes of a warp call it together, and each holds a part of each matrix.
// With r = lane / 4 and c = lane % 4, a lane has these elements, by row and column:
//   a:   (r, 4 c) to (r, 4 c + 3); the same at row r + 8; then those eight at column 4 c + 16
//   b:   (4 c, r) to (4 c + 3, r); the same at row 4 c + 16
//   sum: (r, 2 c) and (r, 2 c + 1); the same at row r + 8
HELPER void ${name}_$t(int32_t *sum, const $FIRST *a, const $T *b) {
  const mma_registers in(a, b);
  asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.$FIRST_PTX.$PTX.s32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
               : "r"(in.a[0]), "r"(in.a[1]), "r"(in.a[2]), "r"(in.a[3]), "r"(in.b[0]), "r"(in.b[1]));
}

//: mma_m16n8k32(_e\dm\d\w*)? e4m3fn|e5m2
// sum += a b, of 16x32 by 32x8. The 32 lanes of a warp call it together, and each holds a part of each matrix.
// With r = lane / 4 and c = lane % 4, a lane has these elements, by row and column:
//   a:   (r, 4 c) to (r, 4 c + 3); the same at row r + 8; then those eight at column 4 c + 16
//   b:   (4 c, r) to (4 c + 3, r); the same at row 4 c + 16
//   sum: (r, 2 c) and (r, 2 c + 1); the same at row r + 8
HELPER void ${name}_$t(float *sum, const $FIRST *a, const $T *b) {
#if __CUDA_ARCH__ >= 900
  const mma_registers in(a, b);
  asm volatile("mma.sync.aligned.m16n8k32.row.col.f32.$FIRST_PTX.$PTX.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
               : "r"(in.a[0]), "r"(in.a[1]), "r"(in.a[2]), "r"(in.a[3]), "r"(in.b[0]), "r"(in.b[1]));
#else  // sm_80 lacks the instruction, and that of sm_89 keeps only 14 bits of a sum. float16 holds every value
#pragma unroll
  for (int half = 0; half < 2; half++) {
    f16 x[8], y[4];
#pragma unroll
    for (int e = 0; e < 8; e++) {
      const float value = f32_from_$first(a[8 * half + 4 * (e / 2 % 2) + 2 * (e / 4) + e % 2]);
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(x[e]) : "f"(value));
    }
#pragma unroll
    for (int e = 0; e < 4; e++) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y[e]) : "f"(f32_from_$t(b[4 * half + e])));
    mma_m16n8k16_f16(sum, x, y);
  }
#endif
}

//: mma_m16n8k8_tf32
// sum += a b, of 16x8 by 8x8, once each factor is rounded to 11 bits. The 32 lanes of a warp call it together.
// With r = lane / 4 and c = lane % 4, a lane has these elements, by row and column:
//   a:   (r, c), (r + 8, c), (r, c + 4) and (r + 8, c + 4)
//   b:   (c, r) and (c + 4, r)
//   sum: (r, 2 c) and (r, 2 c + 1); the same at row r + 8
HELPER void mma_m16n8k8_tf32(float *sum, const float *a, const float *b) {
  mma_registers in(a, b);
#pragma unroll
  for (int e = 0; e < 4; e++) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(in.a[e]) : "f"(a[e]));
#pragma unroll
  for (int e = 0; e < 2; e++) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(in.b[e]) : "f"(b[e]));
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
               : "r"(in.a[0]), "r"(in.a[1]), "r"(in.a[2]), "r"(in.a[3]), "r"(in.b[0]), "r"(in.b[1]));
}

//: load_matrices(_transposed)? ([iu]8|e\dm\d\w*)x16|b?f16x8|f32x4
// The warp loads four matrices of 8 rows and 16 bytes from shared memory. Lanes 0 to 7 name the rows of the
// first, 8 to 15 those of the second, and so on. Each lane gets 4 bytes of each, as `mma` wants them.
HELPER void ${name}_$t($E *to, const $E *row) {
  uint32_t r[4];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4$TRANS.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"((uint32_t)__cvta_generic_to_shared(row))
               : "memory");
  memcpy(to, r, 16);
}

//: load_matrices(_transposed)? ([iu]8|e\dm\d\w*)x8|b?f16x4|f32x2
// The warp loads two matrices of 8 rows and 16 bytes from shared memory. Lanes 0 to 7 name the rows of the
// first, and 8 to 15 those of the second. Each lane gets 4 bytes of each, as `mma` wants them.
HELPER void ${name}_$t($E *to, const $E *row) {
  uint32_t r[2];
  asm volatile("ldmatrix.sync.aligned.m8n8.x2$TRANS.shared.b16 {%0, %1}, [%2];"
               : "=r"(r[0]), "=r"(r[1])
               : "r"((uint32_t)__cvta_generic_to_shared(row))
               : "memory");
  memcpy(to, r, 8);
}

//: trade f32|i32
// Of two lanes that are `apart`, the lower gives its `second` for the upper's `first`. All 32 call it together.
HELPER void trade_$t($T *first, $T *second, int apart) {
  const bool is_upper = threadIdx.x & apart;
  const $T theirs = __shfl_xor_sync(0xffffffffu, is_upper ? *first : *second, apart);
  *first = is_upper ? theirs : *first;
  *second = is_upper ? *second : theirs;
}

//: copy_async .*x\d+
// Starts to copy 16 bytes from global to shared memory. They have arrived only after `wait_for_copies`.
HELPER void copy_async_$t($E *to, const $E *from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :: "r"((uint32_t)__cvta_generic_to_shared(to)), "l"(__cvta_generic_to_global(from))
               : "memory");
}

//: copy_async_if .*x\d+
// Starts to copy 16 bytes from global to shared memory, or else to fill them with zeros.
HELPER void copy_async_if_$t($E *to, bool inside, const $E *array, int64_t at) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"((uint32_t)__cvta_generic_to_shared(to)),
                  "l"(__cvta_generic_to_global(array + (inside ? at : 0))), "r"(inside ? 16 : 0)
               : "memory");
}

//: commit_copies
// The copies that this thread has started since the last call become one group, which may be empty.
HELPER void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

//: wait_for_copies
// Waits for this thread's groups of copies, but for the latest few.
HELPER void wait_for_copies(int latest) {
  if (latest == 0) asm volatile("cp.async.wait_group 0;" ::: "memory");
  if (latest == 1) asm volatile("cp.async.wait_group 1;" ::: "memory");
  if (latest >= 2) asm volatile("cp.async.wait_group 2;" ::: "memory");
}
