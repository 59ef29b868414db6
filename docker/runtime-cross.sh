#!/bin/sh
# In a cross toolchain, gathers under /target what another machine's runtime image adds to its base system.
# The arguments are the machine, and what uv installs.
set -eu
machine=$1
shift
python=/target/opt/wheelyard/target-python
# shellcheck source=/dev/null
. /dev/wheelyard/step/network.sh

mkdir -p /target/opt/wheelyard /target/home/app
chown 10001:10001 /target/home/app
cp -a /opt/wheelyard/target-python $python
ln -s target-python /target/opt/wheelyard/python # where scripts look for it

# Half of conda-forge's Python is debugging data. This comes first, so that the wheel stays as it was tested.
find $python/bin $python/lib -type f \( -name 'python3.*[0-9t]' -o -name '*.so' -o -name '*.so.*' \) \
  -exec "$machine-conda-linux-gnu-strip" --strip-unneeded {} + 2>/dev/null || true
rm -rf $python/include $python/compiler_compat $python/bin/*-ld $python/*-conda-linux-gnu

uv pip install --no-cache --python /opt/wheelyard/python/bin/python --prefix $python \
  --python-platform "$machine-manylinux_2_28" --only-binary :all: "$@"
