#include "server/schedule/joinable.h"

#include <algorithm>
#include <bit>

namespace tensord {
namespace {

using Source = TensorHeader::Source;

// The CPU does this much at once, on the thread that asks, which no queue could beat.
constexpr size_t kMostInlineWork = size_t{640} << 10;
// Joining saves a lookup only the fixed cost of a job, which is nothing beside this much work.
constexpr size_t kMostLookupWork = size_t{4} << 20;

// The position of a parameter, or -1.
int PlaceOf(const PlanNode& node, std::string_view name) {
  const std::vector<Parameter>& parameters = node.schema->parameters();
  const auto it = std::ranges::find(parameters, name, &Parameter::name);
  return it == parameters.end() ? -1 : static_cast<int>(it - parameters.begin());
}

// Whether it draws random numbers, or takes a scale or a mean from all rows.
bool SeesTheBatch(const Plan& plan, const PlanNode& node) {
  if (node.schema->name().starts_with("dynamic_quantize")) return true;
  const int training = PlaceOf(node, "training_mode");
  if (training < 0) return PlaceOf(node, "seed") >= 0;
  if (const int value = node.operands[training]; value != PlanNode::kNone) {
    const Tensor* mode = plan.constant(value);
    return mode == nullptr || mode->bytes() != 1 || *mode->data() != std::byte{0};
  }
  const auto* mode = std::get_if<int64_t>(&node.settings[training]);
  return mode != nullptr && *mode != 0;
}

// The table's version, if the plan is one lookup of inline ids in a resident table; else 0.
uint64_t TableOfLookup(const RunSpec& spec, const Plan& plan, const RunInputs& inputs,
                       bool on_gpu) {
  if (plan.nodes.size() != 1 || inputs.refs().size() != 1) return 0;
  const PlanNode& node = plan.nodes[0];
  const std::string_view op = node.schema->name();
  // On the CPU, plain lookups lose more by a larger output than they save by being one job.
  if (op != "embedding_bag" && !(on_gpu && (op == "lookup_table" || op == "gather"))) return 0;
  const int offsets = PlaceOf(node, "offsets");
  if (offsets >= 0 && node.operands[offsets] != PlanNode::kNone) return 0;
  const int ids = node.operands[1];
  if (ids < 0 || ids >= std::ssize(spec.inputs) || spec.inputs[ids].source != Source::kInline) {
    return 0;
  }
  const Store::Lookup* table = inputs.RefAt(node.operands[0]);
  return table != nullptr ? table->found->version() : 0;
}

bool IsSetting(const Plan& plan, int value) {
  return std::ranges::any_of(plan.segments, [&](const Segment& segment) {
    return std::ranges::find(segment.host_inputs, value) != segment.host_inputs.end();
  });
}

void Append(std::string& key, uint64_t number) {
  key.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

}  // namespace

std::optional<Joinable> AsJoinable(const RunSpec& spec, const Scope& scope, const Plan& plan,
                                   const Binding* first, const Target& target, RunInputs& inputs) {
  const bool whole = plan.segments.size() == 1;
  if (whole &&
      (first == nullptr || (target.gpu == nullptr && first->work_bytes <= kMostInlineWork))) {
    return std::nullopt;
  }
  if (!spec.store_as.empty() || !spec.release.empty() || spec.explain != RunSpec::Explain::kNo) {
    return std::nullopt;
  }
  Joinable run{.max_rows = spec.max_batch};
  if (spec.max_batch <= 1) {
    run.table = whole ? TableOfLookup(spec, plan, inputs, target.gpu != nullptr) : 0;
    if (run.table == 0) return std::nullopt;
  }

  Append(run.key, plan.id);
  Append(run.key, reinterpret_cast<uintptr_t>(target.device));
  for (int i = 0; i < std::ssize(spec.inputs); ++i) {
    const Source source = spec.inputs[i].source;
    if (source == Source::kChunked) return std::nullopt;
    Append(run.key, static_cast<uint64_t>(source));
    if (source == Source::kRef) Append(run.key, inputs.RefAt(i)->found->version());
    if (source != Source::kInline) continue;
    const Tensor& input = inputs.values()[i];
    if (input.shape.empty() || input.size() == 0 || IsSetting(plan, i)) return std::nullopt;
    if (run.inputs.empty()) run.rows = input.shape[0];
    if (input.shape[0] != run.rows) return std::nullopt;
    run.inputs.push_back(i);
    Append(run.key, static_cast<uint64_t>(input.dtype));
    Append(run.key, input.shape.size());
    for (size_t axis = 1; axis < input.shape.size(); ++axis) Append(run.key, input.shape[axis]);
  }
  run.key.append(scope.space);
  if (run.inputs.empty()) return std::nullopt;

  if (run.table != 0) {
    const size_t row_work = first->work_bytes / run.rows + 1;
    run.max_rows = static_cast<int64_t>(std::bit_floor(kMostLookupWork / row_work));
  }
  if (run.rows >= run.max_rows) return std::nullopt;
  return run;
}

bool KeepsRowsApart(const Plan& plan) {
  return std::ranges::all_of(plan.nodes, [&](const PlanNode& node) {
    // A size that binding works out, as of a range over an axis, follows from no element.
    return (!node.measures || node.decides) && !SeesTheBatch(plan, node) &&
           std::ranges::all_of(node.bodies,
                               [](const PlanBody& body) { return KeepsRowsApart(*body.plan); });
  });
}

int64_t BatchSize(int64_t rows, int64_t max_rows) {
  if (rows <= 16) return rows;
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rows)) / 4);
  return std::min((rows + step - 1) / step * step, max_rows);
}

}  // namespace tensord
