#!/bin/sh
# Before the files are unpacked, since /etc/bucketshift's belong to this group.
set -e
getent group bucketshift >/dev/null || groupadd --system bucketshift
getent passwd bucketshift >/dev/null ||
	useradd --system --gid bucketshift --home-dir /etc/bucketshift --no-create-home --shell /usr/sbin/nologin bucketshift
