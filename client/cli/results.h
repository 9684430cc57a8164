// Where tensors go: to the screen, or to the files of -o.
#ifndef TENSORD_CLIENT_CLI_RESULTS_H_
#define TENSORD_CLIENT_CLI_RESULTS_H_

#include <memory>
#include <string>
#include <vector>

#include "client/cli/arguments.h"
#include "client/cli/array_text.h"
#include "formats/files/writer.h"

namespace tensord::client::cli {

// No file changes before Finish.
class Results final : public Sink {
 public:
  // Fails at once if a file cannot be written. `names`, if any, replace those of the outputs.
  Status Open(const Arguments& arguments, std::vector<std::string> names = {});

  bool wants_progress() const { return !quiet_ && !streams_to_terminal_; }
  Status Start(std::span<const Output> outputs) override;
  Status Write(size_t index, std::span<const std::byte> bytes) override;
  // Once the call has succeeded.
  Status Finish();

 private:
  void PrintStored() const;

  bool json_ = false;
  bool quiet_ = false;
  bool all_replicas_ = false;
  bool to_files_ = false;
  bool streams_to_terminal_ = false;
  std::vector<std::string> names_;
  std::vector<Output> outputs_;
  // Each output's place among those that were not stored.
  std::vector<size_t> places_;
  // One for all, one for each, or none: there is then a text for each.
  std::vector<std::unique_ptr<files::TensorWriter>> writers_;
  std::vector<ArrayText> texts_;
};

// Takes results, and keeps nothing.
class Discard final : public Sink {
 public:
  Status Start(std::span<const Output> /*outputs*/) override { return {}; }
  Status Write(size_t /*index*/, std::span<const std::byte> /*bytes*/) override { return {}; }
};

}  // namespace tensord::client::cli

#endif  // TENSORD_CLIENT_CLI_RESULTS_H_
