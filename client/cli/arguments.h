// The command line. One table of commands and flags feeds the parser, the help and completion.
#ifndef TENSORD_CLIENT_CLI_ARGUMENTS_H_
#define TENSORD_CLIENT_CLI_ARGUMENTS_H_

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "client/cpp/check.h"
#include "tensord/client.h"

namespace tensord::client::cli {

// Reasons of tensorctl's own, beside kFileError.
inline constexpr std::string_view kUsage = "USAGE";

template <typename... Parts>
Status Usage(const Parts&... parts) {
  return {Code::kInvalidArgument, absl::StrCat(parts...), std::string(kUsage)};
}

template <typename... Parts>
Status FileError(const Parts&... parts) {
  return {Code::kInvalidArgument, absl::StrCat(parts...), std::string(kFileError)};
}

struct Flag {
  std::string_view name;
  // What its value is called in the help, or its choices between bars. Empty for a switch.
  std::string_view value;
  std::string_view help;
  char letter = 0;
  bool repeats = false;
};

class Arguments;

struct Command {
  // What the words after the command are, for completion.
  enum class Words : uint8_t {
    kNone,
    kRun,
    kTensors,
    kPrograms,
    kModels,
    kOps,
    kCommands,
    kShells
  };
  static constexpr size_t kAny = SIZE_MAX;

  std::string_view name;
  std::string_view usage;
  std::string_view help;
  size_t fewest_words = 0;
  size_t most_words = 0;
  // With kRun, a flag that is not listed is a parameter of what is run.
  Words words = Words::kNone;
  std::vector<Flag> flags;
  Status (*run)(Arguments&) = nullptr;
};

std::span<const Command> Commands();
// Those that every command takes.
std::span<const Flag> CommonFlags();
Result<const Command*> FindCommand(std::string_view name);

class Arguments {
 public:
  using Setting = std::pair<std::string, std::string>;

  // On failure it holds what came before the mistake.
  Status Parse(std::span<const std::string> words);

  const Command* command() const { return command_; }
  // What is neither the command, a flag nor a flag's value.
  const std::vector<std::string>& words() const { return words_; }
  const std::vector<Setting>& parameters() const { return parameters_; }
  // The last word, without its dashes, if that is a flag that lacks its value.
  const std::string& unfinished() const { return unfinished_; }
  const Flag* FindFlag(std::string_view name) const;

  bool Has(std::string_view flag) const { return !All(flag).empty(); }
  // Empty if it was not given.
  std::string Text(std::string_view flag) const;
  std::vector<std::string> All(std::string_view flag) const;
  Result<int64_t> Integer(std::string_view flag, int64_t otherwise, int64_t least,
                          int64_t most) const;
  // Takes "500ms", "1m30s", or a number of seconds.
  Result<std::chrono::milliseconds> Time(std::string_view flag,
                                         std::chrono::milliseconds otherwise) const;

  // Makes a flag that was given into a parameter of the same name.
  void Yield(std::string_view flag);

  // With --all-replicas: the one whose turn it is, in place of --address.
  const std::optional<Client>& replica() const { return replica_; }
  void set_replica(const Client& replica) { replica_ = replica; }

 private:
  Status ParseFlag(std::span<const std::string> words, size_t& next);

  const Command* command_ = nullptr;
  std::vector<std::string> words_;
  std::vector<Setting> flags_;
  std::vector<Setting> parameters_;
  std::string unfinished_;
  std::optional<Client> replica_;
};

}  // namespace tensord::client::cli

#endif  // TENSORD_CLIENT_CLI_ARGUMENTS_H_
