#include "kernels/cuda/libraries/trials.h"

#include <cmath>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "kernels/graph/primitives/convolution_nhwc.h"

namespace tensord::cuda {
namespace {

View Dense(DType dtype, const Shape& shape) { return {0, dtype, shape, DenseStrides(shape)}; }

Step Nhwc(DType dtype, const Convolution& op, const Shape& image, const Shape& filter, bool adds) {
  Shape shape = {image[0], 0, 0, filter[0]};
  for (int i = 0; i < 2; ++i) {
    const int64_t reach = (filter[i + 1] - 1) * op.dilations[i] + 1;
    shape[i + 1] = (image[i + 1] + 2 * op.pads[i] - reach) / op.strides[i] + 1;
  }
  Views inputs = {Dense(dtype, image), Dense(dtype, filter), Dense(dtype, {filter[0]})};
  if (adds) inputs.push_back(Dense(dtype, shape));
  return {ConvolutionNhwc{op}, std::move(inputs), {Dense(dtype, shape)}};
}

// Sizes that are multiples of 8 reach the tensor cores, and odd ones the other kernels.
std::vector<Step> Products(DType dtype) {
  const auto strided = [&](const Shape& shape, const Shape& strides) {
    return View{0, dtype, shape, strides};
  };
  std::vector<Step> steps = {
      {MatrixProduct{}, {Dense(dtype, {48, 72}), Dense(dtype, {72, 40})}, {Dense(dtype, {48, 40})}},
      {MatrixProduct{.alpha = 0.75, .epilogue = Epilogue::kRelu},
       {Dense(dtype, {3, 16, 32}), strided({3, 32, 24}, {0, 1, 40}),
        strided({3, 16, 24}, {0, 0, 1})},
       {Dense(dtype, {3, 16, 24})}},
      {MatrixProduct{},
       {strided({2, 5, 13}, {101, 1, 6}), strided({2, 13, 7}, {131, 9, 1})},
       {Dense(dtype, {2, 5, 7})}},
      {MatrixProduct{},
       {strided({2, 9, 11}, {0, 1, 9}), strided({2, 11, 3}, {37, 1, 12})},
       {Dense(dtype, {2, 9, 3})}},
  };
  if (ConvolutionNhwc::kTypes.contains(dtype)) {
    steps.push_back(Nhwc(dtype, {{1, 1}, {1, 1}, {0, 0}}, {2, 3, 5, 24}, {16, 1, 1, 24}, true));
  }
  return steps;
}

std::vector<Step> ChannelsLast(DType dtype) {
  const Convolution rectified = {{1, 1}, {1, 1}, {1, 0}, 1, false, Epilogue::kRelu};
  return {Nhwc(dtype, rectified, {2, 6, 7, 8}, {16, 3, 2, 8}, true),
          Nhwc(dtype, {{2, 3}, {1, 1}, {2, 1}, 2}, {1, 8, 11, 6}, {10, 4, 3, 3}, false),
          Nhwc(dtype, {{2, 1}, {1, 1}, {0, 2}}, {1, 7, 5, 3}, {8, 3, 4, 3}, false),
          Nhwc(dtype, {{1, 1}, {2, 3}, {1, 2}, 8}, {2, 7, 9, 8}, {8, 3, 2, 1}, false)};
}

std::vector<Step> Convolutions(DType dtype, bool transposed) {
  std::vector<Step> steps;
  const auto add = [&](Convolution op, const Shape& image, const Shape& filter, bool bias) {
    Shape features = {image[0], filter[0]};
    for (size_t i = 0; i < op.pads.size(); ++i) {
      const int64_t reach = (filter[i + 2] - 1) * op.dilations[i] + 1;
      features.push_back((image[i + 2] + 2 * op.pads[i] - reach) / op.strides[i] + 1);
    }
    op.transposed = transposed;
    const Shape& out = transposed ? image : features;
    Views inputs = {Dense(dtype, transposed ? features : image), Dense(dtype, filter)};
    if (bias) inputs.push_back(Dense(dtype, {out[1]}));
    steps.push_back({std::move(op), std::move(inputs), {Dense(dtype, out)}});
  };
  add({{1, 1}, {1, 1}, {1, 0}}, {2, 8, 6, 7}, {16, 8, 3, 2}, false);
  add({{1, 2}, {1, 1}, {0, 1}, 1, false, Epilogue::kRelu}, {1, 4, 5, 7}, {8, 4, 2, 3}, true);
  add({{2, 3}, {1, 1}, {2, 1}, 2}, {1, 6, 8, 11}, {10, 3, 4, 3}, true);
  add({{1, 1}, {2, 3}, {1, 2}, 4}, {2, 4, 7, 9}, {4, 1, 3, 2}, false);
  add({{2}, {1}, {1}}, {3, 5, 14}, {7, 5, 4}, false);
  add({{1, 2, 1}, {1, 1, 1}, {0, 1, 2}}, {1, 2, 4, 5, 6}, {3, 2, 2, 3, 4}, false);
  return steps;
}

double ValueAt(DType dtype, const std::byte* at) {
  return VisitDType(dtype, [&](auto element) {
    std::memcpy(&element, at, sizeof(element));
    return ConvertElement<double>(element);
  });
}

// Of the largest value. Sums of some 70 terms in float32 stay far within it.
double Tolerance(DType dtype) {
  if (dtype == DType::kFloat16) return 0x1p-9;
  if (dtype == DType::kBFloat16) return 0x1p-6;
  return dtype == DType::kFloat64 ? 0x1p-46 : 0x1p-17;
}

}  // namespace

std::vector<Step> TrialSteps(LibraryUse use, DType dtype) {
  if (use == LibraryUse::kProduct) return Products(dtype);
  if (use == LibraryUse::kChannelsLast) return ChannelsLast(dtype);
  return Convolutions(dtype, use == LibraryUse::kTransposedConvolution);
}

std::vector<std::byte> TrialValues(const Step& trial, size_t count) {
  const DType dtype = trial.outputs[0].dtype;
  const bool begins_with_nan = EpilogueOf(trial) == Epilogue::kRelu;
  std::vector<std::byte> bytes(count * SizeOf(dtype));
  VisitDType(dtype, [&](auto element) {
    uint64_t state = 1;
    for (size_t i = 0; i < count; ++i) {
      state = state * 6364136223846793005U + 1442695040888963407U;
      const double value = static_cast<double>(state >> 11) * 0x1p-52 - 1;
      element = ConvertElement<decltype(element)>(i == 0 && begins_with_nan ? NAN : value);
      std::memcpy(&bytes[i * sizeof(element)], &element, sizeof(element));
    }
  });
  return bytes;
}

absl::Status CompareTrial(DType dtype, absl::Span<const std::byte> library,
                          absl::Span<const std::byte> plain) {
  const size_t size = SizeOf(dtype);
  double largest = 0;
  for (size_t at = 0; at < plain.size(); at += size) {
    largest = std::fmax(largest, std::abs(ValueAt(dtype, &plain[at])));
  }
  for (size_t at = 0; at < plain.size(); at += size) {
    const double got = ValueAt(dtype, &library[at]);
    const double wanted = ValueAt(dtype, &plain[at]);
    if (std::abs(got - wanted) <= Tolerance(dtype) * largest) continue;
    if (std::isnan(got) && std::isnan(wanted)) continue;
    return absl::InternalError(absl::StrCat("it disagrees with the plain kernel: element ",
                                            at / size, " of a trial is ", got, ", not ", wanted));
  }
  return absl::OkStatus();
}

}  // namespace tensord::cuda
