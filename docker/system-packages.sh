#!/bin/sh
# Installs the named packages with the base image's own package manager.
# Whatever it is told about the host's network lives under /dev, and so never reaches the layer.
set -eu
# shellcheck source=/dev/null
. /dev/wheelyard/step/network.sh

# Reads the indexes from a copy of the base's sources that names other addresses. Every suite stays: a base that
# has had updates can take a -dev package only from the suite that its library came from.
update_from() {
  rm -rf /dev/shm/apt
  cp -R /etc/apt /dev/shm/apt
  for sources in sources.list sources.list.d/debian.sources; do
    [ -f "/etc/apt/$sources" ] || continue
    ARCHIVE=$1 SECURITY=$2 awk '{
      for (i = 1; i <= NF; i++) {
        if ($i ~ "^https?://[^/]+/debian/?$") $i = ENVIRON["ARCHIVE"]
        else if ($i ~ "^https?://[^/]+/debian-security/?$" && ENVIRON["SECURITY"] != "") $i = ENVIRON["SECURITY"]
      }
      print
    }' "/etc/apt/$sources" >"/dev/shm/apt/$sources"
  done
  apt-get -q update
}

if command -v apt-get >/dev/null; then
  export DEBIAN_FRONTEND=noninteractive
  export APT_CONFIG=/dev/shm/apt.conf
  echo 'APT::Sandbox::User "root"; Acquire::Retries "3"; Acquire::Languages "none";' >"$APT_CONFIG"
  if [ -n "${SSL_CERT_FILE:-}" ]; then
    echo "Acquire::https::CaInfo \"$SSL_CERT_FILE\";" >>"$APT_CONFIG"
  fi
  if [ -n "${DEBIAN_MIRROR:-}" ] && grep -qx ID=debian /etc/os-release; then
    echo 'Dir::Etc::SourceList "/dev/shm/apt/sources.list"; Dir::Etc::SourceParts "/dev/shm/apt/sources.list.d";' >>"$APT_CONFIG"
    # Not every mirror carries the security archive. Without it, the base's own source of it stays.
    update_from "${DEBIAN_MIRROR%/}" "${DEBIAN_MIRROR%/}-security" || update_from "${DEBIAN_MIRROR%/}" ""
  else
    apt-get -q update
  fi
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
