#include "server/store/program.h"

#include <algorithm>

#include "server/store/program_statistics.h"
#include "server/store/signature.h"

namespace tensord {

Program::Program(Parts parts)
    : parts_(std::move(parts)), statistics_(std::make_unique<ProgramStatistics>()) {
  std::ranges::stable_sort(parts_.source->parameters, {}, &ProgramSource::Parameter::has_default);
  for (int i = 0; i < std::ssize(inputs()); ++i) input_by_name_[inputs()[i].spec.name] = i;
}

Program::~Program() = default;

ProgramStatistics& Program::statistics(std::string_view space) const {
  if (space.empty()) return *statistics_;
  const absl::MutexLock lock(mutex_);
  std::unique_ptr<ProgramStatistics>& statistics = statistics_by_space_[space];
  if (statistics == nullptr) statistics = std::make_unique<ProgramStatistics>();
  return *statistics;
}

absl::StatusOr<int> Program::FindInput(std::string_view name) const {
  if (const auto it = input_by_name_.find(name); it != input_by_name_.end()) return it->second;
  std::vector<std::string_view> names;
  for (const ProgramSource::Parameter& input : inputs()) {
    if (names.size() < 1000) names.push_back(input.spec.name);
  }
  return MakeError(absl::StatusCode::kInvalidArgument, "UNKNOWN_PARAMETER", name,
                   absl::StrCat("there is no input ", Quote(name), " (it takes ", DescribeInputs(),
                                ")", Suggest(name, names)));
}

std::string Program::DescribeInputs() const {
  constexpr size_t kLongest = 500;
  std::string text;
  for (const ProgramSource::Parameter& input : inputs()) {
    const std::string next = absl::StrCat(Quote(input.spec.name), " ", FormatSpec(input.spec));
    if (text.size() + next.size() > kLongest) return text + (text.empty() ? "..." : ", ...");
    absl::StrAppend(&text, text.empty() ? "" : ", ", next);
  }
  return text.empty() ? "none" : text;
}

PlanPtr Program::FindPlan(const PlanVariant& variant) const {
  if (variant.usual()) return parts_.plan;
  const absl::MutexLock lock(mutex_);
  const auto it =
      std::ranges::find_if(variants_, [&](const auto& kept) { return kept.first == variant; });
  if (it == variants_.end()) return nullptr;
  std::rotate(variants_.begin(), it, it + 1);
  return variants_.front().second;
}

Graph Program::GraphFor(const PlanVariant& variant) const {
  Graph graph = variant.portable && parts_.portable ? *parts_.portable : source().graph;
  if (!variant.outputs.empty())
    graph.outputs.assign(variant.outputs.begin(), variant.outputs.end());
  graph.kept = variant.kept;
  for (const int input : variant.replaced) graph.inputs[input].constant = nullptr;
  return graph;
}

PlanOptions Program::OptionsFor(const PlanVariant& variant) const {
  PlanOptions options = parts_.options;
  options.host_only = options.host_only && !variant.portable;
  return options;
}

void Program::KeepPlan(const PlanVariant& variant, PlanPtr plan) const {
  constexpr size_t kMostVariants = 8;
  PlanPtr evicted;  // Freed after the lock is released.
  const absl::MutexLock lock(mutex_);
  if (std::ranges::any_of(variants_, [&](const auto& kept) { return kept.first == variant; }))
    return;
  if (variants_.size() == kMostVariants) {
    evicted = std::move(variants_.back().second);
    variants_.pop_back();
  }
  variants_.emplace(variants_.begin(), variant, std::move(plan));
}

}  // namespace tensord
