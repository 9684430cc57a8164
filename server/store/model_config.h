// What a config.pbtxt says of a model, once it has been checked against it. Free of protobuf.
#ifndef TENSORD_SERVER_STORE_MODEL_CONFIG_H_
#define TENSORD_SERVER_STORE_MODEL_CONFIG_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kernels/tensor/dtype.h"
#include "kernels/tensor/shape.h"

namespace tensord {

struct ModelConfig {
  enum class Format : uint8_t { kNone, kNhwc, kNchw };

  // One of the model's inputs or outputs. In `dims` and `reshape` -1 is any size, and the first
  // axis is left out if max_batch_size is above 0.
  struct Value {
    std::string name;
    DType dtype = DType::kFloat32;
    Shape dims;  // As KServe's clients see it.
    // As the model has it, if that differs. Its -1s stand for those of `dims`, in order.
    std::optional<Shape> reshape;
    Format format = Format::kNone;    // Of an input. Clients lay out images by it.
    std::string label_filename;       // Of an output.
    std::vector<std::string> labels;  // The lines of that file.
  };

  std::string platform;  // Either may be empty.
  std::string backend;
  // Above 0: the first axis of all inputs and outputs is a batch, of at most this size.
  int max_batch_size = 0;
  bool takes_timeouts = false;  // Whether the `timeout` of a KServe request applies.
  // Those that the file lists, or else all, or none if the model does not declare their types.
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  std::map<std::string, std::string> parameters;  // For clients to read.
  std::vector<std::string> ignored;               // The settings that have no effect here.
};

// Applies a `reshape`, in either direction: `to`, with the sizes that `shape` has where `from` is
// free. Nothing unless `shape` fits `from` and the result has as many elements.
std::optional<Shape> Recast(Dims shape, Dims from, Shape to);

}  // namespace tensord

#endif  // TENSORD_SERVER_STORE_MODEL_CONFIG_H_
