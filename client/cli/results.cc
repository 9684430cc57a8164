#include "client/cli/results.h"

#include <unistd.h>

#include <filesystem>
#include <set>

#include "client/cli/terminal.h"

namespace tensord::client::cli {
namespace {

Status Written(const absl::Status& status) {
  return status.ok() ? Status() : FileError(status.message());
}

bool IsText(files::Format format) {
  return format == files::Format::kJson || format == files::Format::kCsv ||
         format == files::Format::kTsv;
}

// The same for two spellings of one file.
std::string Resolved(const std::string& path) {
  std::error_code error;
  const std::filesystem::path resolved =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
  return error ? path : resolved.string();
}

std::string StoredLine(const Output& output) {
  return absl::StrCat("stored @", output.stored_as, ": ", Describe(output.type));
}

}  // namespace

Status Results::Open(const Arguments& arguments, std::vector<std::string> names) {
  json_ = arguments.Has("json");
  quiet_ = arguments.Has("quiet");
  names_ = std::move(names);
  files::WriteOptions options{.compress = arguments.Has("compress")};
  if (arguments.Has("format")) {
    const absl::StatusOr<files::Format> format = files::ParseFormat(arguments.Text("format"));
    if (!format.ok()) return Usage("--format: ", format.status().message());
    options.format = *format;
  }
  std::vector<std::string> paths = arguments.All("output");
  // A file's writer would go past the report of each replica's outcome.
  all_replicas_ = arguments.Has("all-replicas");
  if (all_replicas_ && (!paths.empty() || options.format)) {
    return Usage("--all-replicas prints each replica's results, and takes no -o or --format");
  }
  to_files_ = !paths.empty();
  if (paths.empty() && !all_replicas_ && (json_ || options.format)) paths = {"-"};
  std::set<std::string> targets;
  for (const std::string& path : paths) {
    if (path.empty()) return Usage("-o is empty");
    if (!targets.insert(Resolved(path)).second) return Usage("-o ", path, " is given twice");
    auto writer = files::TensorWriter::Create(path, options);
    TD_TRY(Written(writer.status()));
    if ((path == "-" || path == "/dev/stdout") && isatty(STDOUT_FILENO) != 0) {
      if (!IsText((*writer)->format())) {
        return Usage(files::FormatName((*writer)->format()),
                     " is binary, and standard output is a terminal; use -o FILE or a pipe");
      }
      streams_to_terminal_ = true;
    }
    writers_.push_back(*std::move(writer));
  }
  return {};
}

Status Results::Start(std::span<const Output> outputs) {
  outputs_.assign(outputs.begin(), outputs.end());
  std::vector<files::TensorEntry> entries;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    Output& output = outputs_[i];
    if (i < names_.size()) output.name = names_[i];
    places_.push_back(entries.size());
    if (!output.stored_as.empty()) continue;
    entries.push_back({streams_to_terminal_ ? Safe(output.name) : output.name,
                       static_cast<tensord::DType>(output.type.dtype),
                       tensord::Shape(output.type.shape.begin(), output.type.shape.end())});
    if (!writers_.empty()) continue;
    TD_ASSIGN_OR_RETURN(texts_.emplace_back(), ArrayText::For(output.type));
  }
  if (entries.empty() && !to_files_) writers_.clear();
  if (writers_.empty()) return {};
  if (entries.empty()) return Usage("every output was stored, so -o has nothing to write");
  if (writers_.size() == 1) return Written(writers_[0]->Begin(std::move(entries)));
  if (writers_.size() != entries.size()) {
    return Usage("-o is given ", writers_.size(), " times, but the number of results is ",
                 entries.size(), "; give it once, or once for each");
  }
  for (size_t i = 0; i < entries.size(); ++i) TD_TRY(Written(writers_[i]->Begin({entries[i]})));
  return {};
}

Status Results::Write(size_t index, std::span<const std::byte> bytes) {
  if (writers_.empty()) {
    texts_[places_[index]].Add(bytes);
    return {};
  }
  files::TensorWriter& writer = *writers_[writers_.size() == 1 ? 0 : places_[index]];
  return Written(writer.Write({reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
}

Status Results::Finish() {
  for (const auto& writer : writers_) TD_TRY(Written(writer->Commit()));
  if (json_ || !writers_.empty()) {
    PrintStored();
    return {};
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!outputs_[i].stored_as.empty()) {
      if (!quiet_) PrintLine(StoredLine(outputs_[i]));
      continue;
    }
    if (outputs_.size() > 1) PrintLine(outputs_[i].name, ": ", Describe(outputs_[i].type));
    Print(texts_[places_[i]].ToString() + "\n");
  }
  return {};
}

// Standard output may hold a file's bytes, so it is used only if nothing was written.
void Results::PrintStored() const {
  JsonFields fields;
  for (const Output& output : outputs_) {
    if (output.stored_as.empty()) {
      if (!all_replicas_) continue;
      const std::string text = texts_[places_[&output - outputs_.data()]].ToString();
      fields.emplace_back(output.name,
                          JsonObject({{"dtype", JsonString(DTypeName(output.type.dtype))},
                                      {"shape", FormatDims(output.type.shape)},
                                      {"text", JsonString(text)}}));
      continue;
    }
    if (!writers_.empty() && !quiet_) PrintNote(StoredLine(output));
    fields.emplace_back(output.name,
                        JsonObject({{"ref", JsonString(output.stored_as)},
                                    {"dtype", JsonString(DTypeName(output.type.dtype))},
                                    {"shape", FormatDims(output.type.shape)},
                                    {"version", JsonString(absl::StrCat(output.version))}}));
  }
  if (writers_.empty()) PrintJson(fields.size() == 1 ? fields[0].second : JsonObject(fields));
}

}  // namespace tensord::client::cli
