// Transcendental functions on vectors. The float ones are within 4 ULP on every argument.

//: multiply_add f32x\d+
// Fused only where that is fast: the polynomials below keep their accuracy either way.
HELPER $T multiply_add_$t($T a, $T b, $T c) {
#if defined __FMA__ || defined __ARM_FEATURE_FMA
  return fused_$t(a, b, c);
#else
  return a * b + c;
#endif
}

//: horner f32x\d+
// A polynomial, given its highest coefficient first.
HELPER $T horner_$t($T x, const float *terms, int count) {
  $T sum = splat_$t(terms[0]);
  UNROLLED for (int at = 1; at < count; at++) sum = multiply_add_$t(sum, x, splat_$t(terms[at]));
  return sum;
}

//: exp_of_rest f32x\d+
// scale × e^(x - n ln 2), with n the integer nearest to x / ln 2. The polynomial is minimax.
HELPER $T exp_of_rest_$t($T x, $T n, float scale) {
  const $T r = multiply_add_$t(n, splat_$t(-1.4286068e-6f), multiply_add_$t(n, splat_$t(-0.69314575f), x));
  const float terms[] = {0.0013821281f * scale, 0.008368682f * scale, 0.041668262f * scale,
                         0.16666521f * scale, 0.49999994f * scale, scale, scale};
  return horner_$t(r, terms, 7);
}

//: exp f32x\d+
// Adding 1.5 × 2^23 rounds to an integer, and leaves it in the lowest bits. The rest of `rounder` biases it.
HELPER $T exp_$t($T x) {
  x = smaller_$t(splat_$t(89.0f), larger_$t(splat_$t(-104.0f), x));
  const $T rounder = splat_$t(0x1.8p23f + 254), shifted = multiply_add_$t(x, splat_$t(1.442695f), rounder);
  const $T n = shifted - rounder, power = exp_of_rest_$t(x, n, 1);
#if AVX512(scalefps512_mask) && $N == 16
  return __builtin_ia32_scalefps512_mask(power, n, power, -1, 4);
#else
  const $U half = ($U)shifted >> 1 << 23;  // 2^n is two factors, so that each fits
  return power * ($T)half * ($T)((($U)shifted << 23) - half);
#endif
}

//: exp_nonpositive f32x\d+
// The same bits as exp, in fewer steps: with half the range, one factor holds 2^(n + 32).
HELPER $T exp_nonpositive_$t($T x) {
  x = larger_$t(splat_$t(-104.0f), x);
  const $T rounder = splat_$t(0x1.8p23f + 127 + 32), shifted = multiply_add_$t(x, splat_$t(1.442695f), rounder);
  return exp_of_rest_$t(x, shifted - rounder, 0x1p-32f) * ($T)(($U)shifted << 23);
}

//: expm1 f32x\d+
// 2^n (e^r - 1) + (2^n - 1), with n and r as in exp. It is halved on the way, so that 2^n fits.
HELPER $T expm1_$t($T x) {
  const $T held = smaller_$t(splat_$t(89.0f), larger_$t(splat_$t(-20.0f), x)), rounder = splat_$t(12582912.0f);
  const $T shifted = multiply_add_$t(held, splat_$t(1.442695f), rounder), n = shifted - rounder;
  const $T r = multiply_add_$t(n, splat_$t(-1.4286068e-6f), multiply_add_$t(n, splat_$t(-0.69314575f), held));
  const float terms[] = {1.0f / 40320, 1.0f / 5040, 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f};
  const $T curve = horner_$t(r, terms, 7), half = ($T)((($U)shifted - ($U)rounder + 126) << 23);
  const $T y = 2 * multiply_add_$t(half, multiply_add_$t(r * r, curve, r), half - 0.5f);
  return select_$t(abs_$t(x) < 1e-30f, x, y);
}

//: sigmoid f32x\d+
// 1 / (1 + 2^n e^-r), where e^-r is (p - r) / p for a short polynomial p, so that one division serves both.
// Both sides are scaled by 2^-32, so that a subnormal result has a finite denominator.
HELPER $T sigmoid_$t($T x) {
  x = smaller_$t(splat_$t(20.0f), larger_$t(splat_$t(-104.0f), x));
  const $T rounder = splat_$t(0x1.8p23f + 127 - 32), shifted = multiply_add_$t(x, splat_$t(-1.442695f), rounder);
  const $T n = shifted - rounder, scale = ($T)(($U)shifted << 23);
  const $T r = multiply_add_$t(n, splat_$t(1.4286068e-6f), multiply_add_$t(n, splat_$t(0.69314575f), x));
  const float terms[] = {-0.0013833583f * 0x1p-32f, 0.08333313f * 0x1p-32f};
  const $T square = r * r, line = multiply_add_$t(r, splat_$t(0x1p-33f), splat_$t(0x1p-32f));
  const $T p = multiply_add_$t(square, horner_$t(square, terms, 2), line);
  return p / multiply_add_$t(scale, multiply_add_$t(p, splat_$t(0x1p32f), -r), p);
}

//: sigmoid f64x\d+
HELPER $T sigmoid_$t($T x) {
  const $T small = exp_$t(-abs_$t(x));
  return select_$t(x < 0, small, splat_$t(1)) / (1 + small);
}

//: look_up f32x16
// In a table of 16, by the four lowest bits.
HELPER $T look_up_$t(const float *table, $M at) {
#ifndef __clang__
  return __builtin_shuffle(load_$t(table), at);
#elif AVX512(permvarsf512)
  return __builtin_ia32_permvarsf512(load_$t(table), at);
#else
  $T found = {0};
  UNROLLED for (int l = 0; l < $N; l++) found[l] = table[at[l] & 15];
  return found;
#endif
}

//: odd_curve f32x16
// An odd function that is flat from `limit` on. The quarters of each binade of 1 + |x| make 16 pieces, and
// each has a minimax polynomial of degree 6 in the distance from its start: a row of the table to a power.
HELPER $T odd_curve_$t($T x, const float *table, float limit) {
  const $T size = smaller_$t(splat_$t(limit), abs_$t(x));
  const $U bits = ($U)(size + 1.0f);
  const $M piece = ($M)(bits >> 21);
  const $T distance = size - (($T)(bits & 0xffe00000) - 1.0f);
  $T sum = look_up_$t(table + 16 * 6, piece);
  UNROLLED for (int power = 5; power >= 0; power--)
    sum = multiply_add_$t(sum, distance, look_up_$t(table + 16 * power, piece));
  return with_sign_$t(sum, x);
}

//: erf f32x16
HELPER $T erf_$t($T x) {
  _Alignas(64) static const float of_half[16 * 7] = {
    5.204999e-1f, 7.1115565e-1f, 8.427008e-1f, 9.2290014e-1f, 9.6610516e-1f, 9.953223e-1f,
    9.99593e-1f, 9.999779e-1f, 9.999993e-1f, 0.0f, 0.0f,
    0.0f, 0.0f, 1.403162e-1f, 2.763264e-1f, 4.041169e-1f,
    4.3939018e-1f, 3.2146266e-1f, 2.0755573e-1f, 1.1825881e-1f, 5.9464317e-2f, 1.0331946e-2f,
    1.0911667e-3f, 7.126339e-5f, 6.9121205e-7f, 0.0f, 0.0f,
    0.0f, 5.641896e-1f, 5.5544317e-1f, 5.300077e-1f, 4.901796e-1f,
    -1.09820835e-1f, -1.2048088e-1f, -1.0382337e-1f, -7.38718e-2f, -4.459299e-2f, -1.031604e-2f,
    -1.3846742e-3f, -1.2342572e-4f, 1.8726045e-5f, 0.0f, 0.0f,
    0.0f, -5.87473e-6f, -3.4742415e-2f, -6.6283114e-2f, -9.206144e-2f,
    -1.8546736e-2f, 2.7503402e-3f, 1.7694103e-2f, 2.0590326e-2f, 1.7338347e-2f, 5.957027e-3f,
    1.1408847e-3f, 1.789915e-4f, -9.4848416e-5f, 0.0f, 0.0f,
    0.0f, -4.6827696e-2f, -4.4344727e-2f, -3.8076e-2f, -2.6685948e-2f,
    1.2395135e-2f, 1.177206e-2f, 2.7923556e-3f, 9.75444e-4f, -2.8319834e-3f, -2.0286436e-3f,
    -7.201681e-4f, -2.1817733e-4f, 1.8912411e-4f, 0.0f, 0.0f,
    0.0f, -2.1083949e-3f, 2.8288012e-4f, 3.4154258e-3f, -1.0553192e-2f,
    -1.5320863e-3f, -5.9569315e-3f, 5.282415e-4f, -3.900678e-3f, -3.3290408e-4f, 3.2457314e-4f,
    3.4217068e-4f, 1.638035e-4f, -1.6976734e-4f, 0.0f, 0.0f,
    0.0f, 1.31807495e-2f, 1.8069629e-2f, 1.8926386e-2f, 7.6935135e-2f,
    4.7358125e-4f, 2.6022461e-3f, -1.6306501e-3f, 1.9649877e-3f, 1.7233442e-4f, 1.9205122e-6f,
    -8.451828e-5f, -5.1107934e-5f, 5.6802062e-5f, 0.0f, 0.0f,
    0.0f, -1.553077e-2f, -2.07754e-2f, -2.2954196e-2f, -1.0254325e-1f,
  };
  return odd_curve_$t(x + x, of_half, 8.0f);
}

//: tanh f32x16
HELPER $T tanh_$t($T x) {
  _Alignas(64) static const float table[16 * 7] = {
    7.615942e-1f, 9.0514827e-1f, 9.640276e-1f, 9.866143e-1f, 9.950548e-1f, 9.993293e-1f,
    9.999092e-1f, 9.999877e-1f, 9.9999833e-1f, 1.0f, 0.0f,
    0.0f, 0.0f, 2.4491866e-1f, 4.6211717e-1f, 6.3514894e-1f,
    4.1997173e-1f, 1.807048e-1f, 7.065033e-2f, 2.6593842e-2f, 9.863798e-3f, 1.3388314e-3f,
    1.8028935e-4f, 2.3869683e-5f, 3.5346934e-6f, 0.0f, 0.0f,
    0.0f, 1.0f, 9.4001585e-1f, 7.8644526e-1f, 5.9658873e-1f,
    -3.1979737e-1f, -1.6352838e-1f, -6.809819e-2f, -2.6273755e-2f, -9.78779e-3f, -1.3147737e-3f,
    -1.663924e-4f, -1.6317208e-5f, -4.5222414e-6f, 0.0f, 0.0f,
    0.0f, -1.0974549e-6f, -2.3027748e-1f, -3.6330935e-1f, -3.7905923e-1f,
    1.0324316e-1f, 8.7549545e-2f, 4.2018287e-2f, 1.7338492e-2f, 6.3347328e-3f, 7.811716e-4f,
    5.584053e-5f, -1.8916493e-5f, 4.705612e-6f, 0.0f, 0.0f,
    0.0f, -3.332702e-1f, -2.5605214e-1f, -9.637856e-2f, 4.4187173e-2f,
    2.8630847e-2f, -2.4295507e-2f, -1.7573234e-2f, -9.257841e-3f, -2.833337e-3f, -2.2087403e-4f,
    6.6595625e-5f, 6.0076003e-5f, -3.3971912e-6f, 0.0f, 0.0f,
    0.0f, -1.1837314e-3f, 1.3251942e-1f, 1.8235122e-1f, 8.14438e-2f,
    -4.6643563e-2f, -2.5074787e-3f, 4.354873e-3f, 4.9594445e-3f, 7.992242e-4f, -4.1030275e-5f,
    -9.140572e-5f, -5.7761867e-5f, 1.3401675e-6f, 0.0f, 0.0f,
    0.0f, 1.430843e-1f, 9.841843e-2f, -9.473927e-2f, -2.0559852e-4f,
    1.794334e-2f, 3.9780256e-3f, -2.5276086e-4f, -2.0291584e-3f, -1.0208174e-4f, 3.657957e-5f,
    3.358e-5f, 1.9675172e-5f, -2.1129718e-7f, 0.0f, 0.0f,
    0.0f, -3.6977112e-2f, -1.0682307e-1f, 5.5058133e-2f, -7.841015e-2f,
  };
  return odd_curve_$t(x, table, 9.5f);
}

//: erf f32x\d+
// g / sqrt(1 + g^2), with a minimax odd polynomial for g. As the result nears 1, the error of g counts ever less.
HELPER $T erf_$t($T x) {
  x = smaller_$t(splat_$t(8.0f), larger_$t(splat_$t(-8.0f), x));
  const float terms[] = {2.1867223e-07f, -1.5899644e-06f, 2.509807e-05f, 9.345324e-05f, 0.0014599371f,
                         0.012590091f, 0.080480136f, 0.34221974f, 0.12837921f};
  const $T g = multiply_add_$t(x, horner_$t(x * x, terms, 9), x);
  return g / sqrt_$t(multiply_add_$t(g, g, splat_$t(1)));
}

//: tanh f32x\d+
// (e - 1) / (e + 1), with e = 2^n 2^r. As 2^r is p / (p - r) for a short polynomial p, one division serves both.
// The negations keep the sign of a zero.
HELPER $T tanh_$t($T x) {
  x = smaller_$t(splat_$t(9.5f), larger_$t(splat_$t(-9.5f), x));
  const $T slope = splat_$t(2.88539f), rounder = splat_$t(0x1.8p23f + 127), shifted = multiply_add_$t(x, slope, rounder);
  const $T r = multiply_add_$t(x, slope, -(shifted - rounder)), scale = ($T)(($U)shifted << 23), square = r * r;
  const $T curve = multiply_add_$t(square, splat_$t(-0.00046295408f), splat_$t(0.0577627f));
  const $T p = multiply_add_$t(square, curve, multiply_add_$t(r, splat_$t(0.5f), splat_$t(1.442695f)));
  return multiply_add_$t(-(1 - scale), p, r) / multiply_add_$t(1 + scale, p, -r);
}

//: exp|expm1|log|log1p|log2|log10|cbrt|erf|a?(sin|cos|tan)h? f32x(4|8|16)|f64x[248]
#if defined EXACTOP_LIBMVEC && defined $VECTOR_ABI_NEEDS
$T _ZGV${VECTOR_ABI}v_$name$f($T);  // glibc's libmvec
HELPER $T ${name}_$t($T x) { return _ZGV${VECTOR_ABI}v_$name$f(x); }
#else
HELPER $T ${name}_$t($T x) {
  for (int l = 0; l < $N; l++) x[l] = ${name}_$e(x[l]);
  return x;
}
#endif

//: pow|atan2 f32x(4|8|16)|f64x[248]
#if defined EXACTOP_LIBMVEC && defined $VECTOR_ABI_NEEDS
$T _ZGV${VECTOR_ABI}vv_$name$f($T, $T);  // glibc's libmvec
HELPER $T ${name}_$t($T a, $T b) { return _ZGV${VECTOR_ABI}vv_$name$f(a, b); }
#else
HELPER $T ${name}_$t($T a, $T b) {
  for (int l = 0; l < $N; l++) a[l] = ${name}_$e(a[l], b[l]);
  return a;
}
#endif
