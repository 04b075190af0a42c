# The browser for the pages' tests.
source "$(dirname "$0")/../common.sh"

from_debian chromium fonts-dejavu-core
