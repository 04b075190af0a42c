# Prometheus, promtool and Alertmanager.
source "$(dirname "$0")/../common.sh"

from_debian prometheus prometheus-alertmanager
