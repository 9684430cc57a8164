#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/graph/primitives/attention.h"
#include "kernels/graph/primitives/channels_last.h"
#include "kernels/graph/primitives/convolution_nhwc.h"
#include "kernels/graph/primitives/normalize_sum.h"
#include "kernels/graph/primitives/packed.h"
#include "kernels/graph/primitives/recurrence.h"
#include "tests/kernels/reference.h"

namespace tensord::testing {
namespace {

std::vector<double> Reals(const StepData& data, int input) {
  std::vector<double> values(data.input(input).size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = data.Real(input, i);
  return values;
}

double Activated(Epilogue epilogue, double x) {
  switch (epilogue) {
    case Epilogue::kRelu: return x < 0 ? 0 : x;
    case Epilogue::kGelu: return x * (1 + std::erf(x / std::sqrt(2.0))) / 2;
    case Epilogue::kGeluTanh:
      return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    case Epilogue::kSigmoid: return 1 / (1 + std::exp(-x));
    case Epilogue::kTanh: return std::tanh(x);
    case Epilogue::kNone: break;
  }
  return x;
}

// Sums of products of the elements of inputs 0 and 1, one result at a time.
class Sums {
 public:
  explicit Sums(StepData& data)
      : data_(data),
        dtype_(data.output(0).dtype),
        is_float_(kFloatTypes.contains(dtype_)),
        x_(Reals(data, 0)),
        y_(Reals(data, 1)) {}

  void AddProduct(int64_t i, int64_t j, double factor = 1) {
    if (is_float_) {
      AddReal(factor * x_[i] * y_[j]);
    } else {
      bits_ +=
          static_cast<uint64_t>(data_.Integer(0, i)) * static_cast<uint64_t>(data_.Integer(1, j));
    }
  }

  // Adds element `addend` of input 2, if there is one, and starts the next sum.
  void Store(int64_t element, Epilogue epilogue, std::optional<int64_t> addend) {
    const bool adds = addend && data_.step().inputs.size() > 2;
    if (is_float_) {
      if (adds) AddReal(data_.Real(2, *addend));
      const double value = Activated(epilogue, sum_);
      const double working = Epsilon(dtype_ == DType::kFloat64 ? dtype_ : DType::kFloat32);
      const double spread = std::isfinite(magnitude_) ? magnitude_ : 0;
      // The 1e-4 covers float16's subnormals.
      data_.SetReal(0, element, value,
                    8 * working * spread + Epsilon(dtype_) * (std::abs(value) + rounded_ + 1e-4));
    } else {
      if (adds) bits_ += data_.Integer(2, *addend);
      data_.SetInteger(0, element, static_cast<int64_t>(bits_));
    }
    sum_ = magnitude_ = rounded_ = 0;
    bits_ = 0;
  }

  // The sum so far may be rounded to the dtype.
  void PermitRounding() { rounded_ = std::isfinite(sum_) ? std::abs(sum_) : 0; }

  void AddReal(double term) {
    sum_ += term;
    magnitude_ += std::abs(term);
  }

 private:
  StepData& data_;
  const DType dtype_;
  const bool is_float_;
  const std::vector<double> x_;
  const std::vector<double> y_;
  double sum_ = 0;
  double magnitude_ = 0;
  double rounded_ = 0;
  uint64_t bits_ = 0;
};

void ReferenceProduct(const MatrixProduct& op, StepData& data) {
  const View& out = data.output(0);
  const int64_t m = out.shape[out.rank() - 2];
  const int64_t n = out.shape.back();
  const int64_t k = data.input(0).shape.back();
  Sums sums(data);
  for (int64_t i = 0; i < out.size(); ++i) {
    const int64_t x = i / n * k;
    const int64_t y = i / (m * n) * k * n + i % n;
    for (int64_t t = 0; t < k; ++t) sums.AddProduct(x + t, y + t * n, op.alpha);
    sums.Store(i, op.epilogue, i);
  }
}

void ReferencePacked(const PackedProduct& op, StepData& data) {
  const int64_t n = data.output(0).shape[1];
  const int64_t k = data.input(0).shape[1];
  Sums sums(data);
  for (int64_t i = 0; i < data.output(0).size(); ++i) {
    const int64_t column = i % n;
    for (int64_t t = 0; t < k; ++t) {
      sums.AddProduct(i / n * k + t, (column / 16 * k + t) * 16 + column % 16);
    }
    if (op.has_bias) sums.AddReal(data.Real(2, column));
    if (op.has_addend) sums.AddReal(data.Real(op.has_bias ? 3 : 2, i));
    sums.Store(i, op.epilogue, std::nullopt);
  }
}

void ReferencePackedInteger(const PackedIntegerProduct& /*op*/, StepData& data) {
  const int64_t g = data.input(1).shape[3];
  const int64_t n = data.output(0).shape[1];
  const int64_t k = data.input(0).shape[1];
  Sums sums(data);
  for (int64_t i = 0; i < data.output(0).size(); ++i) {
    const int64_t column = i % n;
    for (int64_t t = 0; t < k; ++t) {
      sums.AddProduct(i / n * k + t, (column / 16 * k + t / g * g) * 16 + column % 16 * g + t % g);
    }
    sums.Store(i, Epilogue::kNone, column);
  }
}

// One row of a recurrent layer, by ONNX's formulas.
void ReferenceSequence(const Recurrence& op, StepData& data, const std::vector<double>& r,
                       int64_t row) {
  using enum Recurrence::Cell;
  constexpr double kTolerance = 1e-5;
  const int64_t steps = data.output(0).shape[0];
  const int64_t batch = data.output(0).shape[1];
  const int64_t n = data.output(0).shape[2];
  const int64_t length =
      op.has_lengths ? data.Integer(static_cast<int>(data.step().inputs.size()) - 1, row) : steps;
  std::vector<double> h(n);
  std::vector<double> c(n);
  for (int64_t j = 0; j < n; ++j) {
    h[j] = data.Real(2, row * n + j);
    if (op.cell == kLstm) c[j] = data.Real(3, row * n + j);
  }
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t time = op.reverse ? steps - 1 - i : i;
    const int64_t at = time * batch + row;
    const auto x = [&](int gate, int64_t j) {
      return data.Real(0, at * data.input(0).shape[2] + gate * n + j);
    };
    const auto dot = [&](const std::vector<double>& state, int gate, int64_t j) {
      return std::inner_product(state.begin(), state.end(), r.begin() + (gate * n + j) * n, 0.0);
    };
    const auto open = [&](int gate, int64_t j) {
      return Activated(Epilogue::kSigmoid, x(gate, j) + dot(h, gate, j));
    };
    std::vector<double> reset(n);
    for (int64_t j = 0; op.cell == kGru && j < n; ++j) reset[j] = open(1, j) * h[j];
    std::vector<double> next = h;
    for (int64_t j = 0; time < length && j < n; ++j) {
      if (op.cell == kRnn) {
        next[j] = std::tanh(x(0, j) + dot(h, 0, j));
      } else if (op.cell == kLstm) {
        c[j] = open(2, j) * c[j] + open(0, j) * std::tanh(x(3, j) + dot(h, 3, j));
        next[j] = open(1, j) * std::tanh(c[j]);
      } else {
        const double past =
            op.cell == kGru ? dot(reset, 2, j) : open(1, j) * (dot(h, 2, j) + data.Real(3, j));
        next[j] = std::lerp(std::tanh(x(2, j) + past), h[j], open(0, j));
      }
    }
    h = next;
    for (int64_t j = 0; j < n; ++j)
      data.SetReal(0, at * n + j, time < length ? h[j] : 0, kTolerance);
  }
  for (int64_t j = 0; j < n; ++j) {
    data.SetReal(1, row * n + j, h[j], kTolerance);
    if (op.cell == kLstm) data.SetReal(2, row * n + j, c[j], kTolerance);
  }
}

void ReferenceRecurrence(const Recurrence& op, StepData& data) {
  const std::vector<double> r = Reals(data, 1);
  for (int64_t row = 0; row < data.output(0).shape[1]; ++row) ReferenceSequence(op, data, r, row);
}

void ReferenceGrouped(const GroupedProduct& /*op*/, StepData& data) {
  const View& out = data.output(0);
  const int64_t n = out.shape[2];
  const int64_t k = data.input(0).shape[1];
  Sums sums(data);
  for (int64_t i = 0; i < out.size(); ++i) {
    const int64_t group = data.Integer(2, i / n);
    for (int64_t t = 0; t < k; ++t) {
      sums.AddProduct(i / n / out.shape[1] * k + t, (group * k + t) * n + i % n);
    }
    sums.Store(i, Epilogue::kNone, std::nullopt);
  }
}

// The element of a plane of x that a tap joins to a place of the output, or -1.
int64_t SourceOf(const Convolution& op, const StepData& data, int64_t place, int64_t tap) {
  const View& x = data.input(0);
  int64_t source = 0;
  for (int64_t axis = x.rank() - 1, stride = 1; axis >= 2; stride *= x.shape[axis--]) {
    const int64_t o = place % data.output(0).shape[axis];
    const int64_t shift =
        tap % data.input(1).shape[axis] * op.dilations[axis - 2] - op.pads[axis - 2];
    const int64_t step = op.strides[axis - 2];
    const int64_t at = op.transposed ? (o - shift) / step : o * step + shift;
    if (at < 0 || at >= x.shape[axis] || (op.transposed && at * step + shift != o)) return -1;
    source += at * stride;
    place /= data.output(0).shape[axis];
    tap /= data.input(1).shape[axis];
  }
  return source;
}

void ReferenceConvolution(const Convolution& op, StepData& data) {
  const auto spatial = [](const View& view) { return NumElements(Dims(view.shape).subspan(2)); };
  const View& out = data.output(0);
  const int64_t plane = spatial(data.input(0));
  const int64_t taps = spatial(data.input(1));
  const int64_t places = spatial(out);
  const int64_t channels = data.input(0).shape[1] / op.groups;
  const int64_t filters = out.shape[1] / op.groups;
  Sums sums(data);
  std::vector<int64_t> sources(taps);
  for (int64_t place = 0; place < places; ++place) {
    for (int64_t tap = 0; tap < taps; ++tap) sources[tap] = SourceOf(op, data, place, tap);
    for (int64_t row = 0; row < out.size() / places; ++row) {
      const int64_t filter = row % out.shape[1];
      for (int64_t c = 0; c < channels; ++c) {
        const int64_t x = (row / filters * channels + c) * plane;
        const int64_t w = op.transposed
                              ? (filter / filters * channels + c) * filters + filter % filters
                              : filter * channels + c;
        for (int64_t tap = 0; tap < taps; ++tap) {
          if (sources[tap] >= 0) sums.AddProduct(x + sources[tap], w * taps + tap);
        }
      }
      sums.Store(row * places + place, op.epilogue, filter);
    }
  }
}

void ReferenceNhwc(const ConvolutionNhwc& op, StepData& data) {
  const Shape& x = data.input(0).shape;
  const Shape& w = data.input(1).shape;
  const Shape& y = data.output(0).shape;
  Sums sums(data);
  for (int64_t i = 0; i < data.output(0).size(); ++i) {
    const int64_t filter = i % y[3];
    const int64_t place = i / y[3];
    for (int64_t tap = 0; tap < w[1] * w[2]; ++tap) {
      const int64_t row =
          place / y[2] % y[1] * op.strides[0] - op.pads[0] + tap / w[2] * op.dilations[0];
      const int64_t column =
          place % y[2] * op.strides[1] - op.pads[1] + tap % w[2] * op.dilations[1];
      if (row < 0 || row >= x[1] || column < 0 || column >= x[2]) continue;
      const int64_t pixel = (place / y[2] / y[1] * x[1] + row) * x[2] + column;
      for (int64_t c = 0; c < w[3]; ++c) {
        sums.AddProduct(pixel * x[3] + filter / (w[0] / op.groups) * w[3] + c,
                        (filter * w[1] * w[2] + tap) * w[3] + c);
      }
    }
    sums.PermitRounding();
    if (data.step().inputs.size() > ConvolutionNhwc::kAddend) sums.AddReal(data.Real(3, i));
    sums.Store(i, op.epilogue, filter);
  }
}

void ReferencePoolChannels(const PoolChannels& pool, StepData& data) {
  const auto& [pooling, planes, rows, columns] = pool.windows;
  const int64_t channels = data.input(0).shape[3];
  for (int64_t i = 0; i < data.output(0).size(); ++i) {
    const int64_t place = i / channels;
    double largest = -INFINITY, sum = 0, inside = 0;
    for (int64_t tap = 0; tap < rows.kernel * columns.kernel; ++tap) {
      const int64_t row = rows.Position(place / columns.count % rows.count, tap / columns.kernel);
      const int64_t column = columns.Position(place % columns.count, tap % columns.kernel);
      if (row < 0 || row >= rows.size || column < 0 || column >= columns.size) continue;
      const int64_t line = place / columns.count / rows.count * rows.size + row;
      const double x = data.Real(0, (line * columns.size + column) * channels + i % channels);
      if (x > largest || std::isnan(x)) largest = x;
      sum += x;
      ++inside;
    }
    if (pooling == Pooling::kMean) sum /= inside;
    if (pooling == Pooling::kMeanWithPads) sum /= static_cast<double>(rows.kernel * columns.kernel);
    data.SetReal(0, i, pooling == Pooling::kMax ? largest : sum,
                 pooling == Pooling::kMax ? 0 : 1e-5);
  }
}

void ReferenceNormalizeSum(const NormalizeSum& op, StepData& data) {
  const int64_t length = data.input(0).shape[1];
  const auto count = static_cast<double>(length);
  const bool shifts = data.step().inputs.size() > NormalizeSum::kBias;
  for (int64_t first = 0; first < data.input(0).size(); first += length) {
    std::vector<double> row(length);
    for (int64_t j = 0; j < length; ++j) {
      row[j] = static_cast<float>(data.Real(0, first + j) + data.Real(1, first + j));
      if (op.gives_sum) data.SetReal(op.gives_wide ? 2 : 1, first + j, row[j], 1e-30);
    }
    const double mean = std::accumulate(row.begin(), row.end(), 0.0) / count;
    for (double& x : row) x -= op.rows.norm == Norm::kStandard ? mean : 0;
    const double variance = std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / count;
    for (int64_t j = 0; j < length; ++j) {
      const double y = row[j] / std::sqrt(variance + op.rows.epsilon) * data.Real(2, j) +
                       (shifts ? data.Real(3, j) : 0);
      data.SetReal(0, first + j, y, 1e-5 + Epsilon(data.output(0).dtype) * std::abs(y));
      if (op.gives_wide) data.SetReal(1, first + j, y, 1e-5);
    }
  }
}

// By Leibniz's sum over the permutations.
void ReferenceDeterminant(const Determinant& /*op*/, StepData& data) {
  const int64_t n = data.input(0).shape[1];
  const std::vector<double> x = Reals(data, 0);
  for (int64_t matrix = 0; matrix < data.output(0).size(); ++matrix) {
    std::vector<int64_t> order(n);
    std::iota(order.begin(), order.end(), 0);
    double sum = 0;
    double magnitude = 0;
    do {
      double term = 1;
      for (int64_t i = 0; i < n; ++i) {
        term *= x[(matrix * n + i) * n + order[i]];
        for (int64_t j = 0; j < i; ++j) term = order[j] > order[i] ? -term : term;
      }
      sum += term;
      magnitude += std::abs(term);
    } while (std::ranges::next_permutation(order).found);
    data.SetReal(0, matrix, sum, 1e-13 * magnitude);
  }
}

void ReferenceAttention(const Attention& op, StepData& data) {
  const std::vector<double> q = Reals(data, 0);
  const std::vector<double> k = Reals(data, 1);
  const std::vector<double> v = Reals(data, 2);
  const Shape& shape = data.input(0).shape;
  const int64_t heads = shape[1];
  const int64_t queries = shape[2];
  const int64_t depth = shape[3];
  const int64_t keys = data.input(1).shape[2];
  const int64_t width = data.input(2).shape[3];
  for (int64_t row = 0; row < shape[0] * heads * queries; ++row) {
    const int64_t batch = row / queries / heads;
    const int64_t first_key = row / queries / (heads / data.input(1).shape[1]) * keys;
    const int64_t length =
        op.has_lengths ? data.Integer(3 + op.has_mask + op.has_filter, batch) : keys;
    const int64_t at = row % queries + (op.has_lengths ? length - queries : op.offset);
    std::vector<double> sums(width);
    std::vector<double> magnitudes(width);
    double total = 0;
    for (int64_t j = 0; j < std::min(keys, length); ++j) {
      double bias = op.has_mask ? data.Real(3, row * keys + j) : 0;
      if (op.has_mask && data.input(3).dtype == DType::kBool) bias = std::log(bias);
      if (bias == -INFINITY || (op.left >= 0 && j < at - op.left) ||
          (op.right >= 0 && j > at + op.right)) {
        continue;
      }
      double score = 0;
      for (int64_t d = 0; d < depth; ++d)
        score += q[row * depth + d] * k[(first_key + j) * depth + d];
      score *= op.scale;
      if (op.softcap > 0) score = op.softcap * std::tanh(score / op.softcap);
      if (op.has_filter && data.Real(Attention::kFilter, row * keys + j) == 0) score = 0;
      const double weight = std::exp(score + bias);
      total += weight;
      for (int64_t c = 0; c < width; ++c) {
        sums[c] += weight * v[(first_key + j) * width + c];
        magnitudes[c] += weight * std::abs(v[(first_key + j) * width + c]);
      }
    }
    const int64_t place =
        op.heads_inside ? (batch * queries + row % queries) * heads + row / queries % heads : row;
    for (int64_t c = 0; c < width; ++c) {
      const double value = total == 0 && op.masking != Masking::kAdding ? 0 : sums[c] / total;
      // Each weight may be rounded to the dtype, and then the result is.
      const double rounded = total == 0 ? 0 : magnitudes[c] / total / 2 + std::abs(value);
      data.SetReal(0, place * width + c, value, 1e-4 + Epsilon(data.output(0).dtype) * rounded);
    }
  }
}

}  // namespace

void AddContractionReferences(ReferenceSet& references) {
  references.Add<MatrixProduct>(ReferenceProduct);
  references.Add<PackedProduct>(ReferencePacked);
  references.Add<PackedIntegerProduct>(ReferencePackedInteger);
  references.Add<Recurrence>(ReferenceRecurrence);
  references.Add<GroupedProduct>(ReferenceGrouped);
  references.Add<Convolution>(ReferenceConvolution);
  references.Add<ConvolutionNhwc>(ReferenceNhwc);
  references.Add<PoolChannels>(ReferencePoolChannels);
  references.Add<NormalizeSum>(ReferenceNormalizeSum);
  references.Add<Determinant>(ReferenceDeterminant);
  references.Add<Attention>(ReferenceAttention);
}

}  // namespace tensord::testing
