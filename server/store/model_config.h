// What a config.pbtxt says of a model, once it has been checked against it. Free of protobuf.
#ifndef TENSORD_SERVER_STORE_MODEL_CONFIG_H_
#define TENSORD_SERVER_STORE_MODEL_CONFIG_H_

#include <optional>
#include <string>
#include <vector>

#include "kernels/tensor/dtype.h"
#include "kernels/tensor/shape.h"

namespace tensord {

struct ModelConfig {
  // One of the model's inputs or outputs. In `dims` and `reshape` -1 is any size, and the first
  // axis is left out if max_batch_size is above 0.
  struct Value {
    std::string name;
    DType dtype = DType::kFloat32;
    Shape dims;  // As KServe's clients see it.
    // As the model has it, if that differs. Its -1s stand for those of `dims`, in order.
    std::optional<Shape> reshape;
    std::string label_filename;       // Of an output.
    std::vector<std::string> labels;  // The lines of that file.
  };

  std::string platform;  // Either may be empty.
  std::string backend;
  // Above 0: the first axis of all inputs and outputs is a batch, of at most this size.
  int max_batch_size = 0;
  // Those that the file lists, which may be none. The model's signature describes the others.
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  std::vector<std::string> ignored;  // The settings that have no effect here.
};

}  // namespace tensord

#endif  // TENSORD_SERVER_STORE_MODEL_CONFIG_H_
