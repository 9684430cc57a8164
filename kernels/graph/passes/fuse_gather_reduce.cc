// A lookup whose rows are only reduced becomes a GatherReduce, which never writes them.
#include <algorithm>
#include <optional>

#include "kernels/graph/lower/rows.h"
#include "kernels/graph/passes/passes.h"
#include "kernels/graph/primitives/copy.h"
#include "kernels/graph/primitives/ragged.h"
#include "kernels/graph/primitives/reduction.h"

namespace tensord {
namespace {

// What a step that gives one row for each id would be as a GatherReduce.
std::optional<GatherReduce> AsLookup(const Step& step) {
  if (const auto* plain = step.primitive.As<GatherRows>()) {
    if (step.outputs[0].dtype == DType::kBool) return std::nullopt;
    return GatherReduce{.padding = plain->padding};
  }
  const auto* bags = step.primitive.As<GatherReduce>();
  if (bags == nullptr || bags->has_offsets || bags->has_weights ||
      step.inputs[GatherReduce::kIds].size() != step.outputs[0].shape[0]) {
    return std::nullopt;
  }
  return *bags;
}

// Of a step that reduces whole rows of that width.
std::optional<Reduction> ReductionOfRows(const Step& step, int64_t width) {
  if (step.inputs[0].shape.back() != width) return std::nullopt;
  if (const auto* segments = step.primitive.As<SegmentReduce>()) return segments->reduction;
  const ReduceAxis& op = *step.primitive.As<ReduceAxis>();
  if (op.summand != Summand::kPlain) return std::nullopt;
  switch (op.op) {
    case FoldOp::kSum: return Reduction::kSum;
    case FoldOp::kMean: return Reduction::kMean;
    case FoldOp::kMax: return Reduction::kMax;
    case FoldOp::kMin: return Reduction::kMin;
    case FoldOp::kProduct: break;
  }
  return std::nullopt;
}

// Whether reducing in `wide` and converting back is what GatherReduce does for `narrow`.
bool IsAccumulator(DType wide, DType narrow, Reduction reduction) {
  if (kFloatTypes.contains(narrow)) return wide == DType::kFloat32 && SizeOf(narrow) == 2;
  if (wide == DType::kFloat32) return Compares(reduction) && SizeOf(narrow) <= 2;
  return wide == DType::kInt64 && narrow != DType::kUInt64;
}

// The check of a lookup's ids, by itself.
Step CheckOfIds(const Step& lookup, Padding padding) {
  const int64_t rows = lookup.inputs[GatherRows::kTable].shape[0];
  const View& ids = lookup.inputs[GatherRows::kIds];
  OperandLabel label = lookup.labels[GatherRows::kIds];
  label.rule = RowsRule(lookup.labels[GatherRows::kTable].name, rows);
  label.reason = "INDEX_OUT_OF_RANGE";
  const bool pads_outside = padding.enabled && (padding.id < 0 || padding.id >= rows);
  return {
      .primitive =
          CheckRange{.highest = rows - 1, .has_exception = pads_outside, .exception = padding.id},
      .inputs = {ids},
      .origin = lookup.origin,
      .labels = {std::move(label)},
      .work_bytes = ids.bytes()};
}

class Fuser {
 public:
  explicit Fuser(Binding& binding) : steps_(binding.steps), flow_(binding) {}

  // `last` would be the reduction, or the conversion of its result back to the table's dtype.
  void TryEndingWith(Step& last) {
    const bool converts = last.primitive.Is<Convert>();
    Step* reduce = converts ? OnlyFeeds(last) : &last;
    if (reduce == nullptr ||
        !(reduce->primitive.Is<ReduceAxis>() || reduce->primitive.Is<SegmentReduce>())) {
      return;
    }
    Step* lookup = OnlyFeeds(*reduce);
    if (converts) {
      lookup = lookup != nullptr && lookup->primitive.Is<Convert>() ? OnlyFeeds(*lookup) : nullptr;
    }
    std::optional<GatherReduce> op = lookup != nullptr ? AsLookup(*lookup) : std::nullopt;
    if (!op) return;
    const View& rows = lookup->outputs[0];
    const std::optional<Reduction> reduction = ReductionOfRows(*reduce, rows.shape[1]);
    if (!reduction || last.outputs[0].dtype != rows.dtype ||
        (converts && !IsAccumulator(reduce->inputs[0].dtype, rows.dtype, *reduction))) {
      return;
    }
    op->reduction = *reduction;
    op->padding_counts = true;
    op->has_offsets = reduce->primitive.Is<SegmentReduce>();
    Fuse(*op, *lookup, *reduce, last);
  }

 private:
  // The step whose whole result is the first input of `reader`, and is read by nothing else.
  Step* OnlyFeeds(const Step& reader) const {
    if (reader.inputs.empty()) return nullptr;
    const View& x = reader.inputs[0];
    if (flow_.producer[x.slot] < 0 || flow_.uses[x.slot] != 1) return nullptr;
    Step& writer = steps_[flow_.producer[x.slot]];
    const bool whole = writer.outputs.size() == 1 && writer.outputs[0].slot == x.slot &&
                       writer.outputs[0].dtype == x.dtype && writer.outputs[0].size() == x.size();
    return whole && x.dense() ? &writer : nullptr;
  }

  // Bad ids are still found at the lookup's place among the steps, so the same error comes first.
  static void Fuse(const GatherReduce& op, Step& lookup, Step& reduce, Step& last) {
    Step fused = lookup;
    fused.primitive = op;
    View& y = fused.outputs[0];
    y.slot = last.outputs[0].slot;
    y.shape[0] = last.outputs[0].size() / y.shape[1];
    fused.work_bytes =
        lookup.outputs[0].bytes() + lookup.inputs[GatherRows::kIds].bytes() + y.bytes();
    if (op.has_offsets) {
      fused.inputs.push_back(reduce.inputs[SegmentReduce::kOffsets]);
      fused.labels.push_back({.name = "lod", .shape = fused.inputs.back().shape});
    }
    NoteFusion(fused, reduce);
    if (op.has_offsets) {
      lookup = CheckOfIds(lookup, op.padding);
      last = std::move(fused);
    } else {
      lookup = std::move(fused);
      last.outputs.clear();
    }
  }

  std::vector<Step>& steps_;
  const Dataflow flow_;
};

}  // namespace

void FuseGatherReduce(Binding& binding) {
  if (binding.steps.size() < 2 || std::ranges::none_of(binding.steps, [](const Step& step) {
        return AsLookup(step).has_value();
      })) {
    return;
  }
  Fuser fuser(binding);
  for (Step& step : binding.steps) fuser.TryEndingWith(step);
}

}  // namespace tensord
