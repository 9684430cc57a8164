// Errors as values. The client throws nothing of its own.
#ifndef TENSORD_CLIENT_CPP_INCLUDE_TENSORD_STATUS_H_
#define TENSORD_CLIENT_CPP_INCLUDE_TENSORD_STATUS_H_

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#define TENSORD_EXPORT __attribute__((visibility("default")))

namespace tensord::client {

// gRPC's status codes, with their numbers.
enum class Code : int {
  kOk,
  kCancelled,
  kUnknown,
  kInvalidArgument,
  kDeadlineExceeded,
  kNotFound,
  kAlreadyExists,
  kPermissionDenied,
  kResourceExhausted,
  kFailedPrecondition,
  kAborted,
  kOutOfRange,
  kUnimplemented,
  kInternal,
  kUnavailable,
  kDataLoss,
  kUnauthenticated,
};

// "NOT_FOUND".
TENSORD_EXPORT std::string_view CodeName(Code code);

// Reasons that the client itself gives.
inline constexpr std::string_view kNotConnected = "NOT_CONNECTED";      // Nothing was sent.
inline constexpr std::string_view kConnectionLost = "CONNECTION_LOST";  // It may have taken effect.
inline constexpr std::string_view kBadReply = "BAD_REPLY";              // It broke the protocol.
inline constexpr std::string_view kFileError = "FILE_ERROR";            // On this machine.
// With kFailedPrecondition: the server has none, or the two do not see the same folder.
inline constexpr std::string_view kNoSharedMemory = "NO_SHARED_MEMORY";
// With kNotFound: this client stored it, on another server than the one that it now reaches.
inline constexpr std::string_view kTensorLost = "TENSOR_LOST";
inline constexpr std::string_view kProgramLost = "PROGRAM_LOST";

struct [[nodiscard]] Status {
  bool ok() const { return code == Code::kOk; }

  Code code = Code::kOk;
  std::string message = {};
  // For programs to act on, such as "TENSOR_NOT_FOUND", and what it is about. Either may be empty.
  std::string reason = {};
  std::string subject = {};
};

// A value, or why there is none. Reading the value of a failure throws std::bad_optional_access.
template <typename T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}  // NOLINT(google-explicit-constructor)
  // `failure` must not be ok.
  Result(Status failure) : status_(std::move(failure)) {}  // NOLINT(google-explicit-constructor)

  bool ok() const { return value_.has_value(); }
  const Status& status() const { return status_; }

  T& operator*() & { return value_.value(); }
  const T& operator*() const& { return value_.value(); }
  T operator*() && { return std::move(value_).value(); }
  T* operator->() { return &value_.value(); }
  const T* operator->() const { return &value_.value(); }

 private:
  Status status_;
  std::optional<T> value_;
};

}  // namespace tensord::client

#endif  // TENSORD_CLIENT_CPP_INCLUDE_TENSORD_STATUS_H_
