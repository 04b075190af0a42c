# Sourced by each script in install/. A script can be run alone, and does nothing when its program is already there.
set -euo pipefail

CI_DIR=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/driftprint-ci  # where tests/support/programs.py looks
mkdir -p "$TOOLS/bin"

# retry COMMAND...: a registry's hiccup should not fail the whole run.
retry() {
  "$@" || { sleep 15 && "$@"; } || { sleep 60 && "$@"; }
}

# from_debian PACKAGE...
from_debian() (
  installed=$(dpkg-query --show --showformat '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed || true)
  [ "$installed" -lt $# ] || exit 0
  # Tests start their own servers, so no package may start one.
  if [ ! -e /usr/sbin/policy-rc.d ]; then
    trap 'rm /usr/sbin/policy-rc.d' EXIT
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
  fi
  export DEBIAN_FRONTEND=noninteractive
  retry apt-get update -qq
  retry apt-get install -qq --yes --no-install-recommends "$@"
)

# from_conda_forge NAME SPEC...: into $TOOLS/NAME.
from_conda_forge() {
  local prefix=$TOOLS/$1
  shift
  [ "$(cat "$prefix/.specs" 2>/dev/null)" != "$*" ] || return 0
  rm -rf "$prefix"
  retry micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
  echo "$*" >"$prefix/.specs"
}

# expose NAME PROGRAM...: lets tests find these programs of $TOOLS/NAME.
expose() {
  local program
  for program in "${@:2}"; do
    ln -sf "$TOOLS/$1/bin/$program" "$TOOLS/bin/$program"
  done
}

# toolchain PROGRAM SPEC: the machine's own, or else conda-forge's.
toolchain() {
  command -v "$1" >/dev/null && return
  from_conda_forge "$1" "$2"
  expose "$1" "$1"
  PATH=$TOOLS/$1/bin:$PATH
}
