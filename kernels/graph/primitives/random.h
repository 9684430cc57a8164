// Random numbers by Philox 4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
// An element depends only on the key and its position, never on how the work is cut.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVES_RANDOM_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVES_RANDOM_H_

#include <cmath>
#include <cstdint>
#include <string_view>

#include "kernels/tensor/element.h"

namespace tensord {

struct RandomKey {
  uint64_t seed = 0;    // Philox's key.
  uint64_t stream = 0;  // The upper half of its counter.
};

struct RandomBits {
  uint32_t words[4];
};

TENSORD_HOST_DEVICE RandomBits Philox(RandomKey key, uint64_t block) {
  const auto low = [](uint64_t x) { return static_cast<uint32_t>(x); };
  const auto high = [](uint64_t x) { return static_cast<uint32_t>(x >> 32); };
  RandomBits x = {{low(block), high(block), low(key.stream), high(key.stream)}};
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * x.words[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * x.words[2];
    x = {{high(second) ^ x.words[1] ^ (low(key.seed) + round * 0x9E3779B9U), low(second),
          high(first) ^ x.words[3] ^ (high(key.seed) + round * 0xBB67AE85U), low(first)}};
  }
  return x;
}

// A block of bits makes four floats or two doubles.
template <typename T>
inline constexpr int kPerRandomBlock = sizeof(RandomBits) / sizeof(T);

// Number i of a block, in [0, 1): its leading 24 or 53 bits.
template <typename T>
TENSORD_HOST_DEVICE T RandomFraction(const RandomBits& bits, int i) {
  if constexpr (sizeof(T) == 4) {
    return static_cast<float>(static_cast<int32_t>(bits.words[i] >> 8)) * 0x1p-24F;
  } else {
    const uint64_t word = uint64_t{bits.words[2 * i]} << 32 | bits.words[2 * i + 1];
    return static_cast<double>(static_cast<int64_t>(word >> 11)) * 0x1p-53;
  }
}

// y[i] = offset + scale * z, cut off at `highest`. z is RandomFraction number i; or, if `normal`,
// what the Box-Muller transform makes of a pair of them: the cosine, then the sine.
// Inputs: none. Outputs: y, float32 or float64.
struct Random {
  static constexpr std::string_view kName = "random";

  RandomKey key;
  bool normal = false;
  double offset = 0;
  double scale = 1;
  double highest = INFINITY;

  // The elements from block * kPerRandomBlock<T> on.
  template <typename T>
  TENSORD_HOST_DEVICE void Block(int64_t block, T (&values)[kPerRandomBlock<T>]) const {
    const RandomBits bits = Philox(key, block);
    for (int i = 0; i < kPerRandomBlock<T>; ++i) values[i] = RandomFraction<T>(bits, i);
    if (normal) {
      for (int i = 0; i < kPerRandomBlock<T>; i += 2) BoxMuller(values[i], values[i + 1]);
    }
    for (int i = 0; i < kPerRandomBlock<T>; ++i) {
      const double value = offset + scale * values[i];
      values[i] = static_cast<T>(value > highest ? highest : value);
    }
  }

  template <typename T>
  static TENSORD_HOST_DEVICE void BoxMuller(T& first, T& second) {
    const T radius = std::sqrt(-2 * std::log(1 - first));
#ifdef __CUDA_ARCH__
    // Unlike sin and cos, it needs no local memory to reduce its argument.
    if constexpr (sizeof(T) == 4) {
      sincospif(2 * second, &second, &first);
    } else {
      sincospi(2 * second, &second, &first);
    }
#else
    const T angle = static_cast<T>(6.283185307179586) * second;
    first = std::cos(angle);
    second = std::sin(angle);
#endif
    first *= radius;
    second *= radius;
  }
};

// y[b, s] is the first class whose running total passes u * totals[b, classes - 1], or the last
// one, where u is the first double of the block with that element's flat position. Inputs: totals
// [batch, classes], float64, with a class at least. Outputs: y [batch, samples], int64.
struct DrawClasses {
  static constexpr std::string_view kName = "draw_classes";

  RandomKey key;

  // `totals` is the element's row.
  TENSORD_HOST_DEVICE int64_t Draw(int64_t element, const double* totals, int64_t classes) const {
    const double mark = RandomFraction<double>(Philox(key, element), 0) * totals[classes - 1];
    int64_t low = 0;
    for (int64_t high = classes - 1; low < high;) {
      const int64_t middle = low + (high - low) / 2;
      if (totals[middle] > mark) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVES_RANDOM_H_
