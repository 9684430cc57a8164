// Completion. The shells' scripts only pass the line on, and offer files where this finds nothing.
#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "client/cli/commands.h"
#include "client/cli/connect.h"
#include "client/cli/inputs.h"
#include "client/cli/terminal.h"

namespace tensord::client::cli {
namespace {

using Words = Command::Words;

constexpr std::string_view kBash = R"sh(_tensorctl() {
  mapfile -t COMPREPLY < <("${1/#\~/$HOME}" __complete bash "${COMP_LINE:0:COMP_POINT}" "$2" 2>/dev/null)
}
complete -o default -F _tensorctl tensorctl
)sh";

constexpr std::string_view kZsh = R"sh(#compdef tensorctl
_tensorctl() {
  local -a found
  found=(${(f)"$(${(Q)words[1]} __complete words "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _tensorctl ]]; then _tensorctl "$@"; else compdef _tensorctl tensorctl; fi
)sh";

constexpr std::string_view kFish = R"sh(function __tensorctl_find
    set -l before (commandline -opc)
    set -l current (commandline -ct | string unescape)
    set -g __tensorctl_found ($before[1] __complete words $before[2..] "$current" 2>/dev/null)
    set -q __tensorctl_found[1]
end
complete -c tensorctl -n __tensorctl_find -f -a '$__tensorctl_found'
)sh";

class Completer {
 public:
  // A server that is away must not hold up the prompt, so it gets a second, and errors are dropped.
  explicit Completer(std::span<const std::string> before) {
    const Status parsed = arguments_.Parse(before);
    Result<ConnectOptions> options = ReadConnectOptions(arguments_);
    // After a mistake, a later --address has not been read.
    if (!options.ok() || (!parsed.ok() && arguments_.unfinished().empty())) return;
    options->timeout = std::chrono::seconds(1);
    options->retries = 0;
    if (const Result<Client> client = Connect(*options); client.ok()) client_ = *client;
  }

  std::set<std::string> Find(const std::string& word) {
    word_ = word;
    const size_t equals = word.find('=');
    if (!arguments_.unfinished().empty()) {
      AddValues(arguments_.unfinished());
    } else if (word.starts_with("--") && equals != std::string::npos) {
      lead_ = word.substr(0, equals + 1);
      AddValues(word.substr(2, equals - 2));
    } else if (word.starts_with('-')) {
      AddFlags();
    } else {
      AddWords();
    }
    return found_;
  }

 private:
  std::string_view typed() const { return std::string_view(word_).substr(lead_.size()); }

  void Add(std::string_view candidate) {
    if (candidate.starts_with(typed()) && Safe(candidate) == candidate) {
      found_.insert(absl::StrCat(lead_, candidate));
    }
  }

  template <typename Named>
  void AddNames(const Result<std::vector<Named>>& list, std::string_view mark = "") {
    if (!list.ok()) return;
    for (const Named& item : *list) Add(absl::StrCat(mark, item.name));
  }

  void AddTensors() {
    if (client_) AddNames(client_->List(TensorName(typed())), typed().starts_with('@') ? "@" : "");
  }

  // The parameters of what is run, each after "--", or else its outputs.
  void AddSignature(bool outputs) {
    if (!client_) return;
    if (arguments_.Has("program")) {
      const Result<std::vector<ProgramInfo>> programs = client_->Programs();
      if (!programs.ok()) return;
      const auto program =
          std::ranges::find(*programs, arguments_.Text("program"), &ProgramInfo::name);
      if (program == programs->end()) return;
      for (const Parameter& each : outputs ? program->outputs : program->inputs) {
        Add(outputs ? each.name : "--" + each.name);
      }
    } else if (!arguments_.Has("graph") && !arguments_.words().empty()) {
      const Result<std::vector<OpInfo>> ops = client_->Ops({.op = arguments_.words()[0]});
      if (!ops.ok() || ops->empty()) return;
      if (outputs) {
        for (const std::string& name : ops->front().outputs) {
          if (name != "...") Add(name);
        }
      } else {
        for (const OpInfo::Argument& each : ops->front().parameters) Add("--" + each.name);
      }
    }
  }

  void AddFlags() {
    for (const Flag& flag : CommonFlags()) Add(absl::StrCat("--", flag.name));
    const Command* const command = arguments_.command();
    if (command == nullptr) return;
    for (const Flag& flag : command->flags) Add(absl::StrCat("--", flag.name));
    if (command->words == Words::kRun) AddSignature(/*outputs=*/false);
  }

  void AddValues(std::string_view name) {
    const Flag* const flag = arguments_.FindFlag(name);
    if (typed().starts_with('@') || name == "store" || name == "release" || name == "prefix") {
      AddTensors();
    } else if (name == "program") {
      if (client_) AddNames(client_->Programs());
    } else if (name == "select") {
      AddSignature(/*outputs=*/true);
    } else if (name == "dtype" || name == "to") {
      for (const tensord::DType dtype : kAllDTypes) Add(tensord::DTypeName(dtype));
    } else if (flag != nullptr && absl::StrContains(flag->value, '|')) {
      for (const std::string_view choice : absl::StrSplit(flag->value, '|')) Add(choice);
    }
  }

  void AddWords() {
    const Command* const command = arguments_.command();
    const size_t count = arguments_.words().size();
    if (command != nullptr && count >= command->most_words) return;
    Words words = command == nullptr ? Words::kCommands : command->words;
    const bool is_input = words == Words::kRun
                              ? count != 0 || arguments_.Has("program") || arguments_.Has("graph")
                              : command != nullptr && command->most_words == 2 && count == 1;
    if (is_input) {
      if (const std::string name = SplitName(word_).first; !name.empty()) lead_ = name + "=";
      words = typed().starts_with('@') ? Words::kTensors : Words::kNone;
    }
    if (words == Words::kCommands) {
      for (const Command& each : Commands()) Add(each.name);
    } else if (words == Words::kShells) {
      for (const std::string_view shell : {"bash", "zsh", "fish"}) Add(shell);
    } else if (words == Words::kTensors) {
      AddTensors();
    } else if (client_ && (words == Words::kRun || words == Words::kOps)) {
      AddNames(client_->Ops());
    } else if (client_ && words == Words::kPrograms) {
      AddNames(client_->Programs());
    } else if (client_ && words == Words::kModels) {
      AddNames(client_->Models());
    }
  }

  Arguments arguments_;
  std::optional<Client> client_;
  std::string word_;
  std::string lead_;  // The part of the word that stays, such as "--store=".
  std::set<std::string> found_;
};

struct Line {
  std::vector<std::string> words = {""};
  char open_quote = 0;
};

// Bash hands over the line as typed, since its own words are also cut at "@", "=" and ":".
Line SplitLine(std::string_view text) {
  Line line;
  bool begun = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (line.open_quote == 0 && absl::ascii_isspace(c)) {
      if (std::exchange(begun, false)) line.words.emplace_back();
      continue;
    }
    begun = true;
    if (c == '\\' && line.open_quote != '\'') {
      if (++i < text.size()) line.words.back() += text[i];
    } else if (c == line.open_quote) {
      line.open_quote = 0;
    } else if (line.open_quote == 0 && (c == '\'' || c == '"')) {
      line.open_quote = c;
    } else {
      line.words.back() += c;
    }
  }
  return line;
}

// Bash replaces only `piece`, the end of the last word, and quotes nothing: a name from the server
// must not become a command.
void CompleteForBash(std::string_view text, std::string_view piece) {
  const Line line = SplitLine(text);
  if (line.words.size() < 2 || !text.ends_with(piece)) return;
  const size_t kept = SplitLine(text.substr(0, text.size() - piece.size())).words.back().size();
  Completer completer(std::span(line.words).subspan(1, line.words.size() - 2));
  for (const std::string& found : completer.Find(line.words.back())) {
    const std::string_view rest = std::string_view(found).substr(std::min(kept, found.size()));
    if (line.open_quote != 0) {
      if (rest.find_first_of(line.open_quote == '"' ? "\"$`\\!" : "'") == rest.npos)
        PrintLine(rest);
      continue;
    }
    std::string escaped;
    for (const char c : rest) {
      if (absl::ascii_isascii(c) && !absl::ascii_isalnum(c) &&
          !absl::StrContains("_-./:,@=+%", c)) {
        escaped += '\\';
      }
      escaped += c;
    }
    PrintLine(escaped);
  }
}

}  // namespace

Status CompletionCommand(Arguments& arguments) {
  const std::string& shell = arguments.words()[0];
  if (shell != "bash" && shell != "zsh" && shell != "fish") {
    return Usage("the shell is ", Quote(shell), ", but must be bash, zsh or fish");
  }
  Print(shell == "bash" ? kBash : shell == "zsh" ? kZsh : kFish);
  return {};
}

void Complete(std::span<const std::string> words) {
  if (words.size() == 3 && words[0] == "bash") return CompleteForBash(words[1], words[2]);
  if (words.size() < 2) return;
  Completer completer(words.subspan(1, words.size() - 2));
  for (const std::string& found : completer.Find(words.back())) PrintLine(found);
}

}  // namespace tensord::client::cli
