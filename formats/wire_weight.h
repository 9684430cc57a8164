#ifndef TENSORD_FORMATS_WIRE_WEIGHT_H_
#define TENSORD_FORMATS_WIRE_WEIGHT_H_

#include <cstddef>

#include "absl/strings/cord.h"
#include "google/protobuf/descriptor.h"

namespace tensord {

// What one number of `values` takes on the wire.
inline constexpr size_t kBytesPerValue = 11;
// A message weighs at most this many times its size.
inline constexpr size_t kMostWeightPerByte = 32;

// Whether a serialised message weighs more than `limit`, found without parsing it. Its weight is
// its size without `bytes` fields, with a floor for each part, since even an empty one takes memory
// once parsed: parsing takes a few times the weight at most. A malformed one is left to the parser.
bool WeighsMoreThan(const absl::Cord& wire, const google::protobuf::Descriptor& type, size_t limit);

}  // namespace tensord

#endif  // TENSORD_FORMATS_WIRE_WEIGHT_H_
