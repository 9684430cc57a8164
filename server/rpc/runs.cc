// Run and RunStream.
#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "google/protobuf/io/coded_stream.h"
#include "server/rpc/messages.h"
#include "server/rpc/wire_run.h"

namespace tensord {
namespace {

// Gathers results into as few messages as they fit in.
class ResultWriter {
 public:
  explicit ResultWriter(Call& call) : call_(call) {}

  void Add(const v1::RunResponse& result) {
    using google::protobuf::io::CodedOutputStream;
    constexpr size_t kLongestHead = 6;
    constexpr size_t kCheaperToCopy = 4096;
    const size_t size = result.ByteSizeLong();
    if (batch_.size() + tail_.size() + kLongestHead + size > kMaxStreamMessage) Flush();
    const bool copy = size <= kCheaperToCopy;
    const size_t start = tail_.size();
    tail_.resize(start + 1 + CodedOutputStream::VarintSize32(size) + (copy ? size : 0));
    auto* next = reinterpret_cast<uint8_t*>(&tail_[start]);
    *next = (v1::RunStreamResponse::kResultsFieldNumber << 3) | 2;
    next = CodedOutputStream::WriteVarint32ToArray(size, next + 1);
    if (copy) {
      (void)result.SerializeWithCachedSizesToArray(next);
    } else {
      batch_.Append(std::exchange(tail_, {}));
      batch_.Append(Serialize(result));
    }
  }

  void Flush() {
    batch_.Append(std::exchange(tail_, {}));
    if (batch_.empty()) return;
    call_.Write(std::exchange(batch_, {}));
    has_written_ = true;
  }

  // Whether it has queued a message since this was last asked.
  bool TakeHasWritten() { return std::exchange(has_written_, false); }

 private:
  Call& call_;
  absl::Cord batch_;
  std::string tail_;  // Comes after the batch.
  bool has_written_ = false;
};

// The bytes that follow for one run. If they cannot be counted, the stream cannot go on.
absl::StatusOr<size_t> ChunkedBytes(const v1::RunRequest& run) {
  size_t bytes = 0;
  for (int i = 0; i < run.inputs_size(); ++i) {
    if (!run.inputs(i).chunked()) continue;
    const absl::StatusOr<TensorHeader> header = ReadHeader(run.inputs(i));
    if (!header.ok()) return Within(absl::StrCat("chunked inputs[", i, "]"), header.status());
    bytes = SaturatingAdd(bytes, ByteSize(header->dtype.value_or(DType::kUInt8), header->shape));
  }
  return bytes;
}

class Stream final : public RunStream {
 public:
  Stream(Service& service, Call& call) : service_(service), call_(call), results_(call) {}

  Task<absl::Status> Serve() {
    const absl::Cleanup flush = [&] { results_.Flush(); };
    for (int held_runs = 0;;) {
      Local<v1::RunStreamRequest> message;
      TD_CO_ASSIGN_OR_RETURN(const std::optional<size_t> size,
                             co_await Receive(service_, call_, Call::Wait::kIdle, *message));
      if (!size) co_return absl::OkStatus();
      // Short messages of many runs that follow each other closely share one reply. After so many
      // runs the handler waits for gRPC again, which gives the thread to other calls.
      held_runs += message->runs_size();
      if (message->runs_size() >= kRunsWorthReadingAhead && *size <= kShortMessage &&
          held_runs < kRunsBetweenYields) {
        call_.ReadAhead();
      }
      TD_CO_RETURN_IF_ERROR(co_await RunAll(*message, *size));
      if (call_.HasReadAhead(kShortMessage)) continue;
      results_.Flush();
      held_runs = 0;
    }
  }

 private:
  // A run starts when no more waits to be read than this and the chunks of the run before it, so
  // that one run's upload overlaps the other's download.
  static constexpr size_t kSmallBacklog = kMaxStreamMessage;
  static constexpr int kRunsBetweenYields = 256;
  static constexpr int kRunsWorthReadingAhead = 8;
  static constexpr size_t kShortMessage = size_t{16} << 10;

  Task<absl::Status> RunAll(v1::RunStreamRequest& message, size_t message_bytes) {
    stop_on_error_ = stop_on_error_ || message.stop_on_error();
    size_t total = 0;
    for (const v1::RunRequest& run : message.runs()) {
      TD_CO_ASSIGN_OR_RETURN(const size_t bytes, ChunkedBytes(run));
      total = SaturatingAdd(total, bytes);
    }
    TD_CO_RETURN_IF_ERROR(Expect(total, message.chunk()));
    message.clear_chunk();

    for (int i = 0; i < message.runs_size(); ++i) {
      if (i % kRunsBetweenYields == kRunsBetweenYields - 1) {
        results_.Flush();
        co_await MoveTo(service_.workers());
      }
      if (results_.TakeHasWritten() || !backlog_is_small_) {
        TD_CO_RETURN_IF_ERROR(co_await Backlog(call_, kSmallBacklog + last_chunked_bytes_));
        backlog_is_small_ = last_chunked_bytes_ == 0;
      }
      TD_CO_RETURN_IF_ERROR(call_.caller().cancellation.status());
      v1::RunRequest& request = *message.mutable_runs(i);
      const size_t end = total == 0 ? 0 : SaturatingAdd(taken(), *ChunkedBytes(request));
      response_.Recycle();
      absl::Status outcome;
      {
        WireRun run(service_, call_.caller(), request, *response_, this);
        outcome = co_await run.Go(message_bytes);
        if (outcome.ok()) {
          results_.Add(*response_);
          last_chunked_bytes_ = 0;
          if (std::ranges::any_of(response_->outputs(), &v1::Tensor::chunked)) {
            TD_CO_RETURN_IF_ERROR(co_await SendChunks(run.outputs()));
          }
        }
      }
      // A run that only explains its plan leaves its chunks unread.
      if (outcome.ok() && taken() < end) TD_CO_RETURN_IF_ERROR(co_await SkipTo(end));
      if (outcome.ok()) continue;
      TD_CO_RETURN_IF_ERROR(status());
      if (stop_on_error_ || call_.caller().cancellation.stopped()) co_return outcome;
      if (service_.scheduler.draining() && absl::IsUnavailable(outcome)) co_return outcome;
      results_.Add(*response_);
      TD_CO_RETURN_IF_ERROR(co_await SkipTo(end));
    }
    response_.Reset();
    co_return absl::OkStatus();
  }

  void FlushResults() override { results_.Flush(); }

  Task<absl::Status> SendChunks(const Tensors& outputs) {
    results_.Flush();
    for (int i = 0; i < response_->outputs_size(); ++i) {
      if (!response_->outputs(i).chunked()) continue;
      // Many outputs may be one large tensor, so the queue would outgrow what admission counted.
      if (last_chunked_bytes_ != 0) TD_CO_RETURN_IF_ERROR(co_await Backlog(call_, kSmallBacklog));
      WriteChunks(call_, outputs[i]);
      last_chunked_bytes_ += outputs[i].bytes();
    }
    co_return absl::OkStatus();
  }

  Task<absl::StatusOr<std::optional<absl::Cord>>> ReadChunk() override {
    results_.Flush();  // The client may wait for these before it sends more.
    Local<v1::RunStreamRequest> message;
    TD_CO_ASSIGN_OR_RETURN(const std::optional<size_t> size,
                           co_await Receive(service_, call_, Call::Wait::kOwed, *message));
    if (!size || !message->runs().empty()) co_return std::nullopt;
    stop_on_error_ = stop_on_error_ || message->stop_on_error();
    co_return message->chunk();
  }

  Service& service_;
  Call& call_;
  ResultWriter results_;
  Local<v1::RunResponse> response_;
  bool stop_on_error_ = false;
  bool backlog_is_small_ = false;  // Until the next write.
  size_t last_chunked_bytes_ = 0;
};

}  // namespace

Task<absl::Status> HandleRun(Service& service, Call& call) {
  Local<v1::RunRequest> request;
  TD_CO_ASSIGN_OR_RETURN(const size_t size, co_await ReceiveFirst(service, call, *request));
  Local<v1::RunResponse> response;
  WireRun run(service, call.caller(), *request, *response, /*stream=*/nullptr);
  TD_CO_RETURN_IF_ERROR(co_await run.Go(size));
  call.WriteLast(Serialize(*response));
  co_return absl::OkStatus();
}

Task<absl::Status> HandleRunStream(Service& service, Call& call) {
  static std::atomic<uint64_t> streams = 0;
  TD_CO_ASSIGN_OR_RETURN(const FairCount::Part counted, CountStream(service, call.caller()));
  Scope& scope = call.caller().scope;
  scope.temp_space = absl::StrCat("tmp/", ++streams);
  const absl::Cleanup drop_temporaries = [&] { service.store().DropSpace(scope.temp_space); };
  Stream stream(service, call);
  co_return co_await stream.Serve();
}

}  // namespace tensord
