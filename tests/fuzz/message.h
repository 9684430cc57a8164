// Messages as trees of fields, and changes to them that keep most of their sense.
#ifndef TENSORD_TESTS_FUZZ_MESSAGE_H_
#define TENSORD_TESTS_FUZZ_MESSAGE_H_

#include <vector>

#include "tests/fuzz/target.h"

namespace google::protobuf {
class Descriptor;
class FieldDescriptor;
}  // namespace google::protobuf

namespace tensord::fuzz {

// One value on the wire. Unlike a parsed message, a tree of them keeps the order of a map, and may
// hold a field twice or a string that is not UTF-8.
struct Field {
  const google::protobuf::FieldDescriptor* about = nullptr;  // Null for the whole message.
  uint64_t bits = 0;                                         // Of a number.
  std::string bytes;
  std::vector<Field> fields;
};

const google::protobuf::Descriptor& MessageType(std::string_view full_name);

// `wire` and `other` are serialised messages of this type, or were before they were damaged.
void MutateMessage(const google::protobuf::Descriptor& type, std::string& wire,
                   std::string_view other, Dice& dice);

// These two know the tensors of our protocol, of KServe's and of ONNX.

// Changes an element, or a dtype or a size in all the tensors that share it.
void MutateTensors(Field& message, Dice& dice);
// Repeats or cuts the bytes of each small tensor to what its dtype and shape call for.
void FitTensors(Field& message);

}  // namespace tensord::fuzz

#endif  // TENSORD_TESTS_FUZZ_MESSAGE_H_
