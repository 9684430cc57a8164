// Errors are absl::Status values that also carry a reason and a subject for programs to act on.
#ifndef TENSORD_KERNELS_TENSOR_ERROR_H_
#define TENSORD_KERNELS_TENSOR_ERROR_H_

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"

namespace tensord {

// `reason` is a constant such as "INDEX_OUT_OF_RANGE"; docs/api.md lists them all.
absl::Status MakeError(absl::StatusCode code, std::string_view reason, std::string_view subject,
                       std::string_view message);

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// RESOURCE_EXHAUSTED: `what`, then the flag that sets the limit.
absl::Status LimitExceeded(std::string_view flag, std::string_view what);

// The name of the code when the status has no reason of its own.
std::string ErrorReason(const absl::Status& status);
std::string ErrorSubject(const absl::Status& status);

// The same error, with "`where`: " before its message.
absl::Status Within(std::string_view where, const absl::Status& status);

// A client's text for use in a message: quoted, escaped, and cut if long.
std::string Quote(std::string_view text);

// "512 bytes", "1.5 GiB".
std::string FormatBytes(uint64_t bytes);

// "; did you mean "squeeze"?", or "" if no candidate is close.
std::string Suggest(std::string_view wanted, absl::Span<const std::string_view> candidates);

}  // namespace tensord

#define TD_RETURN_IF_ERROR(expression)                                            \
  do {                                                                            \
    if (absl::Status td_status = (expression); !td_status.ok()) return td_status; \
  } while (false)

#define TD_CONCAT_INNER(a, b) a##b
#define TD_CONCAT(a, b) TD_CONCAT_INNER(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define TD_ASSIGN_OR_RETURN_INNER(result, target, expression) \
  auto result = (expression);                                 \
  if (!result.ok()) return std::move(result).status();        \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define TD_ASSIGN_OR_RETURN(target, expression) \
  TD_ASSIGN_OR_RETURN_INNER(TD_CONCAT(td_result_, __LINE__), target, expression)

#endif  // TENSORD_KERNELS_TENSOR_ERROR_H_
