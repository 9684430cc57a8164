#ifndef TENSORD_FORMATS_WIRE_WEIGHT_H_
#define TENSORD_FORMATS_WIRE_WEIGHT_H_

#include <cstddef>

#include "absl/strings/cord.h"
#include "google/protobuf/descriptor.h"

namespace tensord {

// What one number of `values` takes on the wire.
inline constexpr size_t kBytesPerValue = 11;
// What a parsed message is taken to hold, for each byte of its weight.
inline constexpr size_t kParsedPerWeight = 4;
// A message weighs at most this many times its size.
inline constexpr size_t kMostWeightPerByte = 32;

// The weight of a serialised message, found without parsing it; counting stops past `limit`. It is
// the size without `bytes` fields, with a floor for each part, since even an empty one takes memory
// once parsed: parsing takes a few times the weight at most. A malformed one is left to the parser.
size_t Weigh(const absl::Cord& wire, const google::protobuf::Descriptor& type, size_t limit);
bool WeighsMoreThan(const absl::Cord& wire, const google::protobuf::Descriptor& type, size_t limit);

}  // namespace tensord

#endif  // TENSORD_FORMATS_WIRE_WEIGHT_H_
