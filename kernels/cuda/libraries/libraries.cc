#include "kernels/cuda/libraries/libraries.h"

#include <tuple>

#include "absl/log/absl_log.h"
#include "kernels/tensor/error.h"

namespace tensord::cuda {
namespace {

Library::Kind KindFor(const Step& step) {
  return UseOf(step) == LibraryUse::kProduct ? Library::Kind::kCublasLt : Library::Kind::kCudnn;
}

}  // namespace

// Closing a library waits for the GPU, which a lost one would never end.
Libraries::~Libraries() {
  for (Opened& opened : opened_) {
    if (gpu_.lost()) std::ignore = opened.library.release();
    if (opened.library != nullptr) gpu_.MakeCurrent();
  }
}

std::optional<Libraries::Planned> Libraries::Plan(const Step& step, const StepContext& context,
                                                  bool spare_output, Lane lane) {
  if (!Trusted(step, lane)) return std::nullopt;
  absl::StatusOr<Planned> planned =
      Prepare(step, context, spare_output, VerdictOn(step).fusing, lane);
  if (absl::IsUnimplemented(planned.status())) {
    planned = Prepare(step, context, spare_output, Fusing::kNothing, lane);
  }
  if (planned.ok()) return *std::move(planned);
  if (!absl::IsUnimplemented(planned.status())) Refuse(step, planned.status());
  return std::nullopt;
}

void Libraries::Run(const Planned& planned, const Step& step, const StepContext& context, Lane lane,
                    LaunchStep launch) {
  if (TrustIn(step).load() == Trust::kTrusted) {
    const absl::Status status = Enqueue(planned, context, lane, launch);
    if (status.ok()) return;
    // Some cases turn out to be unsupported only now.
    if (!absl::IsUnimplemented(status)) Refuse(step, status);
  }
  launch(step, context);
}

Libraries::Verdict& Libraries::VerdictOn(const Step& step) {
  static_assert(static_cast<int>(DType::kBFloat16) == 3, "the floats come first");
  return verdicts_[static_cast<int>(UseOf(step))][static_cast<int>(step.outputs[0].dtype)];
}

bool Libraries::Trusted(const Step& step, Lane lane) {
  std::atomic<Trust>& trust = TrustIn(step);
  if (trust.load() != Trust::kUntried) return trust.load() == Trust::kTrusted;
  const absl::MutexLock lock(trial_mutex_);
  if (trust.load() != Trust::kUntried || gpu_.lost()) return trust.load() == Trust::kTrusted;

  Opened& opened = opened_[static_cast<int>(KindFor(step))];
  if (!std::exchange(opened.tried, true)) {
    absl::StatusOr<std::unique_ptr<Library>> library = gpu_.runtime().OpenLibrary(KindFor(step));
    if (library.ok()) {
      opened.library = *std::move(library);
    } else {
      ABSL_LOG(WARNING) << gpu_.name() << " uses plain kernels, which are slower, since "
                        << LibraryName(KindFor(step))
                        << " cannot be used: " << library.status().message();
    }
  }
  if (opened.library == nullptr) {
    trust = Trust::kRefused;
    return false;
  }

  absl::Status verdict;
  for (const Fusing fusing : {Fusing::kTermsAndRelu, Fusing::kTerms, Fusing::kNothing}) {
    verdict = TryAll(step, fusing, lane);
    if (absl::IsResourceExhausted(verdict)) return false;  // Until there is room to try again.
    if (!verdict.ok()) continue;
    VerdictOn(step).fusing = fusing;
    trust = Trust::kTrusted;
    gpu_.NoteNewKernels();
    return true;
  }
  Refuse(step, verdict);
  return false;
}

absl::Status Libraries::TryAll(const Step& step, Fusing fusing, Lane lane) {
  absl::Status verdict = absl::UnimplementedError("it takes none of the trials");
  for (const Step& trial : TrialSteps(UseOf(step), step.outputs[0].dtype)) {
    const absl::Status status = Try(trial, fusing, lane);
    // Its ReLU must have been seen to keep a NaN.
    const bool needed = fusing == Fusing::kTermsAndRelu && EpilogueOf(trial) == Epilogue::kRelu;
    if (absl::IsUnimplemented(status) && !needed) continue;
    verdict = status;
    if (!verdict.ok()) break;
  }
  return verdict;
}

void Libraries::Refuse(const Step& step, const absl::Status& why) {
  if (TrustIn(step).exchange(Trust::kRefused) == Trust::kRefused || gpu_.lost()) return;
  gpu_.NoteNewKernels();
  const bool transposed = UseOf(step) == LibraryUse::kTransposedConvolution;
  ABSL_LOG(WARNING) << gpu_.name() << " gives up " << LibraryName(KindFor(step)) << " for "
                    << (transposed ? "transposed " : "") << step.primitive.name() << " of "
                    << DTypeName(step.outputs[0].dtype) << ": " << why.message();
}

absl::StatusOr<Libraries::Planned> Libraries::Prepare(const Step& step, const StepContext& context,
                                                      bool spare_output, Fusing fusing, Lane lane) {
  constexpr size_t kDescriptorBytes = 2048;  // A guess at what the library keeps for one.
  std::optional<LibraryStep> translated = ToLibraryStep(step, context, spare_output, fusing);
  if (!translated) return absl::UnimplementedError("");
  const std::string key = KeyOf(translated->problem);
  std::shared_ptr<const Prepared> prepared = prepared_.Find(key);
  if (prepared == nullptr) {
    TD_RETURN_IF_ERROR(gpu_.health());
    gpu_.MakeCurrent();
    Library& library = *opened_[static_cast<int>(KindFor(step))].library;
    TD_ASSIGN_OR_RETURN(std::unique_ptr<LibraryCall> call,
                        library.Prepare(translated->problem, gpu_.stream(lane)));
    prepared = std::make_shared<const Prepared>(Prepared{std::move(call)});
    prepared_.Insert(key, prepared, kDescriptorBytes);
  }
  if (prepared->call == nullptr) return absl::UnimplementedError("");
  return Planned{*std::move(translated), {prepared, prepared->call.get()}};
}

absl::Status Libraries::Enqueue(const Planned& planned, const StepContext& context, Lane lane,
                                LaunchStep launch) {
  const LibraryStep& step = planned.step;
  std::byte* sums = step.staged_bytes != 0 ? context.scratch : context.outputs[0];
  TD_RETURN_IF_ERROR(gpu_.health());
  gpu_.MakeCurrent();
  TD_RETURN_IF_ERROR(
      planned.call->Enqueue({.a = context.inputs[step.swapped ? 1 : 0],
                             .b = context.inputs[step.swapped ? 0 : 1],
                             .out = sums,
                             .workspace = context.scratch + step.staged_bytes,
                             .alpha = step.alpha,
                             .bias = context.inputs.size() > 2 ? context.inputs[2] : nullptr,
                             .addend = context.inputs.back()},
                            gpu_.stream(lane)));
  if (!step.finish) return absl::OkStatus();
  const std::byte* inputs[] = {sums, context.inputs.size() > 2 ? context.inputs[2] : nullptr,
                               context.inputs.back()};
  StepContext rest = context;
  rest.inputs = {inputs, step.finish->inputs.size()};
  launch(*step.finish, rest);
  return absl::OkStatus();
}

absl::Status Libraries::Try(const Step& trial, Fusing fusing, Lane lane) {
  const DType dtype = trial.outputs[0].dtype;
  const size_t part = kTrialElements * SizeOf(dtype);
  // Four inputs, the library's output and the plain kernel's, which differ until they are written.
  std::vector<std::byte> host = TrialValues(trial, 6 * kTrialElements);
  TD_ASSIGN_OR_RETURN(const BufferPtr buffer, memory_.Allocate(host.size()));
  const std::byte* inputs[] = {buffer->data(), buffer->data() + part, buffer->data() + 2 * part,
                               buffer->data() + 3 * part};
  std::byte* output = buffer->data() + 4 * part;
  StepContext context = {.inputs = {inputs, trial.inputs.size()},
                         .outputs = {&output, 1},
                         .multiprocessors = gpu_.info().multiprocessors};
  TD_ASSIGN_OR_RETURN(const Planned planned, Prepare(trial, context, false, fusing, lane));
  TD_ASSIGN_OR_RETURN(const BufferPtr scratch,
                      memory_.Allocate(std::max(planned.scratch_bytes(), ScratchBytes(trial))));
  context.scratch = scratch->data();

  absl::Status status = staging_.Upload(buffer->data(), host.data(), host.size(), nullptr);
  gpu_.Order(kUploadLane, lane);
  const auto launch = [&](const Step& step, const StepContext& operands) {
    ForEachLaunch(step, operands, [&](const KernelLaunch& kernel) {
      if (status.ok()) status = gpu_.health();
      if (status.ok()) status = gpu_.Check(gpu_.runtime().Launch(kernel, gpu_.stream(lane)));
    });
  };
  if (status.ok()) status.Update(Enqueue(planned, context, lane, launch));
  output += part;
  launch(trial, context);
  status.Update(gpu_.Await(gpu_.Mark(lane)));
  TD_RETURN_IF_ERROR(status);

  TD_RETURN_IF_ERROR(staging_.Download(host.data(), output - part, 2 * part, nullptr));
  const size_t bytes = trial.outputs[0].bytes();
  return CompareTrial(dtype, {host.data(), bytes}, {host.data() + part, bytes});
}

}  // namespace tensord::cuda
