need_apt chromium chromium fonts-dejavu-core
# Only unpacked, since installing the package would start a Prometheus server.
if ! command -v promtool >/dev/null; then
	(
		cd "$CI_TOOLS"
		apt-cache show prometheus >/dev/null 2>&1 || $([ "$(id -u)" = 0 ] || echo sudo) apt-get update -qq
		apt-get download -qq prometheus
		dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x --strip-components=2 ./usr/bin/promtool
		rm prometheus_*.deb
	)
fi
make test-alerts test-web
