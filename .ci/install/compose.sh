# Docker Compose, which can check a stack without an engine.
source "$(dirname "$0")/../common.sh"

from_conda_forge compose docker-compose=5
expose compose docker-compose
