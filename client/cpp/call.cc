#include "client/cpp/call.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/time/time.h"
#include "client/cpp/check.h"
#include "client/cpp/messages.h"
#include "google/protobuf/empty.pb.h"
#include "tensord/client/v1/status.pb.h"

namespace tensord::client {
namespace {

using Clock = Patience::Clock;
using std::chrono::milliseconds;

// Longer waits would overflow the clock.
Clock::time_point Later(milliseconds wait) {
  constexpr std::chrono::years kForever(100);
  return wait == milliseconds::zero() || wait > kForever ? Clock::time_point::max()
                                                         : Clock::now() + wait;
}

std::string Format(milliseconds time) { return absl::FormatDuration(absl::FromChrono(time)); }

std::optional<Status> ServersOwn(const Ending& ending) {
  v1::StatusDetails details;
  if (!details.ParseFromString(ending.details)) return std::nullopt;
  for (const google::protobuf::Any& detail : details.details()) {
    v1::Error error;
    // UnpackTo would look for the name that the message has in this library.
    if (detail.type_url().ends_with("/tensord.v1.Error") && error.ParseFromString(detail.value())) {
      return Status{ending.code, ending.message, error.reason(), error.subject()};
    }
  }
  return std::nullopt;
}

// gRPC puts the cause behind a summary that says nothing.
std::string_view Cause(std::string_view message) {
  for (const std::string_view before :
       {"last error: ", "UNKNOWN: ", "UNAVAILABLE: ", "FAILED_PRECONDITION: ",
        "Failed to connect to remote host: ", " error: "}) {
    const size_t found = message.find(before);
    if (found != std::string_view::npos) message.remove_prefix(found + before.size());
  }
  return message;
}

// A proxy that loses its replica within a call resets the stream, which gRPC reports in these ways.
bool WasReset(const Ending& ending) {
  return (ending.code == Code::kCancelled || ending.code == Code::kUnknown ||
          ending.code == Code::kInternal) &&
         (absl::StrContains(ending.message, "Received RST_STREAM") ||
          absl::StrContains(ending.message, "Data frame with END_STREAM flag received"));
}

// gRPC aborts on a header that HTTP/2 does not allow.
Status CheckMetadata(const Metadata& metadata) {
  for (const auto& [name, value] : metadata) {
    if (name.empty() || name.starts_with("grpc-") || name.ends_with("-bin") ||
        name.find_first_not_of("0123456789abcdefghijklmnopqrstuvwxyz_.-") != std::string::npos) {
      return Invalid("metadata: \"", absl::CHexEscape(name),
                     "\" is not a lower-case name for a text header");
    }
    if (!std::ranges::all_of(value, absl::ascii_isprint)) {
      return Invalid("metadata: the value of \"", name, "\" must be printable ASCII");
    }
  }
  return {};
}

}  // namespace

Call::Call(const Channel& channel, std::string_view method, Effect effect,
           const CallOptions& options)
    : channel_(channel),
      method_(absl::StrCat(method.starts_with('/') ? "" : "/tensord.v1.TensorService/", method)),
      effect_(effect),
      options_(options),
      timeout_(options.timeout.value_or(channel.options().timeout)),
      patience_{.deadline = Later(timeout_), .cancel = options.cancel} {}

Call::Call(const Call& earlier, std::string_view method, Effect effect)
    : Call(earlier.channel_, method, effect, earlier.options_) {
  patience_ = earlier.patience_;
}

Status Call::Attempt(absl::FunctionRef<Status()> attempt, absl::FunctionRef<bool()> restart) {
  TD_TRY(CheckMetadata(options_.metadata));
  bool missed_region = false;
  for (int retry = 0;; ++retry) {
    Status status = Connect();
    may_repeat_ = status.code == Code::kUnavailable;
    if (status.ok()) {
      status = attempt();
      stream_.reset();
    }
    if (status.code == Code::kUnavailable) channel_.routing().DoubtInstance();
    if (status.reason == kRegionNotFound && !std::exchange(missed_region, true) && restart()) {
      --retry;
      continue;
    }
    if (IsMissing(status)) {
      // A client's own name may look like the folder's, or a model there may read one.
      if (std::exchange(trusts_folder_, false) && restart()) {
        needs_key_ = true;
        continue;
      }
      return channel_.routing().Explain(std::move(status), [this] { return AskInstance(); });
    }
    if (status.ok() || !may_repeat_ || retry >= channel_.options().retries) return status;
    if (!restart() || !Pause(retry)) return patience_.cancelled() ? GaveUp() : status;
  }
}

Status Call::Unary(const Message& request, Message& reply) {
  return Attempt(
      [&] {
        Send(request, /*last=*/true);
        TD_TRY(Receive(reply));
        return Finish();
      },
      [] { return true; });
}

void Call::SpreadIfPossible(const v1::RunRequest& run) {
  if (!channel_.routing().spreads() || std::exchange(routed_, true)) return;
  const std::optional<std::vector<Name>> names = NamesRead(run);
  const auto ask = [this]() -> Result<std::vector<ModelStatus>> {
    v1::ListModelsResponse reply;
    TD_TRY(Ask("ListModels", /*needs_key=*/false, reply));
    std::vector<ModelStatus> models;
    for (const v1::ModelStatus& model : reply.models()) models.push_back(ReadModel(model));
    return models;
  };
  needs_key_ = !names || !channel_.routing().OnEveryReplica(*names, ask);
  trusts_folder_ = !needs_key_ && !names->empty();
}

void Call::NoteStored(const std::vector<Name>& names, bool expires) {
  channel_.routing().Stored(names, expires, [this] { return AskInstance(); });
}

Status Call::Ask(std::string_view method, bool needs_key, Message& reply) const {
  Call aside(*this, method, Effect::kReads);
  aside.needs_key_ = needs_key;
  aside.Send(google::protobuf::Empty(), /*last=*/true);
  TD_TRY(aside.Receive(reply));
  return aside.Finish();
}

Status Call::Converse(const Call& served, const Message& request, Message& reply) {
  if (stream_ == nullptr) stream_ = channel_.Start(method_, served.Headers(), patience_);
  stream_->LimitWaits(served.patience_);
  Send(request, /*last=*/false);
  Status status = Receive(reply);
  stream_->LimitWaits(patience_);
  if (!status.ok()) TD_TRY(served.CheckPatience());
  return status;
}

std::string Call::AskInstance() const {
  v1::GetServerInfoResponse reply;
  return Ask("GetServerInfo", /*needs_key=*/true, reply).ok() ? reply.instance() : "";
}

Metadata Call::Headers() const {
  const Routing& routing = channel_.routing();
  Metadata headers = options_.metadata;
  if (!routing.key().empty() && (needs_key_ || !routing.spreads()) &&
      std::ranges::count(headers, kRoutingHeader, &Metadata::value_type::first) == 0) {
    headers.emplace_back(kRoutingHeader, routing.key());
  }
  return headers;
}

bool Call::Send(const Message& message, bool last) {
  if (stream_ == nullptr) stream_ = channel_.Start(method_, Headers(), patience_);
  return stream_->Write(message.SerializeAsCord(), last);
}

Status Call::Receive(Message& message) {
  absl::Cord bytes;
  if (!stream_->Read(bytes)) {
    TD_TRY(Ended());
    return BadReply("it ends too early");
  }
  if (message.ParseFromString(bytes)) return {};
  return BadReply("it is not a ", WithPublicNames(message.GetTypeName()));
}

Status Call::Finish() {
  absl::Cord bytes;
  return stream_->Read(bytes) ? BadReply("it goes on past its end") : Ended();
}

void Call::Report(const Progress& progress) const {
  if (options_.progress) options_.progress(progress);
}

Status Call::CheckPatience() const { return patience_.exhausted() ? GaveUp() : Status(); }

Status Call::Connect() {
  TD_TRY(CheckPatience());
  const ConnectOptions& options = channel_.options();
  Patience patience = patience_;
  patience.deadline = std::min(patience.deadline, Later(options.connect_timeout));
  const Channel::State state = channel_.AwaitConnection(patience);
  if (state == Channel::State::kReady) return {};

  std::string cause = absl::StrCat(
      "no answer within ",
      Format(patience.deadline == patience_.deadline ? timeout_ : options.connect_timeout));
  if (state == Channel::State::kFailed) {
    // Only a failed call tells the cause. This one does no harm if it gets through after all.
    const std::unique_ptr<Stream> probe = channel_.Start(std::string(kHealthMethod), {}, patience);
    absl::Cord nothing;
    probe->Write(nothing, /*last=*/true);
    if (probe->Read(nothing)) return {};
    const Ending ending = probe->Finish();
    if (channel_.AwaitConnection(patience) == Channel::State::kReady) return {};
    cause = Cause(ending.message);
  }
  if (patience_.cancelled()) return GaveUp();
  return {Code::kUnavailable, absl::StrCat("cannot connect to ", options.address, ": ", cause),
          std::string(kNotConnected), options.address};
}

Status Call::Ended() {
  Ending ending = stream_->Finish();
  if (ending.code == Code::kOk) return {};
  ending.code = ReadCode(static_cast<int>(ending.code));
  if (std::optional<Status> status = ServersOwn(ending)) {
    may_repeat_ = ending.code == Code::kUnavailable;
    return *std::move(status);
  }
  if (patience_.cancelled() ||
      (ending.code == Code::kDeadlineExceeded && timeout_ != milliseconds::zero())) {
    return GaveUp();
  }
  if (ending.code != Code::kUnavailable && !WasReset(ending)) {
    if (!ending.message.empty()) return {ending.code, ending.message};
    return {ending.code, absl::StrCat(method_, " failed with ", CodeName(ending.code))};
  }
  may_repeat_ = effect_ == Effect::kReads;
  const std::string& address = channel_.options().address;
  return {Code::kUnavailable,
          absl::StrCat("lost the connection to ", address, ": ", ending.message,
                       may_repeat_ ? "" : "; the call may have taken effect"),
          std::string(kConnectionLost), address};
}

Status Call::GaveUp() const {
  if (patience_.cancelled()) return {Code::kCancelled, "the call was cancelled"};
  return {Code::kDeadlineExceeded, absl::StrCat("the call to ", channel_.options().address,
                                                " did not finish within ", Format(timeout_))};
}

// False if there is no time for another attempt.
bool Call::Pause(int retry) const {
  const int usual = std::min(100 << std::min(retry, 5), 2000);
  // Clients that were refused together must not come back together.
  absl::BitGen random;
  const Clock::time_point end =
      Clock::now() + milliseconds(absl::Uniform(random, usual * 3 / 4, usual * 5 / 4));
  if (end >= patience_.deadline) return false;
  while (Clock::now() < end && !patience_.cancelled()) {
    std::this_thread::sleep_until(std::min(end, Clock::now() + Patience::kPollInterval));
  }
  return !patience_.cancelled();
}

}  // namespace tensord::client
