// The graph that an import builds, and the list of what it cannot build.
#ifndef TENSORD_FORMATS_ONNX_DRAFT_H_
#define TENSORD_FORMATS_ONNX_DRAFT_H_

#include <array>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_set.h"
#include "formats/program_source.h"

namespace tensord::onnx {

// What a model may need and this server lack.
enum class Lack : uint8_t { kOperator, kOpset, kFeature, kDType, kType, kExternalData };

// Every constant, of a body or a function too, becomes an input of the outermost graph, and every
// value within a body or a function gets a name of its own. So no name hides another.
class Draft {
 public:
  Draft(ProgramSource& source, int64_t max_nodes);

  // A copy that lives as long as the source.
  std::string_view Keep(std::string_view text);
  // A name unlike all that is kept so far, which must include those of the outermost graph.
  std::string_view FreshName(std::string_view hint = "");

  // `name` has been kept. Returns the input's number.
  int AddInput(std::string_view name, const Tensor* constant);
  // Null unless `name` is a constant that no run can replace.
  const Tensor* FindConstant(std::string_view name) const;
  void MarkDefault(std::string_view name) { constants_.erase(name); }
  // Makes `name` a constant with a copy of these elements.
  absl::Status AddConstant(std::string_view name, DType dtype, Dims shape, const void* elements);

  // Counts what the graph takes. Functions that call each other can stand for far more than the
  // file holds, so call Settle often: it checks the limit, and charges the source now and then.
  void Count(size_t bytes) { uncharged_ += bytes; }
  void CountNode() { ++nodes_; }
  absl::Status Settle(bool now = false);

  void Lacks(Lack lack, std::string_view what);
  // The dtype that has this number in ONNX, or else nothing and an entry in the list.
  std::optional<DType> NeedDType(int64_t number);
  // OK, or UNSUPPORTED_MODEL with the whole list.
  absl::Status Verdict() const;

 private:
  ProgramSource& source_;
  const int64_t max_nodes_;
  std::shared_ptr<absl::node_hash_set<std::string>> text_;
  absl::flat_hash_map<std::string_view, const Tensor*> constants_;
  int64_t fresh_names_ = 0;
  int64_t nodes_ = 0;
  size_t charged_ = 0;
  size_t uncharged_ = 0;
  std::array<std::set<std::string>, 6> lacks_;
};

}  // namespace tensord::onnx

#endif  // TENSORD_FORMATS_ONNX_DRAFT_H_
