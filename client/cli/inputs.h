// From words of the command line to tensors and graphs.
#ifndef TENSORD_CLIENT_CLI_INPUTS_H_
#define TENSORD_CLIENT_CLI_INPUTS_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "client/cli/arguments.h"
#include "formats/files/reader.h"
#include "tensord/request.h"

namespace tensord::client::cli {

// A resident tensor's name, which may be written with its "@".
std::string TensorName(std::string_view word);

// "ids=x.npy" has the name "ids". Most words have none.
std::pair<std::string, std::string> SplitName(const std::string& word);

// Whether the value of a parameter stands for a tensor, rather than for itself.
bool NamesTensor(const std::string& word);

// A file of JSON, or that JSON itself. A list stands for the nodes.
Result<Graph> ReadGraph(const std::string& word);

class Inputs {
 public:
  // Who chooses the dtype of numbers that come as text, without one.
  enum class Untyped : uint8_t { kByTheirLook, kByTheirReader };

  static Result<Inputs> Create(const Arguments& arguments, Untyped untyped);

  // Prints what was assumed or skipped in a file. Its bytes are read only when they are sent.
  Result<Input::Data> Open(const std::string& word);
  // Every tensor of a file, by its name.
  Result<std::vector<Input>> OpenAll(const std::string& path);

 private:
  Result<files::TensorFile> OpenFile(const std::string& path);
  Result<Input::Data> Read(const files::TensorFile& file, const std::string& label,
                           const std::string& member, files::ReadOptions options) const;

  Untyped untyped_ = Untyped::kByTheirLook;
  bool quiet_ = false;
  bool all_replicas_ = false;
  bool reader_declares_ = false;  // A program does, so float32 is no guess there.
  files::ReadOptions options_;
  // A pipe can be opened only once.
  std::map<std::string, files::TensorFile> files_;
};

}  // namespace tensord::client::cli

#endif  // TENSORD_CLIENT_CLI_INPUTS_H_
