#include "server/store/signature.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "kernels/runtime/plan.h"

namespace tensord {
namespace {

// The inputs with a number for each size that is free: `first`, and then `step` more each time.
struct Trial {
  std::vector<Tensor> inputs;
  absl::flat_hash_map<int64_t, std::string_view> axis_of_size;
  bool varies = false;
};

std::optional<Trial> MakeTrial(const ProgramSource& source, absl::Span<const Tensor> residents,
                               int64_t first, int64_t step) {
  if (residents.size() != source.refs.size()) return std::nullopt;
  Trial trial{.varies = !source.refs.empty()};
  for (const GraphInput& input : source.graph.inputs) {
    trial.inputs.push_back(input.constant != nullptr ? *input.constant : Tensor());
  }
  for (size_t i = 0; i < residents.size(); ++i) trial.inputs[source.refs[i].input] = residents[i];
  absl::flat_hash_map<std::string_view, int64_t> size_of_axis;
  for (const auto& [spec, input, has_default] : source.parameters) {
    trial.varies = trial.varies || has_default;
    if (has_default) continue;
    if (!spec.dtype || spec.any_rank) return std::nullopt;
    Tensor& tensor = trial.inputs[input] = {.dtype = *spec.dtype, .shape = spec.shape};
    for (size_t i = 0; i < spec.shape.size(); ++i) {
      if (spec.shape[i] != ValueSpec::kAnySize) continue;
      const std::string_view axis = spec.AxisName(i);
      const int64_t size = first += step;
      tensor.shape[i] = axis.empty() ? size : size_of_axis.try_emplace(axis, size).first->second;
      if (step != 0) trial.axis_of_size[tensor.shape[i]] = axis;
      trial.varies = true;
    }
    if (!CheckedByteSize(tensor.dtype, tensor.shape).ok()) return std::nullopt;
  }
  return trial;
}

// A size is fixed if it is the same in both trials, and has a name if it followed that axis.
void Compare(const Trial& a, const Tensor& in_a, const Trial& b, const Tensor& in_b,
             ValueSpec& spec) {
  if (!spec.dtype) spec.dtype = in_a.dtype;
  if (!spec.any_rank || in_a.shape.size() != in_b.shape.size()) return;
  spec.any_rank = false;
  for (size_t i = 0; i < in_a.shape.size(); ++i) {
    const bool fixed = in_a.shape[i] == in_b.shape[i];
    const auto axis_a = a.axis_of_size.find(in_a.shape[i]);
    const auto axis_b = b.axis_of_size.find(in_b.shape[i]);
    const bool named = !fixed && axis_a != a.axis_of_size.end() && axis_b != b.axis_of_size.end() &&
                       axis_a->second == axis_b->second;
    spec.shape.push_back(fixed ? in_a.shape[i] : ValueSpec::kAnySize);
    spec.axis_names.emplace_back(named ? axis_a->second : "");
  }
  if (std::ranges::all_of(spec.axis_names, &std::string::empty)) spec.axis_names.clear();
}

}  // namespace

std::string FormatSpec(const ValueSpec& spec) {
  std::string out(spec.dtype ? DTypeName(*spec.dtype) : "");
  if (spec.any_rank) return out + "[...]";
  out += '[';
  for (size_t i = 0; i < spec.shape.size(); ++i) {
    if (i != 0) out += ',';
    if (spec.shape[i] != ValueSpec::kAnySize) {
      absl::StrAppend(&out, spec.shape[i]);
    } else {
      const std::string quoted = Quote(spec.AxisName(i));
      out += spec.AxisName(i).empty() ? "?" : quoted.substr(1, quoted.size() - 2);
    }
  }
  return out + ']';
}

absl::Status InputCheck::Check(const ValueSpec& spec, DType dtype, Dims shape) {
  const auto mismatch = [&](std::string_view advice) {
    return Invalid("input ", Quote(spec.name), " is ", dtype, FormatDims(shape),
                   ", but the program takes ", FormatSpec(spec), advice);
  };
  if (spec.dtype.value_or(dtype) != dtype) return mismatch("");
  if (spec.any_rank) return absl::OkStatus();
  if (shape.size() != spec.shape.size()) {
    return mismatch(spec.shape.empty() ? ", a scalar, as it declares no shape and not any_rank"
                                       : "");
  }
  for (size_t i = 0; i < shape.size(); ++i) {
    if (spec.shape[i] != ValueSpec::kAnySize) {
      if (spec.shape[i] != shape[i]) return mismatch("");
      continue;
    }
    const std::string_view axis = spec.AxisName(i);
    if (axis.empty()) continue;
    const auto known = std::ranges::find(sizes_, axis, &NamedSize::axis);
    if (known == sizes_.end()) {
      sizes_.push_back({axis, shape[i], &spec});
    } else if (known->size != shape[i]) {
      return mismatch(absl::StrCat(", and ", Quote(axis), " is ", known->size, " in input ",
                                   Quote(known->first->name)));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<ValueSpec>> OutputSpecs(const ProgramSource& source, const Plan& plan,
                                                   absl::Span<const Tensor> residents) {
  std::vector<ValueSpec> specs = source.outputs;
  if (specs.empty()) {
    for (const std::string& name : plan.output_names) specs.push_back({.name = name});
  }
  const auto declared = [](const ValueSpec& spec) { return spec.dtype && !spec.any_rank; };
  // Multiples of 24 divide into most numbers of heads and blocks. Free sizes without a name may
  // have to be equal, so the second attempt makes all of them so.
  for (const int64_t step : {24, 0}) {
    const std::optional<Trial> small = MakeTrial(source, residents, 24, step);
    const std::optional<Trial> large = MakeTrial(source, residents, 240, step);
    if (!small || !large || (small->varies && std::ranges::all_of(specs, declared))) break;
    const auto in_small = InferOutputs(plan, small->inputs);
    if (!in_small.ok() && !small->varies) return in_small.status();
    if (!in_small.ok()) continue;
    const auto in_large = small->varies ? InferOutputs(plan, large->inputs) : in_small;
    if (!in_large.ok() || !*in_small || !*in_large) continue;
    for (size_t i = 0; i < specs.size(); ++i) {
      Compare(*small, (**in_small)[i], *large, (**in_large)[i], specs[i]);
    }
    break;
  }
  return specs;
}

}  // namespace tensord
