// What each command does. commands.cc has their flags and their help.
#ifndef TENSORD_CLIENT_CLI_COMMANDS_H_
#define TENSORD_CLIENT_CLI_COMMANDS_H_

#include <span>
#include <string>

#include "client/cli/arguments.h"

namespace tensord::client::cli {

Status RunCommand(Arguments& arguments);
Status ExplainCommand(Arguments& arguments);
Status BenchCommand(Arguments& arguments);

Status PutCommand(Arguments& arguments);
Status GetCommand(Arguments& arguments);
Status ListCommand(Arguments& arguments);
Status RemoveCommand(Arguments& arguments);

Status LoadCommand(Arguments& arguments);
Status UnloadCommand(Arguments& arguments);
Status ProgramsCommand(Arguments& arguments);
Status ModelsCommand(Arguments& arguments);
Status ReloadCommand(Arguments& arguments);

Status OpsCommand(Arguments& arguments);
Status InfoCommand(Arguments& arguments);
Status HealthCommand(Arguments& arguments);

Status CompletionCommand(Arguments& arguments);
// What the scripts of that command call, as `tensorctl __complete SHELL WORDS...`.
void Complete(std::span<const std::string> words);

Status HelpCommand(Arguments& arguments);
// Of all commands if `command` is null.
void PrintHelp(const Command* command);

}  // namespace tensord::client::cli

#endif  // TENSORD_CLIENT_CLI_COMMANDS_H_
