# Each test works in an empty folder of its own, with a cache of its own and no container engine.

setup() {
  if ! command -v wheelyard >/dev/null; then
    echo "wheelyard is not on PATH" >&2
    return 1
  fi
  export WHEELYARD_CACHE_DIR="$BATS_TEST_TMPDIR/cache"
  export DOCKER_HOST="unix://$BATS_TEST_TMPDIR/no-engine.sock"
  unset WHEELYARD GITHUB_ACTIONS GITHUB_STEP_SUMMARY
  mkdir "$BATS_TEST_TMPDIR/a folder é"
  cd "$BATS_TEST_TMPDIR/a folder é" || return
}

# exits CODE ARGUMENT...: runs wheelyard, which must exit so and show no traceback. Sets $output.
# shellcheck disable=SC2154 # bats's `run` sets these
exits() {
  local expected=$1
  shift
  run wheelyard "$@"
  if [[ $status -ne $expected || $output == *"Traceback (most recent call last)"* ]]; then
    echo "wheelyard $* exited with $status, and $expected was expected" >&2
    return 1
  fi
}

says() {
  if [[ $output != *"$1"* ]]; then
    echo "the output lacks: $1" >&2
    return 1
  fi
}
