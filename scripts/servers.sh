# shellcheck shell=bash
# Starts servers in the background, and ends them when the script exits.

server_pids=()
server_logs=$(mktemp -d)
trap 'kill "${server_pids[@]}" 2>/dev/null || true; wait; rm -rf "$server_logs"' EXIT

# start_server PROGRAM [FLAG...]: sets server_pid, server_address and server_log once it listens.
start_server() {
  server_log=$(mktemp -p "$server_logs")
  "$@" >"$server_log" 2>&1 &
  server_pid=$!
  server_pids+=("$server_pid")
  for _ in {1..200}; do
    server_address=$(sed -n 's/.*listening on //p' "$server_log")
    [[ -n $server_address ]] && return
    kill -0 "$server_pid" 2>/dev/null || break
    sleep 0.1
  done
  cat "$server_log" >&2
  echo "$1 did not start" >&2
  return 1
}
