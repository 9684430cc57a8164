# shellcheck shell=bash
# `./dev install [cpu|cuda] PREFIX`: builds for every GPU, and installs what then needs no checkout.

# shellcheck source=scripts/release.sh
source "${root:?}/scripts/release.sh"

[[ $# == [12] && ! ${!#} =~ ^(-.*|cpu|cuda|)$ ]] || die "usage: ./dev install [cpu|cuda] PREFIX"
install_release "$(realpath -m "${!#}")" "${@:1:$#-1}"
