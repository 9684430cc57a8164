// Passing on a client::Status, and making one from the project's other errors.
#ifndef TENSORD_CLIENT_CPP_CHECK_H_
#define TENSORD_CLIENT_CPP_CHECK_H_

#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "kernels/tensor/error.h"
#include "tensord/status.h"

namespace tensord::client {

template <typename... Parts>
Status Invalid(const Parts&... parts) {
  return {Code::kInvalidArgument, absl::StrCat(parts...)};
}

template <typename... Parts>
Status BadReply(const Parts&... parts) {
  return {Code::kInternal, absl::StrCat("the server's reply is broken: ", parts...),
          std::string(kBadReply)};
}

inline Status FromAbsl(const absl::Status& status) {
  return {static_cast<Code>(status.code()), std::string(status.message())};
}

inline Status Within(std::string_view where, Status status) {
  if (!status.ok()) status.message = absl::StrCat(where, ": ", status.message);
  return status;
}

}  // namespace tensord::client

// TD_ASSIGN_OR_RETURN serves a Result as it is.
#define TD_TRY(expression)                                                                  \
  do {                                                                                      \
    if (::tensord::client::Status td_tried = (expression); !td_tried.ok()) return td_tried; \
  } while (false)

#endif  // TENSORD_CLIENT_CPP_CHECK_H_
