need_apt chromium chromium fonts-dejavu-core
need_conda promtool prometheus
make test-web test-alerts
