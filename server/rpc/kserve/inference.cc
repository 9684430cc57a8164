#include "server/rpc/kserve/inference.h"

#include <algorithm>

#include "formats/wire_fields.h"
#include "formats/wire_weight.h"
#include "kernels/runtime/thread_work.h"
#include "server/rpc/kserve/parameters.h"
#include "server/rpc/kserve/tensors.h"
#include "server/rpc/run_report.h"

namespace tensord::kserve {
namespace {

using inference::ModelInferRequest;

// Holds one input to the batch of those before it, which is -1 at first.
absl::Status CheckBatch(Dims shape, int max_batch_size, int64_t& batch) {
  if (shape.empty()) return Invalid("it is a scalar, but the model's first axis is a batch");
  if (batch != -1 && shape[0] != batch) {
    return Invalid("its batch has ", shape[0], " rows, but that of the inputs before it has ",
                   batch);
  }
  batch = shape[0];
  if (batch <= max_batch_size) return absl::OkStatus();
  return Invalid("its batch has ", batch, " rows, but the model's max_batch_size is ",
                 max_batch_size);
}

}  // namespace

Task<absl::StatusOr<absl::Cord>> Inference::Go(absl::Cord wire) {
  spec_.message_bytes = wire.size();
  const bool light = !WeighsMoreThan(wire, *ModelInferRequest::descriptor(),
                                     std::min(service_.limits.max_values_size, kLightMessage));
  WorkFor(call_.caller().client);
  if (!light) co_await MoveTo(service_.workers());
  absl::Status status = Parse(wire, light);
  wire.Clear();
  if (status.ok()) status = ReadSpec();
  const Caller& caller = hurried_ != nullptr ? *hurried_ : call_.caller();
  if (status.ok() && spec_.plan == nullptr) {
    absl::StatusOr<PlanPtr> plan = co_await run_->Compile(service_, caller);
    status = plan.status();
    if (plan.ok()) spec_.plan = *std::move(plan);
  }
  if (status.ok()) status = co_await service_.scheduler.Run(spec_, caller, *this, outcome_);
  Report(service_, {.caller = call_.caller(),
                    .began = start_,
                    .id = request_->id(),
                    .status = status,
                    .spec = spec_,
                    .outcome = outcome_,
                    .program = run_ ? &run_->program() : nullptr,
                    .start = start_,
                    .space = caller.scope.space});
  if (!status.ok()) co_return status;
  co_return std::move(reply_);
}

inference::ModelInferResponse Inference::Heading() const {
  inference::ModelInferResponse response;
  if (request_->id().size() <= kMaxIdBytes) response.set_id(request_->id());
  if (run_) {
    response.set_model_name(run_->program().name());
    response.set_model_version(absl::StrCat(run_->program().model_version()));
  }
  // Tells a client that no more replies to this request will follow.
  if (streamed_) (*response.mutable_parameters())["triton_final_response"].set_bool_param(true);
  return response;
}

absl::Status Inference::Parse(const absl::Cord& wire, bool light) {
  const size_t limit = service_.limits.max_values_size;
  absl::Status status;
  const size_t weight = light ? 0 : Weigh(wire, *ModelInferRequest::descriptor(), limit);
  if (weight > limit) {
    status =
        LimitExceeded("max-values-size",
                      absl::StrCat("send large tensors in raw_input_contents: a message may hold ",
                                   FormatBytes(limit),
                                   " of contents, shapes and names, and this one holds more"));
  } else if (!light) {
    auto room = RoomToSwell(service_, call_.caller(), kParsedPerWeight * weight);
    status = room.status();
    if (room.ok()) parsed_ = *std::move(room);
  }
  if (status.ok()) {
    const auto keep = [&](absl::Cord bytes) { raw_inputs_.push_back(std::move(bytes)); };
    const absl::Cord rest = TakeFields(wire, ModelInferRequest::kRawInputContentsFieldNumber, keep);
    if (request_->ParseFromString(rest)) return absl::OkStatus();
    status = Unparsable(*ModelInferRequest::descriptor());
  }
  // On a stream, the error is of use only with its id.
  absl::Cord only_id;
  AppendField(only_id, ModelInferRequest::kIdFieldNumber,
              FindField(wire, ModelInferRequest::kIdFieldNumber));
  if (only_id.size() > 2 * kMaxIdBytes || !request_->ParseFromString(only_id)) request_.Reset();
  return status;
}

absl::Status Inference::ReadSpec() {
  const ModelInferRequest& request = *request_;
  TD_RETURN_IF_ERROR(CheckRunId(request.id()));
  TD_ASSIGN_OR_RETURN(ProgramPtr program, FindModel(service_.programs, call_.caller().scope,
                                                    request.model_name(), request.model_version()));
  const Model model(run_.emplace(std::move(program)).program());
  TD_ASSIGN_OR_RETURN(const int64_t timeout, ReadRequestParameters(request.parameters()));
  // Triton drops it unless the config allows it, so clients' values, often seconds, go unnoticed.
  const ModelConfig* config = model.program().config();
  if (timeout > 0 && (config == nullptr || config->takes_timeouts)) {
    hurried_ = call_.CallerUntil(start_ + absl::Microseconds(timeout));
  }
  const bool typed =
      raw_inputs_.empty() && std::ranges::any_of(request.inputs(), &Input::has_contents);
  TD_ASSIGN_OR_RETURN(Outputs outputs, Outputs::Choose(model, request, typed));
  outputs_.emplace(std::move(outputs));
  TD_RETURN_IF_ERROR(outputs_->ShareWith(request, service_.regions, call_.caller().scope, shared_));
  TD_RETURN_IF_ERROR(ReadInputs(model));
  if (!shared_.empty()) spec_.shared = &shared_;
  return absl::OkStatus();
}

absl::Status Inference::ReadInputs(const Model& model) {
  const Program& program = model.program();
  const auto in_program = [&](std::string_view where, const absl::Status& status) {
    return Within(absl::StrCat("program ", Quote(program.name()), where), status);
  };
  // ProgramRun matches and checks inputs by the names in a request of our own protocol.
  Local<v1::RunRequest> names;
  InputMessages messages;
  int64_t batch = -1;
  for (int i = 0; i < request_->inputs_size(); ++i) {
    const Input& input = request_->inputs(i);
    const absl::StatusOr<int> place = program.FindInput(input.name());
    if (!place.ok()) return in_program("", place.status());
    absl::StatusOr<TensorHeader> header = ReadInput(model, i);
    absl::Status status = header.status();
    if (status.ok() && model.max_batch_size() > 0 && !program.inputs()[*place].has_default) {
      status = CheckBatch(header->shape, model.max_batch_size(), batch);
    }
    if (!status.ok()) return in_program(": input " + Quote(input.name()), status);
    spec_.inputs.push_back(*std::move(header));
    messages.push_back(names->add_inputs());
    messages.back()->set_name(input.name());
    // One more than the program has is enough for Bind to find the name that came twice.
    if (messages.size() > program.inputs().size()) break;
  }
  if (const int sent = request_->inputs_size() - static_cast<int>(raw_places_.size()) + raw_used_;
      std::ssize(raw_inputs_) > sent) {
    return Invalid("raw_input_contents has ", raw_inputs_.size(), " entries, but inputs only ",
                   sent, sent < request_->inputs_size() ? " outside shared memory" : "");
  }
  return run_->Bind(*names, spec_, messages);
}

absl::StatusOr<TensorHeader> Inference::ReadInput(const Model& model, int number) {
  const Input& input = request_->inputs(number);
  TD_ASSIGN_OR_RETURN(SharedSpan span,
                      ReadSharedSpan(input.parameters(), service_.regions, call_.caller().scope));
  TD_ASSIGN_OR_RETURN(const DType dtype, ReadDatatype(input.datatype()));
  const Dims shape(input.shape().data(), input.shape().size());
  TD_ASSIGN_OR_RETURN(const size_t bytes, CheckedByteSize(dtype, shape));
  TensorHeader header{.source = TensorHeader::Source::kInline, .dtype = dtype};
  const int raw = raw_places_.emplace_back(span.mapping != nullptr ? -1 : raw_used_++);
  if (raw < 0) {
    if (input.contents().ByteSizeLong() != 0) {
      return Invalid("contents is set, but so is shared_memory_region");
    }
    if (span.size != bytes) {
      return Invalid("its shared_memory_byte_size is ", span.size, ", but ", input.datatype(),
                     FormatDims(shape), " needs ", bytes);
    }
    header.shared = shared_.AddInput(std::move(span));
  } else if (raw_inputs_.empty()) {
    TD_RETURN_IF_ERROR(CheckContents(input.contents(), dtype, shape));
  } else if (input.contents().ByteSizeLong() != 0) {
    return Invalid("contents is set, but so is raw_input_contents; use one form for all inputs");
  } else if (raw >= std::ssize(raw_inputs_)) {
    return Invalid("raw_input_contents has no entry for it: it has ", raw_inputs_.size(),
                   ", and needs one for each input");
  } else if (raw_inputs_[raw].size() != bytes) {
    return Invalid("its raw_input_contents has ", raw_inputs_[raw].size(), " bytes, but ",
                   input.datatype(), FormatDims(shape), " needs ", bytes);
  }
  TD_ASSIGN_OR_RETURN(header.shape, model.InputShape(input.name(), shape));
  return header;
}

absl::Status Inference::Fill(int input, const Tensor& into) {
  const int number = spec_.inputs[input].position;
  if (raw_inputs_.empty()) return ReadContents(request_->inputs(number).contents(), into);
  // Gives gRPC's copy back before the outputs are allocated.
  v1::Tensor raw;
  raw.set_data(std::exchange(raw_inputs_[raw_places_[number]], {}));
  return ReadElements(raw, into);
}

Task<absl::StatusOr<absl::Cord>> Inference::NextChunk(size_t /*most*/) {
  co_return absl::InternalError("a KServe request has no chunks");
}

absl::Status Inference::BuildReply(const RunOutcome& outcome, Reservation& reservation) {
  TD_ASSIGN_OR_RETURN(reply_,
                      outputs_->Write(outcome.outputs, service_.limits, Heading(), reservation));
  return absl::OkStatus();
}

}  // namespace tensord::kserve
