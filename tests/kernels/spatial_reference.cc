// Pooling, resampling, boxes and Fourier transforms as plain loops, which share no code with the
// primitives' own functions.
#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <numeric>

#include "kernels/graph/primitives/fourier.h"
#include "kernels/graph/primitives/pooling.h"
#include "kernels/graph/primitives/regions.h"
#include "kernels/graph/primitives/resampling.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {
namespace {

// Sets an element of the first output, allowing a few roundings of terms that add up to `size`.
void SetNear(StepData& data, int64_t element, double value, double size) {
  data.SetReal(0, element, value,
               std::isfinite(value) ? 16 * Epsilon(data.output(0).dtype) * size : 0);
}

bool Above(double x, double best) { return !std::isnan(best) && (std::isnan(x) || x > best); }

// The positions of a window that lie in the input.
std::vector<int64_t> Covered(const Slide& axis, int64_t window) {
  std::vector<int64_t> positions;
  for (int64_t k = 0; k < axis.kernel; ++k) {
    const int64_t position = window * axis.stride + k * axis.dilation - axis.before;
    if (position >= 0 && position < axis.size) positions.push_back(position);
  }
  return positions;
}

void PoolLoop(const PoolWindows& op, StepData& data) {
  const Slide& rows = op.rows;
  const Slide& columns = op.columns;
  for (int64_t n = 0; n < data.output(0).size(); ++n) {
    const int64_t column = n % columns.count;
    const int64_t row = n / columns.count % rows.count;
    const int64_t plane = n / columns.count / rows.count;
    double sum = 0;
    double count = 0;
    int64_t best = -1;
    for (const int64_t i : Covered(rows, row)) {
      for (const int64_t j : Covered(columns, column)) {
        const int64_t place = (plane * rows.size + i) * columns.size + j;
        sum += data.Real(0, place);
        ++count;
        if (best < 0 || Above(data.Real(0, place), data.Real(0, best))) best = place;
      }
    }
    if (op.pooling == Pooling::kMax) {
      data.SetReal(0, n, best < 0 ? -INFINITY : data.Real(0, best));
      if (data.step().outputs.size() > 1) data.SetInteger(1, n, best);
      continue;
    }
    double divisor = op.pooling == Pooling::kMean ? count : 1;
    if (op.pooling == Pooling::kMeanWithPads)
      divisor = static_cast<double>(rows.kernel * columns.kernel);
    SetNear(data, n, sum / divisor, 4 * count / divisor);
  }
}

void OverlapLoop(const AddOverlaps& op, StepData& data) {
  const Slide& axis = op.axis;
  const bool whole = data.input(0).dtype == DType::kInt64;
  std::vector<double> reals(data.output(0).size());
  std::vector<uint64_t> integers(reals.size());
  for (int64_t n = 0; n < data.input(0).size(); ++n) {
    const int64_t window = n / op.inner % axis.count;
    const int64_t line = n / op.inner / axis.count % op.middle;
    const int64_t tap = n / op.inner / axis.count / op.middle;
    const int64_t position = window * axis.stride + tap % axis.kernel * axis.dilation - axis.before;
    if (position < 0 || position >= axis.size) continue;
    const int64_t to =
        ((tap / axis.kernel * op.middle + line) * axis.size + position) * op.inner + n % op.inner;
    if (whole) {
      integers[to] += data.Integer(0, n);
    } else {
      reals[to] += data.Real(0, n);
    }
  }
  for (int64_t n = 0; n < std::ssize(reals); ++n) {
    if (whole) {
      data.SetInteger(0, n, static_cast<int64_t>(integers[n]));
    } else {
      SetNear(data, n, reals[n], 4);
    }
  }
}

double Kernel(Filter filter, double distance, double a) {
  const double d = std::abs(distance);
  if (filter == Filter::kLinear) return std::max(0.0, 1 - d);
  if (d >= 2) return 0;
  return d <= 1 ? (a + 2) * d * d * d - (a + 3) * d * d + 1
                : a * (d * d * d - 5 * d * d + 8 * d - 4);
}

void TapsLoop(const ResizeTaps& op, StepData& data) {
  for (int64_t o = 0; o < op.count; ++o) {
    const double place =
        (static_cast<double>(o) + op.shift) * op.numerator / op.denominator + op.origin;
    const std::array<double, 4> rounded = {std::ceil(place - 0.5), std::floor(place + 0.5),
                                           std::floor(place), std::ceil(place)};
    const bool nearest = op.filter == Filter::kNearest;
    const int64_t first = nearest ? std::llround(rounded[static_cast<int>(op.rounding)])
                                  : std::llround(std::floor(place)) - op.taps / 2 + 1;
    std::vector<double> weights;
    for (int64_t i = first; i < first + op.taps; ++i) {
      const double weight =
          nearest ? 1 : Kernel(op.filter, (static_cast<double>(i) - place) * op.shrink, op.cubic_a);
      weights.push_back(op.exclude_outside && (i < 0 || i >= op.size) ? 0 : weight);
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (int64_t k = 0; k < op.taps; ++k) {
      SetNear(data, k * op.count + o, weights[k] / total, 4);
      data.SetInteger(1, k * op.count + o, std::clamp<int64_t>(first + k, 0, op.size - 1));
    }
    data.SetInteger(2, o, place < 0 || place > static_cast<double>(op.size - 1) ? 1 : 0);
  }
}

// Positions along an axis, and their weights.
using Taps = std::vector<std::pair<int64_t, double>>;

void ResampleLoop(const Resample& op, StepData& data) {
  const auto taps_of = [&](const TappedAxis& axis, int table, int64_t o) {
    Taps taps;
    for (int64_t k = 0; k < axis.taps; ++k) {
      taps.emplace_back(data.Integer(table + 1, k * axis.count + o),
                        data.Real(table, k * axis.count + o));
    }
    return taps.empty() ? Taps{{o, 1}} : taps;
  };
  for (int64_t n = 0; n < data.output(0).size(); ++n) {
    const int64_t line = n / op.columns.count;
    double sum = 0;
    double size = 0;
    for (const auto& [i, down] : taps_of(op.rows, 1, line % op.rows.count)) {
      for (const auto& [j, across] :
           taps_of(op.columns, op.rows.taps == 0 ? 1 : 3, n % op.columns.count)) {
        const double term =
            down * across *
            data.Real(0, (line / op.rows.count * op.rows.size + i) * op.columns.size + j);
        sum += term;
        size += std::abs(term);
      }
    }
    SetNear(data, n, sum, size);
  }
}

Taps SampleTaps(const SamplePoints& op, double place, int64_t size) {
  const auto last = static_cast<double>(size - 1);
  const double margin = op.align_corners ? 0 : 0.5;
  if (op.is_grid) place = (place + 1) / 2 * (last + 2 * margin) - margin;
  if (op.beyond == Beyond::kBorder && (place < -margin || place > last + margin)) {
    place = std::clamp(place, 0.0, last);
  }
  Taps taps;
  for (int64_t i = std::llround(place) - 2; i <= std::llround(place) + 2; ++i) {
    const auto real = static_cast<double>(i);
    const double weight = op.filter != Filter::kNearest
                              ? Kernel(op.filter, real - place, -0.75)
                              : static_cast<double>(real == std::rint(place));
    int64_t position = i;
    if (op.beyond == Beyond::kZeros && (i < 0 || i >= size)) continue;
    if (op.beyond == Beyond::kBorder || size == 1) position = std::clamp<int64_t>(i, 0, size - 1);
    while (position < 0 || position >= size) {
      position = std::llround(position < 0 ? -2 * margin : 2 * (last + margin)) - position;
    }
    taps.emplace_back(position, weight);
  }
  return taps;
}

void SampleLoop(const SamplePoints& op, StepData& data) {
  for (int64_t n = 0; n < data.output(0).size(); ++n) {
    const int64_t point = n % op.points;
    const int64_t image = n / op.points / op.channels;
    Taps corners = {{n / op.points, 1}};
    for (int axis = 0; axis < op.axes; ++axis) {
      const int64_t at = op.is_grid ? (image * op.points + point + 1) * op.axes - 1 - axis
                                    : (image * op.axes + axis) * op.points + point;
      Taps more;
      for (const auto& [position, weight] : SampleTaps(op, data.Real(1, at), op.sizes[axis])) {
        for (const auto& [before, share] : corners) {
          more.emplace_back(before * op.sizes[axis] + position, share * weight);
        }
      }
      corners = more;
    }
    double sum = 0;
    for (const auto& [position, weight] : corners) sum += weight * data.Real(0, position);
    SetNear(data, n, sum, 16);
  }
}

// One side of a bin: its box's ends, scaled, and where it lies among the box's bins.
struct Edge {
  double from;
  double to;
  double bin;
  double bins;
  double size;
};

// Calls visit(element of y, first element of its plane, vertical edge, horizontal edge).
void ForEachBin(const Regions& r, const StepData& data,
                const std::function<void(int64_t, int64_t, Edge, Edge)>& visit) {
  for (int64_t n = 0; n < data.output(0).size(); ++n) {
    const int64_t plane = n / r.columns / r.rows;
    const int64_t box = plane / r.channels;
    const auto edge = [&](int corner, int64_t bin, int64_t bins, int64_t size) {
      return Edge{data.Real(1, 4 * box + corner) * r.scale,
                  data.Real(1, 4 * box + corner + 2) * r.scale, static_cast<double>(bin),
                  static_cast<double>(bins), static_cast<double>(size)};
    };
    visit(n, (data.Integer(2, box) * r.channels + plane % r.channels) * r.height * r.width,
          edge(1, n / r.columns % r.rows, r.rows, r.height),
          edge(0, n % r.columns, r.columns, r.width));
  }
}

// Two taps for each sample, of no weight if it is outside.
Taps AlignTaps(const AlignRegions& op, Edge edge) {
  const double length =
      (op.half_pixel ? edge.to - edge.from : std::max(edge.to - edge.from, 1.0)) / edge.bins;
  const int64_t samples = op.samples > 0 ? op.samples : std::llround(std::ceil(length));
  Taps taps;
  for (int64_t i = 0; i < samples; ++i) {
    const double place = edge.from - (op.half_pixel ? 0.5 : 0) + edge.bin * length +
                         (static_cast<double>(i) + 0.5) * length / static_cast<double>(samples);
    const double counts = place < -1 || place > edge.size ? 0 : 1;
    const double held = std::clamp(place, 0.0, edge.size - 1);
    taps.emplace_back(std::llround(std::floor(held)), counts * (1 - held + std::floor(held)));
    taps.emplace_back(std::llround(std::ceil(held)), counts * (held - std::floor(held)));
  }
  return taps;
}

void AlignLoop(const AlignRegions& op, StepData& data) {
  ForEachBin(op.regions, data, [&](int64_t n, int64_t plane, Edge down, Edge across) {
    std::vector<double> terms;
    for (const auto& [i, v] : AlignTaps(op, down)) {
      for (const auto& [j, h] : AlignTaps(op, across)) {
        terms.push_back(v * h * data.Real(0, plane + i * op.regions.width + j));
      }
    }
    if (terms.empty()) terms = {0};
    const double mean =
        4 * std::accumulate(terms.begin(), terms.end(), 0.0) / static_cast<double>(terms.size());
    SetNear(data, n, op.is_max ? std::ranges::max(terms) : mean, 32);
  });
}

void RegionLoop(const PoolRegions& op, StepData& data) {
  const auto holds = [](Edge edge, int64_t position) {
    const double length =
        std::max(std::round(edge.to) - std::round(edge.from) + 1, 1.0) / edge.bins;
    const double inside = static_cast<double>(position) - std::round(edge.from);
    return inside >= std::floor(edge.bin * length) && inside < std::ceil((edge.bin + 1) * length);
  };
  const int64_t width = op.regions.width;
  ForEachBin(op.regions, data, [&](int64_t n, int64_t plane, Edge down, Edge across) {
    std::optional<double> best;
    for (int64_t i = 0; i < op.regions.height * width; ++i) {
      const double x = data.Real(0, plane + i);
      if (holds(down, i / width) && holds(across, i % width) && (!best || Above(x, *best)))
        best = x;
    }
    data.SetReal(0, n, best.value_or(0));
  });
}

double IntersectionOverUnion(bool centered, const StepData& data, int64_t first, int64_t second) {
  std::array<double, 3> areas = {1, 1, 1};
  for (int axis = 0; axis < 2; ++axis) {
    const auto ends = [&](int64_t box) -> std::pair<double, double> {
      const double a = data.Real(0, 4 * box + axis);
      const double b = data.Real(0, 4 * box + axis + 2);
      return centered ? std::pair(a - b / 2, a + b / 2) : std::pair(std::min(a, b), std::max(a, b));
    };
    const auto [low, high] = ends(first);
    const auto [other_low, other_high] = ends(second);
    areas[0] *= high - low;
    areas[1] *= other_high - other_low;
    areas[2] *= std::max(0.0, std::min(high, other_high) - std::max(low, other_low));
  }
  return areas[2] / (areas[0] + areas[1] - areas[2]);
}

void SuppressLoop(const SuppressBoxes& op, StepData& data) {
  const Shape& shape = data.input(1).shape;
  const int64_t limit = data.output(0).shape[2];
  for (int64_t list = 0; list < shape[0] * shape[1]; ++list) {
    const auto score = [&](int64_t box) { return data.Real(1, list * shape[2] + box); };
    const int64_t boxes = list / shape[1] * shape[2];
    std::vector<int64_t> left;
    for (int64_t box = 0; box < shape[2]; ++box) {
      if (!op.has_threshold || score(box) > op.threshold) left.push_back(box);
    }
    for (int64_t n = 0; n < limit; ++n) {
      int64_t pick = -1;
      for (const int64_t box : left) pick = pick < 0 || Above(score(box), score(pick)) ? box : pick;
      data.SetInteger(0, list * limit + n, pick);
      std::erase_if(left, [&](int64_t box) {
        return box == pick || IntersectionOverUnion(op.centered, data, boxes + box, boxes + pick) >
                                  op.most_overlap;
      });
    }
  }
}

std::complex<double> Turn(int64_t numerator, int64_t period) {
  return std::polar(1.0, 2 * std::numbers::pi * static_cast<double>(numerator % period) /
                             static_cast<double>(period));
}

void SetComplex(StepData& data, int64_t element, std::complex<double> value, double size) {
  SetNear(data, 2 * element, value.real(), size);
  SetNear(data, 2 * element + 1, value.imag(), size);
}

void RootsLoop(const UnitRoots& op, StepData& data) {
  for (int64_t m = op.first; m < op.first + op.count; ++m) {
    SetComplex(data, m - op.first, Turn(op.squared ? -m * m : -m, op.period), 1);
  }
}

void PassLoop(const FourierPass& op, StepData& data) {
  const int64_t joined = op.radix * op.span;
  for (int64_t n = 0; n < data.output(0).size() / 2; ++n) {
    const int64_t position = n / op.inner % op.length;
    std::complex<double> sum = 0;
    for (int64_t q = 0; q < op.radix; ++q) {
      const int64_t i = q * op.length / op.radix + position / joined * op.span + position % op.span;
      if (i >= op.given) continue;
      const int64_t at =
          ((n / op.inner / op.length * op.given + i) * op.inner + n % op.inner) * op.parts;
      sum += std::complex(data.Real(0, at), op.parts == 2 ? data.Real(0, at + 1) : 0) *
             Turn((op.inverse ? q : -q) * position, joined);
    }
    SetComplex(data, n, sum, 8 * static_cast<double>(op.radix));
  }
}

}  // namespace

void AddSpatialReferences(ReferenceSet& references) {
  references.Add(PoolLoop);
  references.Add(OverlapLoop);
  references.Add(TapsLoop);
  references.Add(ResampleLoop);
  references.Add(SampleLoop);
  references.Add(AlignLoop);
  references.Add(RegionLoop);
  references.Add(SuppressLoop);
  references.Add(RootsLoop);
  references.Add(PassLoop);
}

}  // namespace tensord::testing
