// Fields of serialised messages. Protobuf copies a repeated `bytes` field in and out, which raw
// tensors avoid by being taken off a request before it is parsed, and put on a reply afterwards.
#ifndef TENSORD_FORMATS_WIRE_FIELDS_H_
#define TENSORD_FORMATS_WIRE_FIELDS_H_

#include "absl/functional/function_ref.h"
#include "absl/strings/cord.h"

namespace tensord {

// Hands each length-delimited field of this number to `take`, and returns the rest of the message.
// Whatever is malformed stays in the rest, for the parser to refuse.
absl::Cord TakeFields(const absl::Cord& message, int number,
                      absl::FunctionRef<void(absl::Cord)> take);

// The last length-delimited field of this number that comes before anything malformed.
absl::Cord FindField(const absl::Cord& message, int number);

void AppendField(absl::Cord& message, int number, absl::Cord payload);

}  // namespace tensord

#endif  // TENSORD_FORMATS_WIRE_FIELDS_H_
