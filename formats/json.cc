#include "formats/json.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "formats/input_file.h"
#include "google/protobuf/json/json.h"
#include "kernels/tensor/error.h"

namespace tensord {

size_t ParsedJsonBytes(std::string_view text) {
  constexpr size_t kPerItem = 96;
  constexpr size_t kPerObject = 256;
  return 2 * text.size() + kPerItem * std::ranges::count(text, ',') +
         kPerObject * (std::ranges::count(text, '{') + std::ranges::count(text, '['));
}

absl::Status ParseJson(std::string_view text, google::protobuf::Message& into) {
  into.Clear();
  absl::Status status = google::protobuf::json::JsonStringToMessage(text, &into);
  if (status.ok()) return status;
  // The parser varies its spaces, on purpose.
  std::string message(status.message());
  absl::RemoveExtraAsciiWhitespace(&message);
  return Invalid(Printable(message));
}

}  // namespace tensord
