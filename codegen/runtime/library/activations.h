// Activations. Each template serves single values and vectors alike.
// A fused multiply-add gives a product's rounding error exactly. It matters in the argument of exp.

//: splat f32|f64
HELPER $T splat_$t($T x) { return x; }

//: select f32|f64
HELPER $T select_$t(bool test, $T a, $T b) { return test ? a : b; }

//: exp_nonpositive|exp_roughly f32|f64(x\d+)?
HELPER $T ${name}_$t($T x) { return exp_$t(x); }

//: accurate_exp f\d+(x\d+)?
// For an x that is not positive. A target whose exp is too coarse for the activations has its own.
HELPER $T accurate_exp_$t($T x) { return exp_nonpositive_$t(x); }

//: polynomial f\d+(x\d+)?
HELPER $T polynomial_$t($T x, const $E *terms, int count) {
  $T sum = splat_$t(terms[0]);
  UNROLLED for (int at = 1; at < count; at++) sum = fused_$t(sum, x, splat_$t(terms[at]));
  return sum;
}

//: tail_factor f32(x\d+)?
// (a + 2) Phi(-a) exp(a^2 / 2), as a Chebyshev fit in a / (a + 2), for a up to 14.5.
HELPER $T tail_factor_$t($T share) {
  const float terms[] = {-0.1333519f, 0.5814248f, -1.0057372f, 0.9490159f, -0.6099687f, 0.2212348f,
                         -0.015890278f, 0.11533307f, 0.08415026f, -0.1914978f, -0.5957699f, 1.0f};
  return polynomial_$t(share, terms, 12);
}

//: tail_factor f64(x\d+)?
// (a + 4) Phi(-a) exp(a^2 / 2), as a Chebyshev fit in a / (a + 4) - 1/2, for a up to 39.
HELPER $T tail_factor_$t($T share) {
  const double terms[] = {
    -0.004048940085376606, 0.00015245341840432232, 0.014600397383010048, 0.007643381548731048,
    -0.020022773818302007, -0.02021958685395658, 0.0172806953870345, 0.03341696538422533,
    -0.01024216439272027, -0.04848756925860443, 0.002928662920894914, 0.07197528301109447,
    -0.00195365532842123, -0.11832054697952062, 0.034136129028876576, 0.20874476056196603,
    -0.22270031118352213, -0.2412860468989779, 0.9663451982511915, -1.4921748636775534,
    1.5485496029688754, -1.2157932839437835, 0.7552851304157515,
  };
  return polynomial_$t(share - 0.5, terms, 23);
}

//: gelu f\d+(x\d+)?
// relu(x) - a Phi(-a), with a = |x|. The usual 1 + erf would cancel for a negative x.
HELPER $T gelu_$t($T x) {
  const $T a = smaller_$t(splat_$t($BITS == 32 ? 14.5$f : 39.0$f), abs_$t(x));
  const $T share = a / (a + ($BITS == 32 ? 2 : 4)), factor = tail_factor_$t(share);
  const $T half = -0.5$f * a, power = half * a, rest = fused_$t(half, a, -power);
  const $T scaled = fused_$t(share, factor, share * factor * rest);
  return fused_$t(-scaled, accurate_exp_$t(power), select_$t(x < 0, splat_$t(-0.0$f), x));
}

//: decay f\d+(x\d+)?
// exp(-|z|), but scaled up where z is so far below zero that it could underflow before its product does.
HELPER $T decay_$t($T z) {
  const $E shift = $BITS == 32 ? 64 : 512;
  return accurate_exp_$t(select_$t(z < -shift, z + shift, -abs_$t(z)));
}

//: unscaled f\d+(x\d+)?
// A quotient whose numerator has the factor decay(z). Where that is scaled, the denominator is 1.
HELPER $T unscaled_$t($T above, $T below, $T z) {
  const $E shift = $BITS == 32 ? 64 : 512, scale = $BITS == 32 ? 6.235149080811617e27 : 2.2844135865397565e222;
  return above / select_$t(z < -shift, splat_$t(scale), below);
}

//: gate f\d+(x\d+)?
// x sigmoid(z + rest), for a small rest.
HELPER $T gate_$t($T x, $T z, $T rest) {
  const $T small = decay_$t(z), change = small * select_$t(z < 0, rest, -rest);
  const $T finite = select_$t(small > 0, x, splat_$t(0));
  return unscaled_$t(select_$t(z < 0, fused_$t(finite, small, finite * change), x), 1 + (small + change), z);
}

//: silu f\d+(x\d+)?
HELPER $T silu_$t($T x) {
  const $T small = decay_$t(x), finite = select_$t(small > 0, x, splat_$t(0));
  return unscaled_$t(select_$t(x < 0, finite * small, x), 1 + small, x);
}

//: swish f\d+(x\d+)?
HELPER $T swish_$t($T x, $T alpha) {
  const $T z = alpha * x;
  return gate_$t(x, z, select_$t(abs_$t(z) < 4096, fused_$t(alpha, x, -z), splat_$t(0)));
}

//: gelu_tanh f\d+(x\d+)?
// x sigmoid(x (linear + cubic x^2)). `linear` is cut short, so that subtracting the slope from it is exact.
HELPER $T gelu_tanh_$t($T x) {
  const $E linear = ($E)(1.5957691216057308 + 64) - 64, cubic = ($E)0.07135481627260025;
  const $E linear_rest = ($E)(1.5957691216057308 - linear - 9.96930880911092e-17);
  const $E cubic_rest = ($E)(0.07135481627260025 - cubic - 6.175149918155315e-19);
  const $T a = smaller_$t(splat_$t(30), larger_$t(splat_$t(-30), x)), square = a * a;
  const $T slope = fused_$t(splat_$t(cubic), square, splat_$t(linear)), z = a * slope;
  const $T lost = cubic * fused_$t(a, a, -square) + (cubic_rest * square + linear_rest);
  const $T slope_rest = fused_$t(splat_$t(cubic), square, linear - slope) + lost;
  return gate_$t(x, z, fused_$t(a, slope_rest, fused_$t(a, slope, -z)));
}

//: mish f\d+(x\d+)?
// With e = exp(x), tanh(log(1 + e)) is e (e + 2) / (e (e + 2) + 2).
HELPER $T mish_$t($T x) {
  const $T small = decay_$t(x), finite = select_$t(small > 0, x, splat_$t(0));
  const $T ratio = select_$t(x < 0, small + 1, small) / (small + select_$t(x < 0, splat_$t(2), splat_$t(0.5$f)));
  return unscaled_$t(select_$t(x < 0, finite * small, x), fused_$t(small, ratio, splat_$t(1)), x);
}

//: softplus f\d+(x\d+)?
// relu(x) + log(1 + e), with e = exp(-|x|). That logarithm is 2 atanh(s), with s = e / (2 + e) = (e - s e) / 2.
HELPER $T softplus_$t($T x) {
  const $T small = accurate_exp_$t(-abs_$t(x)), s = small / (2 + small), square = s * s;
  $T series = splat_$t(0);
  UNROLLED for (int power = $BITS == 32 ? 15 : 33; power > 1; power -= 2)
    series = fma_$t(series, square, splat_$t(($E)2 / power));
  return relu_$t(x) + fma_$t(-s, fma_$t(-series, square, small), small);
}
