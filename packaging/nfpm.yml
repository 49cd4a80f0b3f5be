# The .deb and .rpm. build.sh runs nfpm in a directory that holds these files.
name: holdover
arch: ${ARCH}
version: ${VERSION}
platform: linux
section: admin
priority: optional
maintainer: The Holdover authors
license: MPL-2.0
description: |-
  Keeps a Nomad client's tasks running through outages
  Holdover runs the stock Nomad agent and answers its templates from a durable
  cache while the Nomad servers, Consul or Vault are unreachable. Installing it
  does not switch Nomad over: see /usr/share/holdover/holdover.conf.

# Not a dependency: Nomad is often installed from a zip.
suggests:
  - nomad

contents:
  - src: holdover
    dst: /usr/bin/holdover
  - dst: /usr/share/holdover
    type: dir
  - src: share/*
    dst: /usr/share/holdover/
  - src: completion/holdover.bash
    dst: /usr/share/bash-completion/completions/holdover
  - src: completion/holdover.fish
    dst: /usr/share/fish/vendor_completions.d/holdover.fish
  - src: completion/holdover.zsh
    dst: /usr/share/zsh/vendor-completions/_holdover
    packager: deb
  - src: completion/holdover.zsh
    dst: /usr/share/zsh/site-functions/_holdover
    packager: rpm
  - src: LICENSE
    dst: /usr/share/doc/holdover/copyright
    packager: deb
  - src: LICENSE
    dst: /usr/share/licenses/holdover/LICENSE
    type: license
    packager: rpm

scripts:
  preremove: ../preremove.sh
