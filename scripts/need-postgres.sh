#!/bin/sh
# Makes sure that PostgreSQL 15 or later is installed, with the system's package manager.
# $1 is the program that looks for it, so that this script and the servers cannot disagree.
set -eu
find_postgres=$1

"$find_postgres" >/dev/null 2>&1 && exit 0
# Installing would not mend a wrong PGBIN.
[ -z "${PGBIN:-}" ] || exec "$find_postgres"

has() { command -v "$1" >/dev/null 2>&1; }

give_up() {
	echo "$1" >&2
	echo "Install the PostgreSQL server, version 15 or later, or set PGBIN to the directory of its initdb." >&2
	exit 1
}

as_root() {
	if [ "$(id -u)" = 0 ]; then
		"$@"
	elif has sudo; then
		sudo "$@"
	else
		give_up "That needs root, and there is no sudo."
	fi
}

with_apt() {
	as_root apt-get update -qq
	package=$(apt-cache search --names-only '^postgresql-(1[5-8])$' | cut -d' ' -f1 | sort | tail -n 1)
	[ -n "$package" ] || give_up "This system's packages are too old; the PostgreSQL project's apt repository has newer ones."
	# Debian would otherwise create a server of its own, and start it at every boot.
	no_server=/etc/postgresql-common/createcluster.d/bucketshift.conf
	as_root mkdir -p "${no_server%/*}"
	trap 'as_root rm -f "$no_server"' EXIT
	echo 'create_main_cluster = false' | as_root tee "$no_server" >/dev/null
	as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$package"
}

echo "The PostgreSQL server, version 15 or later, is not installed. Installing it." >&2
if has apt-get; then
	with_apt
elif has dnf; then
	# RHEL and its kin default to an old version. Fedora has no such module.
	as_root dnf -y -q module enable postgresql:16 2>/dev/null || true
	as_root dnf -y install postgresql-server postgresql-contrib
elif has zypper; then
	as_root zypper --non-interactive install postgresql-server postgresql-contrib
elif has pacman; then
	as_root pacman -S --needed --noconfirm postgresql
elif has apk; then
	as_root apk add postgresql postgresql-contrib
elif has brew; then
	brew install postgresql@18
else
	give_up "Found none of apt-get, dnf, zypper, pacman, apk and brew."
fi
"$find_postgres" >/dev/null
