# shellcheck shell=bash
# `./dev bench serving [SECONDS_A_ROW]`: the server beside a bare echo. Sourced by scripts/bench.sh.

# shellcheck source=scripts/servers.sh
source "${root:?}/scripts/servers.sh"
build release tensord tensord-echo tensord-load
start_server "$root/build/bin/tensord-echo"
echo_address=$server_address
start_server "$root/build/bin/tensord" --devices cpu --listen 127.0.0.1:0 --metrics-listen off
"$root/build/bin/tensord-load" serving "$server_address" "${1:-12}" "$server_pid" "$echo_address"
start_server "$root/build/bin/tensord" --devices cpu --listen "unix:$server_logs/socket" \
  --metrics-listen off --shared-memory /dev/shm
"$root/build/bin/tensord-load" shared-memory "$server_address" "${1:-12}"
