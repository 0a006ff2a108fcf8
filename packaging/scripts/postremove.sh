#!/bin/sh
# The user stays, since files that were not the package's may belong to it.
[ ! -d /run/systemd/system ] || systemctl daemon-reload
exit 0
