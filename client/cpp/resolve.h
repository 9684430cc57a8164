#ifndef TENSORD_CLIENT_CPP_RESOLVE_H_
#define TENSORD_CLIENT_CPP_RESOLVE_H_

#include <string>
#include <vector>

#include "tensord/status.h"

namespace tensord::client {

// Of "HOST:PORT", without the brackets of an IPv6 address.
std::string HostOf(const std::string& address);

// Each "IP:PORT" of a well-formed "HOST:PORT", sorted. Only those of IPv4 if there are any, as a
// pod with an address of each family must not get an update twice.
Result<std::vector<std::string>> Resolve(const std::string& address);

}  // namespace tensord::client

#endif  // TENSORD_CLIENT_CPP_RESOLVE_H_
