#include "client/cli/arguments.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"

namespace tensord::client::cli {
namespace {

// "-" is standard input, and "-3" and "-inf" are numbers.
bool IsFlag(std::string_view word) {
  double number = 0;
  return word.size() > 1 && word[0] == '-' && !word.starts_with("-:") &&
         !absl::SimpleAtod(word, &number);
}

std::vector<const Flag*> FlagsOf(const Command* command) {
  std::vector<const Flag*> flags;
  if (command != nullptr) {
    for (const Flag& flag : command->flags) flags.push_back(&flag);
  }
  for (const Flag& flag : CommonFlags()) flags.push_back(&flag);
  return flags;
}

Status NoSuchFlag(const Command* command, std::string_view word) {
  std::vector<std::string> names;
  for (const Flag* flag : FlagsOf(command)) names.push_back(absl::StrCat("--", flag->name));
  const std::vector<std::string_view> views(names.begin(), names.end());
  if (command == nullptr) return Usage(Quote(word), " is no flag that may come before the command");
  if (command->words == Command::Words::kRun && !word.starts_with("--")) {
    return Usage(command->name, " has no flag ", Quote(word),
                 "; a parameter takes two dashes: ", Quote(absl::StrCat("-", word)));
  }
  return Usage(command->name, " has no flag ", Quote(word), Suggest(word, views));
}

}  // namespace

Result<const Command*> FindCommand(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Command& command : Commands()) {
    if (command.name == name) return &command;
    names.push_back(command.name);
  }
  const std::string nearest = Suggest(name, names);
  return Usage("there is no command ", Quote(name),
               nearest.empty() ? "; `tensorctl help` lists them" : nearest);
}

Status Arguments::Parse(std::span<const std::string> words) {
  bool flags_ended = false;
  for (size_t next = 0; next < words.size();) {
    const std::string& word = words[next];
    if (!flags_ended && word != "--" && IsFlag(word)) {
      TD_TRY(ParseFlag(words, next));
      continue;
    }
    ++next;
    if (!flags_ended && word == "--") {
      flags_ended = true;
    } else if (command_ == nullptr) {
      TD_ASSIGN_OR_RETURN(command_, FindCommand(word));
    } else {
      words_.push_back(word);
    }
  }
  return {};
}

Status Arguments::ParseFlag(std::span<const std::string> words, size_t& next) {
  const std::string_view word = words[next++];
  const bool is_long = word.starts_with("--");
  const std::string_view spelling = word.substr(0, is_long ? word.find('=') : 2);
  const Flag* flag = is_long ? FindFlag(spelling.substr(2)) : nullptr;
  for (const Flag* candidate : FlagsOf(command_)) {
    if (spelling.size() == 2 && candidate->letter == spelling[1]) flag = candidate;
  }
  const bool takes_parameters = command_ != nullptr && command_->words == Command::Words::kRun;
  if (flag == nullptr && !(takes_parameters && is_long && spelling.size() > 2)) {
    return NoSuchFlag(command_, is_long ? spelling : word);
  }
  const std::string name(flag == nullptr ? spelling.substr(2) : flag->name);

  std::string value;
  if (flag != nullptr && flag->value.empty()) {
    if (spelling != word) return Usage("--", name, " takes no value");
  } else if (spelling != word) {
    value = absl::StripPrefix(word.substr(spelling.size()), "=");
  } else if (next < words.size() && !words[next].starts_with("--")) {
    value = words[next++];
  } else {
    if (next == words.size()) unfinished_ = name;
    return Usage(spelling, " needs a value", flag == nullptr ? ", even if that is true" : "");
  }
  std::vector<Setting>& settings = flag == nullptr ? parameters_ : flags_;
  if ((flag == nullptr || !flag->repeats) &&
      std::ranges::count(settings, name, &Setting::first) != 0) {
    return Usage("--", name, " is given twice");
  }
  settings.emplace_back(name, std::move(value));
  return {};
}

const Flag* Arguments::FindFlag(std::string_view name) const {
  for (const Flag* flag : FlagsOf(command_)) {
    if (flag->name == name) return flag;
  }
  return nullptr;
}

std::vector<std::string> Arguments::All(std::string_view flag) const {
  std::vector<std::string> values;
  for (const auto& [name, value] : flags_) {
    if (name == flag) values.push_back(value);
  }
  return values;
}

std::string Arguments::Text(std::string_view flag) const { return Has(flag) ? All(flag)[0] : ""; }

Result<int64_t> Arguments::Integer(std::string_view flag, int64_t otherwise, int64_t least,
                                   int64_t most) const {
  if (!Has(flag)) return otherwise;
  int64_t number = 0;
  if (absl::SimpleAtoi(Text(flag), &number) && number >= least && number <= most) return number;
  return Usage("--", flag, " is ", Quote(Text(flag)), ", but must be a whole number from ", least,
               " to ", most);
}

Result<std::chrono::milliseconds> Arguments::Time(std::string_view flag,
                                                  std::chrono::milliseconds otherwise) const {
  if (!Has(flag)) return otherwise;
  absl::Duration time;
  const bool parsed =
      absl::ParseDuration(Text(flag), &time) || absl::ParseDuration(Text(flag) + "s", &time);
  if (!parsed || time < absl::ZeroDuration() || time > absl::Seconds(UINT32_MAX)) {
    return Usage("--", flag, " is ", Quote(Text(flag)), ", but must be a time such as 500ms or 2m");
  }
  return absl::ToChronoMilliseconds(absl::Ceil(time, absl::Milliseconds(1)));
}

void Arguments::Yield(std::string_view flag) {
  const auto found = std::ranges::find(flags_, flag, &Setting::first);
  if (found == flags_.end()) return;
  parameters_.push_back(std::move(*found));
  flags_.erase(found);
}

}  // namespace tensord::client::cli
