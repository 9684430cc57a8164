#include "client/cpp/resolve.h"

#include <netdb.h>

#include <array>
#include <memory>
#include <set>

#include "absl/strings/str_cat.h"

namespace tensord::client {

std::string HostOf(const std::string& address) {
  const std::string host = address.substr(0, address.rfind(':'));
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

Result<std::vector<std::string>> Resolve(const std::string& address) {
  const auto failure = [&](int error) {
    return Status{Code::kUnavailable,
                  absl::StrCat("cannot find the replicas of ", address, ": ", gai_strerror(error)),
                  std::string(kNotConnected), address};
  };
  const std::string port = address.substr(address.rfind(':'));
  addrinfo wanted = {};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(HostOf(address).c_str(), nullptr, &wanted, &first)) {
    return failure(error);
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::set<std::string> v4;
  std::set<std::string> v6;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    std::array<char, NI_MAXHOST> ip = {};
    if (const int error = getnameinfo(each->ai_addr, each->ai_addrlen, ip.data(), ip.size(),
                                      nullptr, 0, NI_NUMERICHOST)) {
      return failure(error);
    }
    if (each->ai_family == AF_INET) {
      v4.insert(absl::StrCat(ip.data(), port));
    } else {
      v6.insert(absl::StrCat("[", ip.data(), "]", port));
    }
  }
  const std::set<std::string>& found = v4.empty() ? v6 : v4;
  return std::vector<std::string>(found.begin(), found.end());
}

}  // namespace tensord::client
