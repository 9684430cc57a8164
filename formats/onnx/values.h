// The tensors, attributes and declared types of a model.
#ifndef TENSORD_FORMATS_ONNX_VALUES_H_
#define TENSORD_FORMATS_ONNX_VALUES_H_

#include "absl/container/flat_hash_set.h"
#include "formats/onnx/draft.h"
#include "formats/onnx/import.h"
#include "tensord/onnx/v1/model.pb.h"

namespace tensord::onnx {

// A name from the file, fit for a message: bare if it is plain, and else quoted.
std::string Shown(std::string_view name);

// What the server lacks is no error here: it goes on the draft's list, and the import goes on.
class ValueReader {
 public:
  // All outlive it. `files` is null unless the model is on disk.
  ValueReader(const Weights& weights, const Files* files, Draft& draft, ProgramSource& source)
      : weights_(weights), files_(files), draft_(draft), source_(source) {}

  // Adds an input to the graph, a constant or a ref, and returns its number.
  absl::StatusOr<int> AddTensor(std::string_view name, const v1::Tensor& message);
  // The same for the value of a Constant node.
  absl::Status AddConstant(std::string_view name, const v1::Attribute& value);
  // Of an attribute that is not one tensor or one graph.
  absl::StatusOr<Literal> ReadLiteral(const v1::Attribute& attribute);
  absl::StatusOr<ValueSpec> ReadSpec(const v1::Value& value);

  // Fails if `weights` has a name that no tensor had.
  absl::Status CheckWeightsUsed() const;

 private:
  const Weights& weights_;
  const Files* const files_;
  Draft& draft_;
  ProgramSource& source_;
  absl::flat_hash_set<std::string_view> tensor_names_;
  // A function's constants are read once, however often it is called.
  absl::flat_hash_map<const v1::Tensor*, const Tensor*> read_;
};

}  // namespace tensord::onnx

#endif  // TENSORD_FORMATS_ONNX_VALUES_H_
