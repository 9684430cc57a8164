// The calls on programs, and on the server's model folder.
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "client/cpp/call.h"
#include "client/cpp/check.h"
#include "client/cpp/messages.h"
#include "client/cpp/transfer.h"
#include "tensord/client.h"

namespace tensord::client {
namespace {

v1::LoadProgramRequest LoadRequest(const std::string& name, const LoadOptions& options) {
  v1::LoadProgramRequest request;
  request.set_name(name);
  request.set_device(options.device);
  request.set_durable(options.durable);
  request.set_max_batch(options.max_batch);
  request.set_precision(options.precision);
  request.mutable_weights()->insert(options.weights.begin(), options.weights.end());
  return request;
}

Status CannotRead(const std::string& path) {
  const std::string cause = std::generic_category().message(errno);
  return {Code::kInvalidArgument, absl::StrCat(path, ": ", cause), std::string(kFileError), path};
}

std::vector<ModelStatus> ReadModels(
    const google::protobuf::RepeatedPtrField<v1::ModelStatus>& messages) {
  std::vector<ModelStatus> models;
  for (const v1::ModelStatus& message : messages) models.push_back(ReadModel(message));
  return models;
}

}  // namespace

Result<ProgramInfo> Client::Load(const std::string& name, const Graph& graph,
                                 const LoadOptions& options, const CallOptions& call) const {
  v1::LoadProgramRequest request = LoadRequest(name, options);
  TD_TRY(WriteGraph(graph, *request.mutable_graph()));
  if (request.ByteSizeLong() > INT32_MAX) return Invalid("the graph passes 2 GiB");
  v1::LoadProgramResponse reply;
  Call load(*channel_, "LoadProgram", Effect::kChanges, call);
  TD_TRY(load.Unary(request, reply));
  load.NoteStored({{Kind::kProgram, name}});
  return ReadProgram(reply.program());
}

Result<ProgramInfo> Client::LoadOnnx(const std::string& name, const std::string& path,
                                     const LoadOptions& options, const CallOptions& call) const {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  struct stat facts = {};
  if (file == nullptr || fstat(fileno(file.get()), &facts) != 0) return CannotRead(path);
  Call load(*channel_, "LoadProgram", Effect::kChanges, call);
  v1::LoadProgramResponse reply;
  Progress progress{.sending = true, .total = static_cast<uint64_t>(facts.st_size)};
  const auto attempt = [&] {
    v1::LoadProgramRequest request = LoadRequest(name, options);
    for (bool last = false; !last; request.Clear()) {
      std::string piece(kChunkBytes, '\0');
      piece.resize(std::fread(piece.data(), 1, piece.size(), file.get()));
      if (std::ferror(file.get()) != 0) return CannotRead(path);
      last = piece.size() < kChunkBytes;
      progress.bytes += piece.size();
      if (progress.bytes == 0) {
        return Status{Code::kInvalidArgument, path + " is empty", std::string(kFileError), path};
      }
      request.set_onnx(absl::Cord(std::move(piece)));
      if (!load.Send(request, last)) break;
      load.Report(progress);
    }
    TD_TRY(load.Receive(reply));
    return load.Finish();
  };
  TD_TRY(load.Attempt(attempt, [&] {
    return std::exchange(progress.bytes, 0) == 0 || std::fseek(file.get(), 0, SEEK_SET) == 0;
  }));
  load.NoteStored({{Kind::kProgram, name}});
  return ReadProgram(reply.program());
}

Status Client::Unload(const std::string& name, const CallOptions& call) const {
  v1::UnloadProgramRequest request;
  request.set_name(name);
  v1::UnloadProgramResponse reply;
  TD_TRY(Call(*channel_, "UnloadProgram", Effect::kChanges, call).Unary(request, reply));
  channel_->routing().Removed(Kind::kProgram, {name});
  return {};
}

Result<std::vector<ProgramInfo>> Client::Programs(const CallOptions& call) const {
  v1::ListProgramsResponse reply;
  TD_TRY(Call(*channel_, "ListPrograms", Effect::kReads, call)
             .Unary(v1::ListProgramsRequest(), reply));
  std::vector<ProgramInfo> programs;
  for (const v1::ProgramInfo& program : reply.programs()) programs.push_back(ReadProgram(program));
  return programs;
}

Result<std::vector<ModelStatus>> Client::Models(const CallOptions& call) const {
  v1::ListModelsResponse reply;
  TD_TRY(Call(*channel_, "ListModels", Effect::kReads, call).Unary(v1::ListModelsRequest(), reply));
  return ReadModels(reply.models());
}

Result<std::vector<ModelStatus>> Client::ReloadModels(const std::string& name,
                                                      const CallOptions& call) const {
  v1::ReloadModelsRequest request;
  request.set_name(name);
  v1::ReloadModelsResponse reply;
  TD_TRY(Call(*channel_, "ReloadModels", Effect::kChanges, call).Unary(request, reply));
  return ReadModels(reply.models());
}

}  // namespace tensord::client
