// Winograd's F(t x t, 3 x 3), for tiles of t = 2 or 4 results a side. Along an axis, a kernel is
// taken as a polynomial and evaluated at t + 2 points, which gives its terms. A tile then takes one
// multiplication for each of (t + 2)^2 terms, in place of 9 t^2.
//
// The points are 0, 1, -1 and infinity, or 0, kNear, -kNear, kFar, -kFar and infinity.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_WINOGRAD_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_WINOGRAD_H_

#include "kernels/graph/primitives/channels_last.h"

namespace tensord::winograd {

// Nearly each other's reciprocals, which keeps all constants small and rounds better than 1 and 2.
// Their powers are exact in float32.
inline constexpr float kNear = 0.625F;
inline constexpr float kFar = 1.5F;

constexpr int64_t TileOf(Packing packing) { return packing == Packing::kWinograd4 ? 4 : 2; }
constexpr int64_t TermsOf(int64_t tile) { return (tile + 2) * (tile + 2); }

// One of the t + 1 finite points.
constexpr double Point(int64_t tile, int64_t i) {
  constexpr double kOfTwo[] = {0, 1, -1};
  constexpr double kOfFour[] = {0, kNear, -kNear, kFar, -kFar};
  return tile == 2 ? kOfTwo[i] : kOfFour[i];
}

// What the polynomial's value at that point is divided by, to give its term.
constexpr double Divisor(int64_t tile, int64_t i) {
  double product = 1;
  for (int64_t j = 0; j <= tile; ++j) product *= j == i ? 1 : Point(tile, i) - Point(tile, j);
  return product;
}

// A term is the sum of the three taps, each times this.
constexpr double TapInTerm(int64_t tile, int64_t tap, int64_t term) {
  if (term > tile) return tap == 2 ? 1 : 0;
  const double point = Point(tile, term);
  return (tap == 0 ? 1 : tap == 1 ? point : point * point) / Divisor(tile, term);
}

// And a tap is the sum of the terms, each times this.
constexpr double TermInTap(int64_t tile, int64_t term, int64_t tap) {
  if (tap == 0) return term == 0 ? Divisor(tile, 0) : 0;
  if (tap == 2) return term == tile + 1 ? 1 : 0;
  return term == 1 || term == 2 ? Divisor(tile, term) / (2 * Point(tile, term)) : 0;
}

}  // namespace tensord::winograd

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_WINOGRAD_H_
