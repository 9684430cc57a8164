#include "server/models/warm_up.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "server/models/wait.h"
#include "server/store/signature.h"

namespace tensord {
namespace {

// Made-up elements may keep a loop going, and must not keep the server from being ready.
constexpr absl::Duration kLongestTrial = absl::Seconds(30);

class WarmRun final : public RunPeer {
 public:
  struct Elements {
    bool zeros = false;
    std::optional<InputFile> file;  // Its bytes are repeated for each row of the batch.
  };

  explicit WarmRun(const Program& program) : program_(program) {
    spec_.inputs.resize(program.source().graph.inputs.size());
    for (const auto& [input, header] : program.source().refs) spec_.inputs[input] = header;
    spec_.plan = program.FindPlan({});
    spec_.device = program.device();
  }

  absl::Status Give(const ProgramSource::Parameter& parameter, DType dtype, const Shape& shape,
                    Elements elements) {
    TD_RETURN_IF_ERROR(CheckedByteSize(dtype, shape).status());
    TD_RETURN_IF_ERROR(check_.Check(parameter.spec, dtype, shape));
    if (!elements_.emplace(parameter.input, std::move(elements)).second) {
      return Invalid("it is given twice");
    }
    spec_.inputs[parameter.input] = {
        .source = TensorHeader::Source::kInline, .dtype = dtype, .shape = shape};
    return absl::OkStatus();
  }

  absl::Status Go(Scheduler& scheduler, const Caller& caller, absl::Time deadline) {
    for (const auto& [spec, input, has_default] : program_.inputs()) {
      if (has_default || elements_.contains(input)) continue;
      return Invalid("input ", Quote(spec.name), " is missing");
    }
    TD_RETURN_IF_ERROR(caller.cancellation.status());
    Caller own{.scope = caller.scope, .cancellation = Cancellation(deadline)};
    RunOutcome outcome;
    return Wait(scheduler.Run(spec_, own, *this, outcome), [&] {
      if (!caller.cancellation.stopped()) return;
      own.cancellation.Cancel();
      scheduler.DropStopped();
    });
  }

 private:
  std::string Describe(int input) const override {
    const auto it = std::ranges::find(program_.inputs(), input, &ProgramSource::Parameter::input);
    return it == program_.inputs().end() ? "a constant" : "input " + Quote(it->spec.name);
  }

  absl::Status Fill(int input, const Tensor& into) override {
    const auto& [zeros, file] = elements_.at(input);
    if (into.bytes() == 0) return absl::OkStatus();
    if (file) {
      for (size_t at = 0; at < into.bytes(); at += file->size()) {
        TD_RETURN_IF_ERROR(file->Read(0, file->size(), into.data() + at));
      }
      if (into.dtype != DType::kBool) return absl::OkStatus();
      return CheckBoolBytes({reinterpret_cast<const char*>(into.data()), into.bytes()}, 0);
    }
    std::memset(into.data(), 0, into.bytes());
    if (zeros || kFloatTypes.contains(into.dtype)) return absl::OkStatus();
    // 1 is a valid id, mask, length and divisor more often than any other integer.
    for (size_t at = 0; at < into.bytes(); at += SizeOf(into.dtype)) into.data()[at] = std::byte{1};
    return absl::OkStatus();
  }

  Task<absl::StatusOr<absl::Cord>> NextChunk(size_t /*most*/) override {
    co_return absl::InternalError("a warm-up has no chunks");
  }
  bool ReplyIsSlow(const RunOutcome& /*outcome*/) const override { return false; }
  absl::Status BuildReply(const RunOutcome& /*outcome*/, Reservation& /*memory*/) override {
    return absl::OkStatus();
  }

  const Program& program_;
  RunSpec spec_;
  InputCheck check_;
  std::map<int, Elements> elements_;
};

// The shape that the model gets for one row, when a client sends `dims`.
Shape Reshaped(const ModelConfig& config, std::string_view name, const Shape& dims) {
  const auto value = std::ranges::find(config.inputs, name, &ModelConfig::Value::name);
  if (value == config.inputs.end() || !value->reshape) return dims;
  return Recast(dims, value->dims, *value->reshape).value_or(dims);
}

absl::Status GiveSample(const Program& program, const WarmupRequest::Input& sample, int64_t rows,
                        absl::FunctionRef<absl::StatusOr<InputFile>(std::string_view)> open,
                        WarmRun& run) {
  TD_ASSIGN_OR_RETURN(const int place, program.FindInput(sample.name));
  const ProgramSource::Parameter& parameter = program.inputs()[place];
  // The plan has the default built in, and it is that plan which is to be warmed.
  if (parameter.has_default) return absl::OkStatus();
  const DType dtype = sample.dtype.value_or(parameter.spec.dtype.value_or(DType::kFloat32));
  TD_ASSIGN_OR_RETURN(const size_t row_bytes, CheckedByteSize(dtype, sample.dims));
  WarmRun::Elements elements{.zeros = sample.zeros};
  if (!sample.file.empty()) {
    absl::StatusOr<InputFile> file = open(sample.file);
    if (!file.ok()) return Within(Quote(sample.file), file.status());
    if (file->size() != row_bytes) {
      return Invalid(Quote(sample.file), " has ", file->size(), " bytes, but ", dtype,
                     FormatDims(sample.dims), " takes ", row_bytes);
    }
    elements.file.emplace(*std::move(file));
  }
  Shape shape = Reshaped(*program.config(), sample.name, sample.dims);
  if (program.config()->max_batch_size > 0) shape.insert(shape.begin(), rows);
  return run.Give(parameter, dtype, shape, std::move(elements));
}

}  // namespace

absl::Status TrialRun(Scheduler& scheduler, const Caller& caller, const Program& program) {
  WarmRun run(program);
  for (const ProgramSource::Parameter& parameter : program.inputs()) {
    const ValueSpec& spec = parameter.spec;
    if (parameter.has_default) continue;
    if (!spec.dtype || spec.any_rank) {
      return Invalid("input ", Quote(spec.name), " does not declare its dtype and rank");
    }
    Shape shape = spec.shape;
    std::ranges::replace(shape, ValueSpec::kAnySize, 1);
    TD_RETURN_IF_ERROR(run.Give(parameter, *spec.dtype, shape, {}));
  }
  return run.Go(scheduler, caller, absl::Now() + kLongestTrial);
}

absl::Status RunWarmup(Scheduler& scheduler, const Caller& caller, const Program& program,
                       const WarmupRequest& request,
                       absl::FunctionRef<absl::StatusOr<InputFile>(std::string_view)> open) {
  WarmRun run(program);
  for (const WarmupRequest::Input& sample : request.inputs) {
    TD_RETURN_IF_ERROR(
        Within(Quote(sample.name), GiveSample(program, sample, request.batch_size, open, run)));
  }
  for (int64_t i = 0; i < request.count; ++i) {
    TD_RETURN_IF_ERROR(run.Go(scheduler, caller, absl::InfiniteFuture()));
  }
  return absl::OkStatus();
}

}  // namespace tensord
