# Node.js, for evaluators written in JavaScript and for Grafana's libraries.
source "$(dirname "$0")/../common.sh"

toolchain node nodejs=26
