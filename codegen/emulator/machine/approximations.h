// The .approx instructions. The manual gives only a bound for each, so each errs as far as its bound allows,
// upward or downward as a hash of its operands decides. Code that is right here leans on no one GPU's tables.
#pragma once
#include "floats.h"

struct Tolerance {
  int ulps = 0;  // from the correctly rounded result
  double relative = 0, absolute = 0;
  double limit = INFINITY;  // no result is greater in magnitude
};

// A result that is zero, infinite or a power of two stays exact. CUDA's library counts on those.
inline double worst(Type type, double exact, Tolerance tolerance, uint64_t seed) {
  if (!std::isfinite(exact) || !(bits_of(exact) & low_bits(52))) return exact;
  Bits nearest = encode(type, std::fabs(exact)), greatest = beyond_finite(type) - 1;
  if (!nearest || nearest > greatest) return exact;
  bool outward = ((seed ^ seed >> 29) * 0x9e3779b97f4a7c15) >> 63;
  Bits least = nearest >> type.fraction ? Bits(1) << type.fraction : 1,
       result;  // a normal result stays normal
  if (tolerance.ulps) {
    result = outward ? nearest + tolerance.ulps : std::max<int64_t>(nearest - tolerance.ulps, 0);
  } else {
    double error = tolerance.absolute + tolerance.relative * std::fabs(exact);
    result = outward ? std::max(nearest, encode(type, std::fabs(exact) + error, DOWNWARD))
                     : std::min(nearest, encode(type, std::max(std::fabs(exact) - error, 0.0), UPWARD));
  }
  return std::copysign(std::min(decode(type, std::clamp(result, least, greatest)), tolerance.limit), exact);
}

struct Estimate {
  double exact;
  Tolerance tolerance;
};

__attribute__((noinline)) inline void approximate(const Step &s,
                                                  Estimate (*estimate)(const Step &, double, double)) {
  on_floats(s, [&](double a, double b, double, Rounding) {
    auto [exact, tolerance] = estimate(s, a, b);
    return s.type().bits == 64 ? exact : worst(s.type(), exact, tolerance, bits_of(a) + 3 * bits_of(b));
  });
}

inline Tolerance of_sine(double angle) {
  return {0, 0, std::exp2(std::fabs(angle) <= 2 * M_PI ? -20.5 : -14.7), 1};
}

// The manual has div.approx as a * (1 / b), and within 2 ULP. So a reciprocal's one ULP counts from the exact
// value. Triton leans on that: it divides a tile by a scalar in those two steps.
inline Estimate of_reciprocal(double exact) {
  return {exact, {0, 0, std::isnormal(exact) ? std::ldexp(0x1p-23, std::ilogb(exact)) : 0}};
}

// These read and write only the upper word of a double.
inline void coarsely(const Step &s, double (*function)(double)) {
  s.compute([=](Bits a, Bits, Bits) -> Bits {
    double result = function(as_double(flushed(F64, a) & ~low_bits(32)));
    return (result != result ? canonical_nan(F32) << 32 : flushed(F64, bits_of(result))) & ~low_bits(32);
  });
}

namespace meaning {

inline void approximate_quotient(const Step &s) {
  approximate(s, [](const Step &s, double a, double b) -> Estimate {
    if (s.has(Dot::Approx) && std::fabs(b) > 0x1p126) return {a * std::copysign(0.0, b), {}};
    if (!(bits_of(a) & low_bits(52))) return of_reciprocal(a / b);
    return {a / b, {bits_of(b) & low_bits(52) ? 2 : 0}};
  });
}

inline void approximate_reciprocal(const Step &s) {
  approximate(s, [](const Step &, double a, double) -> Estimate { return of_reciprocal(1 / a); });
}

inline void approximate_root(const Step &s) {
  approximate(s, [](const Step &, double a, double) -> Estimate { return {std::sqrt(a), {0, 0x1p-23}}; });
}

inline void approximate_reciprocal_root(const Step &s) {
  approximate(s, [](const Step &, double a, double) -> Estimate {
    return {1 / std::sqrt(a), {0, std::exp2(-22.9)}};
  });
}

inline void approximate_sine(const Step &s) {
  approximate(s, [](const Step &, double a, double) -> Estimate { return {std::sin(a), of_sine(a)}; });
}

inline void approximate_cosine(const Step &s) {
  approximate(s, [](const Step &, double a, double) -> Estimate { return {std::cos(a), of_sine(a)}; });
}

inline void approximate_logarithm(const Step &s) {
  approximate(s, [](const Step &, double a, double) -> Estimate {
    return {std::log2(a), a > 0.5 && a < 2 ? Tolerance{0, 0, 0x1p-22} : Tolerance{0, 0x1p-22}};
  });
}

inline void approximate_power(const Step &s) {
  approximate(s, [](const Step &s, double a, double) -> Estimate {
    if (s.type().bits == 32) return {std::exp2(a), {2}};
    return {std::exp2(a), {0, s.type().exponent == 5 ? std::exp2(-9.9) : 0x1p-7}};
  });
}

inline void approximate_tanh(const Step &s) {
  approximate(s, [](const Step &s, double a, double) -> Estimate {
    if (s.type().bits == 32) return {std::tanh(a), {0, 0x1p-11, 0, 1}};
    return {std::tanh(a), {0, 0, s.type().exponent == 5 ? std::exp2(-10.987) : 0x1p-8, 1}};
  });
}

inline void coarse_reciprocal(const Step &s) {
  coarsely(s, [](double a) { return 1 / a; });
}
inline void coarse_reciprocal_root(const Step &s) {
  coarsely(s, [](double a) { return 1 / std::sqrt(a); });
}

}  // namespace meaning
