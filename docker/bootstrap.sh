#!/bin/sh
# Runs in an image of merely unpacked Debian packages, and installs them properly.
set -eu
export DEBIAN_FRONTEND=noninteractive PATH=/usr/sbin:/usr/bin:/sbin:/bin
archives=/var/cache/apt/archives

printf 'path-exclude=/usr/share/%s/*\n' doc info locale man >/etc/dpkg/dpkg.cfg.d/slim
echo 'path-include=/usr/share/doc/*/copyright' >>/etc/dpkg/dpkg.cfg.d/slim
echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/container

# The bootstrap may have used this machine's mirror, which must not stay in the image.
rm -rf /etc/apt/sources.list /etc/apt/apt.conf.d/*mmdebstrap /etc/apt/trusted.gpg.d/*
sed -e '/^#/d' -e '/^$/q' -e 's/^Suites: \([a-z]*\).*/Suites: \1/' -e 's/^Components:.*/Components: main/' \
  /usr/share/doc/apt/examples/debian.sources >/etc/apt/sources.list.d/debian.sources
rm -rf /usr/share/doc/* /usr/share/info/* /usr/share/locale/* /usr/share/man/*

# Other packages' scripts need awk and the standard users.
ln -sf mawk /usr/bin/awk
dpkg --force-depends --install "$archives"/base-passwd_*.deb
dpkg --force-depends --force-confnew --install "$archives"/*.deb
dpkg --audit

rm -rf "$archives"/*.deb /var/cache/apt/*.bin /var/lib/apt/lists/* /var/cache/debconf/*-old /var/lib/dpkg/*-old
find /var/log -type f -delete
