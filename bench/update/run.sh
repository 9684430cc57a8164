# shellcheck shell=bash
# `./dev bench update [SECONDS_A_ROW [TABLE_MIB]]`: updates of a resident table, beside its readers.
# Needs memory for the table twice, 8 GiB by default. Sourced by scripts/bench.sh.

# shellcheck source=scripts/servers.sh
source "${root:?}/scripts/servers.sh"
build release tensord tensord-load
table_mib=${2:-4096}
start_server "$root/build/bin/tensord" --devices cpu --listen 127.0.0.1:0 --metrics-listen off \
  --max-memory "$((table_mib * 9 / 4 + 256))MiB"
"$root/build/bin/tensord-load" update "$server_address" "${1:-3}" "$table_mib"
