# Sources are relative to the directory that dist.sh prepares.
name: bucketshift
version: ${VERSION}
arch: ${ARCH}
platform: linux
section: database
priority: optional
maintainer: The bucketshift authors
license: MIT AND Apache-2.0
description: |-
  Move a tenant between PostgreSQL servers while the application keeps writing
  bucketshift copies one bucket of rows to another server, follows its changes,
  compares both copies, and cuts over in one short pause.
suggests: [postgresql-client]

scripts:
  preinstall: scripts/preinstall.sh
  postinstall: scripts/postinstall.sh
  preremove: scripts/preremove.sh
  postremove: scripts/postremove.sh

overrides:
  deb:
    depends: [passwd]
  rpm:
    depends: [/usr/sbin/useradd]
    suggests: [postgresql]

contents:
  - {src: bucketshift, dst: /usr/bin/bucketshift}
  - {src: bucketshift.service, dst: /usr/lib/systemd/system/bucketshift.service}
  - {src: bucketshift-proxy.service, dst: /usr/lib/systemd/system/bucketshift-proxy.service}
  - {src: man/*.1.gz, dst: /usr/share/man/man1/}
  - {src: alerts.yml, dst: /usr/share/bucketshift/alerts.yml}
  - {src: docs, dst: /usr/share/doc/bucketshift, type: tree}
  - {src: LICENSE, dst: /usr/share/doc/bucketshift/copyright}
  - {src: licenses/*, dst: /usr/share/licenses/bucketshift/}

  - {src: completions/bucketshift.bash, dst: /usr/share/bash-completion/completions/bucketshift}
  - {src: completions/bucketshift.fish, dst: /usr/share/fish/vendor_completions.d/bucketshift.fish}
  - {src: completions/bucketshift.zsh, dst: /usr/share/zsh/vendor-completions/_bucketshift, packager: deb}
  - {src: completions/bucketshift.zsh, dst: /usr/share/zsh/site-functions/_bucketshift, packager: rpm}

  # Both files may come to hold secrets.
  - {dst: /etc/bucketshift, type: dir}
  - src: bucketshift.toml
    dst: /etc/bucketshift/bucketshift.toml
    type: config|noreplace
    file_info: {mode: 0640, owner: root, group: bucketshift}
  - src: environment
    dst: /etc/bucketshift/environment
    type: config|noreplace
    file_info: {mode: 0640, owner: root, group: bucketshift}
