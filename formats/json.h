// Messages in protobuf's JSON.
#ifndef TENSORD_FORMATS_JSON_H_
#define TENSORD_FORMATS_JSON_H_

#include <string_view>

#include "absl/status/status.h"
#include "google/protobuf/message.h"

namespace tensord {

// About the most that ParseJson takes for this text.
size_t ParsedJsonBytes(std::string_view text);

// An unknown field is an error, which gives the line and the column.
absl::Status ParseJson(std::string_view text, google::protobuf::Message& into);

}  // namespace tensord

#endif  // TENSORD_FORMATS_JSON_H_
