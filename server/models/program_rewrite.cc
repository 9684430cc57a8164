#include "server/models/program_rewrite.h"

#include "absl/strings/match.h"
#include "kernels/rewrite/rewrite.h"

namespace tensord {
namespace {

class AllowanceBudget final : public Budget {
 public:
  explicit AllowanceBudget(Allowance& memory) : memory_(memory) {}

  absl::Status TryTake(size_t bytes) override { return memory_.Add(bytes); }
  void Give(size_t bytes) override { memory_.Take(bytes); }

 private:
  Allowance& memory_;
};

// What a source's graph borrows from its reader, and from rewrites.
struct Texts {
  std::shared_ptr<const void> read;
  std::deque<std::string> added;
};

void PadInputs(Graph& graph, const Graph& like) {
  graph.inputs.resize(like.inputs.size(), {.absent = true});
}

}  // namespace

absl::Status RewriteProgram(const Scheduler::Parts& server, Program::Parts& parts) {
  ProgramSource& source = *parts.source;
  const auto texts = std::make_shared<Texts>(Texts{.read = source.text});
  source.text = texts;
  std::vector<int> defaults;
  defaults.reserve(source.parameters.size());
  for (const auto& parameter : source.parameters) defaults.push_back(parameter.input);
  AllowanceBudget memory(source.memory);
  const auto rewrite = [&](Graph& graph) {
    return Rewrite({graph, source.constants, texts->added, defaults, memory,
                    /*shared=*/parts.portable.has_value()},
                   server.plans.registry(), parts.options);
  };

  parts.options = server.plans.options();
  parts.options.precision = parts.settings.precision;
  const bool has_gpu = !server.placement.gpus().empty();
  const bool prefers_cpu = absl::EqualsIgnoreCase(parts.settings.device, "cpu");
  if (has_gpu && prefers_cpu) {
    TD_RETURN_IF_ERROR(rewrite(parts.portable.emplace(source.graph)));
    PadInputs(source.graph, *parts.portable);
  }
  parts.options.host_only = !has_gpu || prefers_cpu;
  TD_RETURN_IF_ERROR(rewrite(source.graph));
  if (parts.portable) PadInputs(*parts.portable, source.graph);
  return absl::OkStatus();
}

}  // namespace tensord
