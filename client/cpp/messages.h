// Between the public types and the messages of the wire.
#ifndef TENSORD_CLIENT_CPP_MESSAGES_H_
#define TENSORD_CLIENT_CPP_MESSAGES_H_

#include "tensord/client.h"
#include "tensord/client/v1/tensor_service.pb.h"

namespace tensord::client {

class Upload;

// `upload` decides whether the bytes go inline or in chunks.
Status WriteTensor(const Input::Data& data, Upload& upload, v1::Tensor& message);
Status WriteGraph(const Graph& graph, v1::Graph& message);
Status WriteRun(const RunRequest& request, Upload& upload, v1::RunRequest& message);

// kUnknown for a number that is no code.
Code ReadCode(int number);
Status ReadError(const v1::Error& message);
// Its size does not overflow.
Result<TensorType> ReadType(const std::string& dtype,
                            const google::protobuf::RepeatedField<int64_t>& shape);
Result<TensorInfo> ReadTensorInfo(const v1::TensorInfo& message);
// All but its outputs.
RunResult ReadRunResult(const v1::RunResponse& message);
ProgramInfo ReadProgram(const v1::ProgramInfo& message);
ModelStatus ReadModel(const v1::ModelStatus& message);
Result<OpInfo> ReadOp(const v1::OpInfo& message);
ServerInfo ReadServerInfo(const v1::GetServerInfoResponse& message);

// With messages named as in protos/, and not as in this library's copy of them.
std::string WithPublicNames(std::string_view text);

}  // namespace tensord::client

#endif  // TENSORD_CLIENT_CPP_MESSAGES_H_
