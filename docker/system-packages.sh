#!/bin/sh
# Installs the named packages with the base image's own package manager.
# Whatever it is told about the host's network lives under /dev, and so never reaches the layer.
set -eu
# shellcheck source=/dev/null
. /dev/wheelyard/step/network.sh

if command -v apt-get >/dev/null; then
  export DEBIAN_FRONTEND=noninteractive
  export APT_CONFIG=/dev/shm/apt.conf
  echo 'APT::Sandbox::User "root"; Acquire::Retries "3"; Acquire::Languages "none";' >"$APT_CONFIG"
  if [ -n "${SSL_CERT_FILE:-}" ]; then
    echo "Acquire::https::CaInfo \"$SSL_CERT_FILE\";" >>"$APT_CONFIG"
  fi
  if [ -n "${DEBIAN_MIRROR:-}" ] && grep -qx ID=debian /etc/os-release; then
    suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    echo "deb [signed-by=$keyring] $DEBIAN_MIRROR $suite main" >/dev/shm/sources.list
    mkdir /dev/shm/sources
    find /etc/apt/sources.list.d -type f ! -name debian.sources -exec cp {} /dev/shm/sources \;
    echo 'Dir::Etc::SourceList "/dev/shm/sources.list"; Dir::Etc::SourceParts "/dev/shm/sources";' >>"$APT_CONFIG"
  fi
  apt-get -q update
  apt-get -q install --yes --no-install-recommends -o Dpkg::Use-Pty=0 "$@"
  apt-get clean
  rm -rf /var/lib/apt/lists/* /var/log/apt /var/cache/debconf/*-old /var/lib/dpkg/*-old
elif manager=$(command -v dnf || command -v microdnf || command -v yum); then
  "$manager" install -y ${SSL_CERT_FILE:+"--setopt=sslcacert=$SSL_CERT_FILE"} "$@"
  "$manager" clean all
  rm -f /var/log/dnf* /var/log/yum* /var/log/hawkey*
else
  echo "This base image has neither apt-get, dnf nor yum, so it cannot take system packages." >&2
  exit 1
fi
