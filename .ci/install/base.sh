# What the Makefile and the tests of the installation and the manual need.
source "$(dirname "$0")/../common.sh"

from_debian curl git jq make openssl util-linux
