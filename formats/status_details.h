#ifndef TENSORD_FORMATS_STATUS_DETAILS_H_
#define TENSORD_FORMATS_STATUS_DETAILS_H_

#include <string>

#include "absl/status/status.h"

namespace tensord {

// The value of a failed call's grpc-status-details-bin trailer.
std::string StatusDetails(const absl::Status& status);

}  // namespace tensord

#endif  // TENSORD_FORMATS_STATUS_DETAILS_H_
