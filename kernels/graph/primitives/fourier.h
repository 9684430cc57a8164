// The parts of a fast Fourier transform, in float64. A complex number is a last axis of size 2.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_FOURIER_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_FOURIER_H_

#include <numbers>

#include "kernels/graph/primitives/itemwise.h"

namespace tensord {

// y[i] = exp(-2 pi j m / period), where m is first + i or, if `squared`, its square. Whole quarter
// turns are exact. |first + i| is at most 2^31 if squared. No inputs. Outputs: y [count, 2].
struct UnitRoots {
  static constexpr std::string_view kName = "unit_roots";
  static constexpr DTypeSet kTypes = {DType::kFloat64};

  int64_t count = 1;
  int64_t period = 1;  // Below 2^60.
  int64_t first = 0;   // Negative only if squared.
  bool squared = false;

  int64_t items() const { return count; }
  static int64_t cost() { return 256; }

  template <typename T>
  TENSORD_HOST_DEVICE void Compute(const itemwise::Operands& at, int64_t item) const {
    const int64_t m = first + item;
    // The nearest quarter turn is taken off in integers, so the angle that is left is exact.
    const int64_t quarters = 4 * ((squared ? m * m : m) % period);
    const int64_t nearest = (quarters + period / 2) / period;
    const double half_turns =
        static_cast<double>(quarters - nearest * period) / (2 * static_cast<double>(period));
#ifdef __CUDA_ARCH__
    // CUDA's sin and cos keep a table in local memory, for large angles.
    const double sine = sinpi(half_turns);
    const double cosine = cospi(half_turns);
#else
    const double sine = std::sin(std::numbers::pi * half_turns);
    const double cosine = std::cos(std::numbers::pi * half_turns);
#endif
    const double sign = (nearest & 2) != 0 ? -1 : 1;
    at.Out<T>(0)[2 * item] = sign * ((nearest & 1) != 0 ? -sine : cosine);
    at.Out<T>(0)[2 * item + 1] = -sign * ((nearest & 1) != 0 ? cosine : sine);
  }
};

// One pass of Stockham's transform, which joins `radix` transforms of length `span` into one.
// Passes whose radices multiply to `length`, each with the product of the earlier ones as its span,
// give the unscaled transform in its natural order. Inputs: x [outer, given, inner, parts], which
// is cut or padded with zeros to `length`; the UnitRoots of that period, [length, 2]. Outputs: y
// [outer, length, inner, 2].
struct FourierPass {
  static constexpr std::string_view kName = "fourier_pass";
  static constexpr DTypeSet kTypes = {DType::kFloat64};

  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
  int64_t given = 1;
  int parts = 2;  // 1 for real numbers.
  int64_t radix = 1;
  int64_t span = 1;
  int64_t groups = 1;  // length / (radix * span).
  bool inverse = false;

  int64_t items() const { return outer * groups * span * inner; }
  int64_t cost() const { return 64 + (radix == 4 ? 64 : 16 * radix * radix); }

  struct Complex {
    double re;
    double im;

    TENSORD_HOST_DEVICE Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
    TENSORD_HOST_DEVICE Complex operator-(Complex z) const { return {re - z.re, im - z.im}; }
    TENSORD_HOST_DEVICE Complex operator*(Complex z) const {
      return {re * z.re - im * z.im, re * z.im + im * z.re};
    }
  };

  template <typename T>
  TENSORD_HOST_DEVICE void Compute(const itemwise::Operands& at, int64_t item) const {
    const int64_t lane = inner == 1 ? 0 : itemwise::Peel(item, inner);
    const int64_t k = itemwise::Peel(item, span);
    const int64_t group = itemwise::Peel(item, groups);
    const auto read = [&](int64_t q) -> Complex {
      const int64_t i = (q * groups + group) * span + k;
      if (i >= given) return {0, 0};
      const T* x = at.In<T>(0) + ((item * given + i) * inner + lane) * parts;
      return {x[0], parts == 2 ? x[1] : 0};
    };
    const auto root = [&](int64_t i) -> Complex {
      const T* w = at.In<T>(1) + 2 * i;
      return {w[0], inverse ? -w[1] : w[1]};
    };
    const auto write = [&](int64_t p, Complex z) {
      T* y = at.Out<T>(0) + ((item * length + (group * radix + p) * span + k) * inner + lane) * 2;
      y[0] = z.re;
      y[1] = z.im;
    };
    if (radix == 4) {
      const Complex a = read(0);
      const Complex b = read(1) * root(k * groups);
      const Complex c = read(2) * root(2 * k * groups);
      const Complex d = read(3) * root(3 * k * groups);
      const Complex odd = inverse ? d - b : b - d;
      const Complex turned = {odd.im, -odd.re};
      write(0, (a + c) + (b + d));
      write(1, (a - c) + turned);
      write(2, (a + c) - (b + d));
      write(3, (a - c) - turned);
      return;
    }
    for (int64_t p = 0; p < radix; ++p) {
      const int64_t step = (k + p * span) * groups;
      Complex sum = read(0);
      int64_t turn = 0;
      for (int64_t q = 1; q < radix; ++q) {
        turn += turn + step < length ? step : step - length;
        sum = sum + read(q) * root(turn);
      }
      write(p, sum);
    }
  }
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_FOURIER_H_
