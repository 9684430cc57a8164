// Server reflection, v1 and v1alpha. gRPC's own lists only services that were registered with it,
// which those of the generic API are not.
#include "absl/container/flat_hash_set.h"
#include "google/protobuf/descriptor.pb.h"
#include "grpc/reflection/v1/reflection.pb.h"
#include "server/rpc/messages.h"

namespace tensord {
namespace {

using google::protobuf::DescriptorPool;
using google::protobuf::FileDescriptor;
using grpc::reflection::v1::ServerReflectionRequest;
using grpc::reflection::v1::ServerReflectionResponse;

constexpr std::array kServices = {"grpc.health.v1.Health", "grpc.reflection.v1.ServerReflection",
                                  "grpc.reflection.v1alpha.ServerReflection",
                                  "inference.GRPCInferenceService", "tensord.v1.TensorService"};

// The messages of an ONNX file and a config.pbtxt are in the pool too, but no method takes them.
bool IsServed(const FileDescriptor* file) {
  return file != nullptr && !file->package().starts_with("tensord.onnx.") &&
         !file->package().starts_with("tensord.triton.");
}

void AddFile(const FileDescriptor& file, absl::flat_hash_set<const FileDescriptor*>& added,
             ServerReflectionResponse& response) {
  if (!added.insert(&file).second) return;
  google::protobuf::FileDescriptorProto proto;
  file.CopyTo(&proto);
  file.CopyJsonNameTo(&proto);
  response.mutable_file_descriptor_response()->add_file_descriptor_proto(proto.SerializeAsString());
  for (int i = 0; i < file.dependency_count(); ++i) AddFile(*file.dependency(i), added, response);
}

// Returns whether what was asked for exists.
bool Answer(const ServerReflectionRequest& request, ServerReflectionResponse& response) {
  const DescriptorPool& pool = *DescriptorPool::generated_pool();
  const FileDescriptor* file = nullptr;
  switch (request.message_request_case()) {
    case ServerReflectionRequest::kListServices:
      for (const char* name : kServices) {
        response.mutable_list_services_response()->add_service()->set_name(name);
      }
      return true;
    case ServerReflectionRequest::kAllExtensionNumbersOfType: {
      const std::string& type = request.all_extension_numbers_of_type();
      response.mutable_all_extension_numbers_response()->set_base_type_name(type);
      const auto* message = pool.FindMessageTypeByName(type);
      return message != nullptr && IsServed(message->file());
    }
    case ServerReflectionRequest::kFileByFilename:
      file = pool.FindFileByName(request.file_by_filename());
      break;
    case ServerReflectionRequest::kFileContainingSymbol: {
      // The pool finds a method only once its file has been loaded.
      const std::string& symbol = request.file_containing_symbol();
      for (const char* name : kServices) (void)pool.FindServiceByName(name);
      file = pool.FindFileContainingSymbol(symbol);
      break;
    }
    default: break;
  }
  absl::flat_hash_set<const FileDescriptor*> added;
  if (IsServed(file)) AddFile(*file, added, response);
  return IsServed(file);
}

}  // namespace

Task<absl::Status> HandleReflection(Service& service, Call& call) {
  constexpr size_t kLongestRequest = 4096;
  for (;;) {
    ServerReflectionRequest request;
    TD_CO_ASSIGN_OR_RETURN(const std::optional<size_t> size,
                           co_await Receive(service, call, Call::Wait::kIdle, request));
    if (!size) co_return absl::OkStatus();
    if (*size > kLongestRequest) co_return Invalid("no name that reflection knows is that long");
    ServerReflectionResponse response;
    response.set_valid_host(request.host());
    *response.mutable_original_request() = request;
    if (!Answer(request, response)) {
      response.mutable_error_response()->set_error_code(
          static_cast<int>(absl::StatusCode::kNotFound));
      response.mutable_error_response()->set_error_message("there is no such file or symbol");
    }
    call.Write(Serialize(response));
    TD_CO_RETURN_IF_ERROR(co_await Backlog(call, 0));
  }
}

}  // namespace tensord
