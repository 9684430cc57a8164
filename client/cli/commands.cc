#include "client/cli/commands.h"

#include "client/cli/terminal.h"

namespace tensord::client::cli {
namespace {

using Flags = std::vector<Flag>;
using Words = Command::Words;

Flags Join(std::initializer_list<Flags> groups) {
  Flags flags;
  for (const Flags& group : groups) flags.insert(flags.end(), group.begin(), group.end());
  return flags;
}

constexpr Flag kAllReplicas = {"all-replicas", "",
                               "Do it at each address of --address's host, or of several: A,B."};
constexpr Flag kDevice = {"device", "auto|cpu|cuda", "Where; also cuda:1."};
constexpr Flag kDurable = {"durable", "", "Have it on the server's disk before answering."};
constexpr Flag kIdle = {"idle", "TIME", "Delete what is stored after this long without use."};

Flags ReadingFlags() {
  return {
      {"dtype", "DTYPE", "Convert the files and literals to this."},
      {"shape", "SIZES", "Give them this shape, such as 2,-1."},
      {"delimiter", "TEXT", "Of a table: one character, tab, space or none."},
      {"decimal", ".|,", "Of a table: the decimal mark."},
      {"thousands", "TEXT", "Of a table: what stands between groups of digits."},
      {"missing", "NUMBER", "Of a table: what an empty cell or NA stands for."},
      {"skip-rows", "N", "Of a table: the lines before the numbers."},
      {"skip-columns", "N", "Of a table: the columns before the numbers."},
  };
}

Flags WritingFlags() {
  return {
      {"output", "FILE", "Write all results here, or repeat it for each; - is stdout.", 'o', true},
      {"format", "npy|npz|safetensors|json|csv|tsv", "Default: by the extension."},
      {"compress", "", "Deflate an .npz."},
  };
}

Flags RequestFlags() {
  return {
      {"program", "NAME", "Run this loaded program, and no operator.", 'p'},
      {"model-version", "N", "That version of it in the server's --model-dir."},
      {"graph", "JSON", "Run this graph: a file, or the JSON itself.", 'g'},
      {"select", "NAME", "An output that is wanted; may be repeated.", 0, true},
      {"store", "NAME", "Keep the next output on the server; _ returns it.", 0, true},
      {"release", "NAME", "Delete this resident tensor if the run succeeds.", 0, true},
      kIdle,
      kDurable,
      kDevice,
      {"id", "TEXT", "Appears in the server's log."},
  };
}

Flags BenchFlags() {
  return {
      {"concurrency", "N", "Calls under way at once (1).", 'c'},
      {"connections", "N", "Connections that they share (1)."},
      {"duration", "TIME", "How long to measure (5s)."},
      {"requests", "N", "Make this many calls instead.", 'n'},
      {"warmup", "TIME", "How long to call before measuring (0)."},
      {"rate", "N", "Start this many calls a second, and count the wait of late ones."},
  };
}

Flags LoadFlags() {
  return {
      kDevice,
      kDurable,
      kAllReplicas,
      {"max-batch", "N", "Runs may be joined along their first axis, up to this size."},
      {"precision", "bfloat16|float16|tf32", "Float32 products may compute in this."},
      {"weight", "NAME=@TENSOR", "Take an ONNX initializer from a resident tensor.", 0, true},
      {"weights", "PREFIX", "Take each initializer NAME from @PREFIXNAME, for all that exist."},
  };
}

void PrintFlags(std::span<const Flag> flags) {
  Table table;
  for (const Flag& flag : flags) {
    const std::string letter = flag.letter == 0 ? "    " : std::string{'-', flag.letter, ',', ' '};
    const bool long_choice = flag.value.size() > 16;
    table.push_back(
        {absl::StrCat("  ", letter, "--", flag.name, " ",
                      long_choice ? std::string_view("NAME") : flag.value),
         absl::StrCat(flag.help, long_choice ? " One of " : "", long_choice ? flag.value : "")});
  }
  PrintTable(table);
}

constexpr std::string_view kOperands = R"(An INPUT is one of:
  x.npy  w.npz:bias  -    a file (npy, npz, safetensors, JSON, CSV), a member of one, stdin
  '[3,1,4]'  -0.5  true   a literal
  int32:ids.csv           either of those with a dtype; 'int32[2,-1]:ids.csv' also with a shape
  @table                  a resident tensor
  _                       nothing, for an optional input
NAME=INPUT gives one by name, and --NAME VALUE any parameter of the operator.
`tensorctl ops OP` lists those, with an example.
)";

}  // namespace

std::span<const Flag> CommonFlags() {
  static const Flags kFlags = {
      {"address", "ADDRESS", "HOST:PORT or unix:PATH ($TENSORD_ADDRESS, localhost:50051).", 'a'},
      {"timeout", "TIME", "For each call, such as 500ms or 2m (none)."},
      {"connect-timeout", "TIME", "For a host that does not answer (10s)."},
      {"retries", "N", "Of a call that is safe to repeat (3)."},
      {"token", "TOKEN", "A bearer token ($TENSORD_TOKEN)."},
      {"token-file", "FILE", "A file that holds it."},
      {"tls", "", "Use TLS. Each flag below implies this."},
      {"tls-ca", "FILE", "Trust this authority, not the system's ($TENSORD_TLS_CA)."},
      {"tls-cert", "FILE", "This client's certificate."},
      {"tls-key", "FILE", "Its key."},
      {"tls-server-name", "NAME", "The name in the server's certificate."},
      {"routing-key", "TEXT", "A proxy keeps its calls on one replica ($TENSORD_ROUTING_KEY)."},
      {"no-routing-key", "", "Let a proxy spread even the calls that name a tensor."},
      {"shared-memory", "", "Pass large tensors through the server's --shared-memory."},
      {"shared-memory-dir", "DIR", "Where that folder is mounted here. Implies the flag above."},
      {"json", "", "Print JSON."},
      {"quiet", "", "Show no progress, notes or confirmations.", 'q'},
      {"help", "", "Print the help.", 'h'},
      {"version", "", "Print tensorctl's version."},
  };
  return kFlags;
}

std::span<const Command> Commands() {
  constexpr size_t kAny = Command::kAny;
  constexpr std::string_view kRunUsage = "OP|-p PROGRAM|-g GRAPH [INPUT...] [--PARAMETER VALUE...]";
  static const std::vector<Command> kCommands = {
      {"run", kRunUsage, "Run an operator, a graph or a program.", 0, kAny, Words::kRun,
       Join({WritingFlags(), RequestFlags(), {kAllReplicas}, ReadingFlags()}), RunCommand},
      {"explain", kRunUsage, "Show the kernels that a run would use.", 0, kAny, Words::kRun,
       Join({{{"run", "", "Run it too, and time each step."}}, RequestFlags(), ReadingFlags()}),
       ExplainCommand},
      {"bench", kRunUsage, "Repeat a run, and report its rate and latencies.", 0, kAny, Words::kRun,
       Join({BenchFlags(), RequestFlags(), ReadingFlags()}), BenchCommand},
      {"put", "NAME INPUT", "Keep a tensor on the server.", 2, 2, Words::kTensors,
       Join({{{"all", "", "Keep each tensor of the file, as NAME followed by its own name."},
              kDevice,
              kIdle,
              kDurable,
              kAllReplicas},
             ReadingFlags()}),
       PutCommand},
      {"get", "NAME...", "Print resident tensors, or write them to a file.", 1, kAny,
       Words::kTensors, WritingFlags(), GetCommand},
      {"ls",
       "[PREFIX]",
       "List resident tensors.",
       0,
       1,
       Words::kTensors,
       {kAllReplicas},
       ListCommand},
      {"rm",
       "NAME...",
       "Delete resident tensors.",
       0,
       kAny,
       Words::kTensors,
       {{"prefix", "PREFIX", "Also all whose names start with this."},
        {"force", "", "A name that does not exist is no error.", 'f'},
        kAllReplicas},
       RemoveCommand},
      {"load", "NAME MODEL.onnx|GRAPH.json", "Compile a program, to be run by name.", 2, 2,
       Words::kPrograms, LoadFlags(), LoadCommand},
      {"unload",
       "NAME...",
       "Remove programs.",
       1,
       kAny,
       Words::kPrograms,
       {kAllReplicas},
       UnloadCommand},
      {"programs",
       "[NAME]",
       "List loaded programs and their signatures.",
       0,
       1,
       Words::kPrograms,
       {kAllReplicas},
       ProgramsCommand},
      {"models",
       "",
       "List what the server found in its --model-dir.",
       0,
       0,
       Words::kNone,
       {kAllReplicas},
       ModelsCommand},
      {"reload",
       "[NAME]",
       "Have it read that folder again, or one model of it.",
       0,
       1,
       Words::kModels,
       {kAllReplicas},
       ReloadCommand},
      {"ops",
       "[OP]",
       "List the operators, or show one's help and example.",
       0,
       1,
       Words::kOps,
       {{"device", "cpu|cuda", "Only those with a kernel there."},
        {"dtype", "DTYPE", "Only those with a kernel for this."}},
       OpsCommand},
      {"info",
       "",
       "Show the server's version, devices and limits.",
       0,
       0,
       Words::kNone,
       {kAllReplicas},
       InfoCommand},
      {"health",
       "",
       "Succeed if the server is serving.",
       0,
       0,
       Words::kNone,
       {{"wait", "TIME", "Keep asking for this long, as for a server that is starting."}},
       HealthCommand},
      {"completion",
       "bash|zsh|fish",
       "Print a script that sets up completion.",
       1,
       1,
       Words::kShells,
       {},
       CompletionCommand},
      {"help",
       "[COMMAND]",
       "Print this, or a command's flags.",
       0,
       1,
       Words::kCommands,
       {},
       HelpCommand},
  };
  return kCommands;
}

void PrintHelp(const Command* command) {
  if (command == nullptr) {
    Print("usage: tensorctl COMMAND [FLAGS]\n\nCommands:\n");
    Table table;
    for (const Command& each : Commands()) {
      table.push_back({absl::StrCat("  ", each.name), std::string(each.help)});
    }
    PrintTable(table);
    Print("\nFlags of every command:\n");
    PrintFlags(CommonFlags());
    Print(R"(
Exit codes: 0 success, 1 another failure, 2 wrong usage, 3 invalid request, 4 not found,
5 unavailable, 6 timed out, 7 over a limit, 8 unsupported, 9 access denied, 10 a local file.
)");
    return;
  }
  PrintLine("usage: tensorctl ", command->name, " ", command->usage);
  Print(absl::StrCat("\n", command->help, "\n\n"));
  if (command->words == Words::kRun) Print(absl::StrCat(kOperands, "\n"));
  if (!command->flags.empty()) {
    Print("Flags:\n");
    PrintFlags(command->flags);
    Print("\n");
  }
  Print("`tensorctl help` lists the flags of every command, such as --address and --json.\n");
}

Status HelpCommand(Arguments& arguments) {
  const Command* command = nullptr;
  if (!arguments.words().empty()) {
    TD_ASSIGN_OR_RETURN(command, FindCommand(arguments.words()[0]));
  }
  PrintHelp(command);
  return {};
}

}  // namespace tensord::client::cli
