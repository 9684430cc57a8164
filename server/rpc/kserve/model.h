// A program as KServe's clients see it.
#ifndef TENSORD_SERVER_RPC_KSERVE_MODEL_H_
#define TENSORD_SERVER_RPC_KSERVE_MODEL_H_

#include "server/store/program.h"
#include "server/store/programs.h"

namespace tensord::kserve {

// 0 for an empty one, which asks for the highest.
absl::StatusOr<int64_t> ReadVersion(std::string_view version);

absl::StatusOr<ProgramPtr> FindModel(const Programs& programs, const Scope& scope,
                                     std::string_view name, std::string_view version);

// The program outlives it.
class Model {
 public:
  explicit Model(const Program& program);

  const Program& program() const { return program_; }
  // Above 0 if the first axis of each output, and of each input without a default, is a batch.
  int max_batch_size() const { return max_batch_size_; }

  // Those that clients are told of, as places in the program's: what config.pbtxt lists, in its
  // order. Inputs that it leaves out follow unless they have a default; outputs only if it has
  // none.
  using Places = absl::InlinedVector<int, 4>;
  Places PublicInputs() const;
  Places PublicOutputs() const;

  // What its config.pbtxt says of one; null if nothing.
  const ModelConfig::Value* InputConfig(std::string_view name) const;
  const ModelConfig::Value* OutputConfig(std::string_view name) const;

  // What clients are told, with the batch axis. -1 is any size, and [-1] also any rank.
  Shape PublicShape(const ValueSpec& spec, const ModelConfig::Value* config) const;

  // Hold a shape to the config, and apply its `reshape`: from the client's to the program's, and
  // back.
  absl::StatusOr<Shape> InputShape(std::string_view name, Dims sent) const;
  absl::StatusOr<Shape> OutputShape(std::string_view name, Dims computed) const;

 private:
  Shape WithBatch(Dims dims) const;

  const Program& program_;
  const int max_batch_size_;
};

}  // namespace tensord::kserve

#endif  // TENSORD_SERVER_RPC_KSERVE_MODEL_H_
