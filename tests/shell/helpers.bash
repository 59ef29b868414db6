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

# json EXPRESSION: prints a Python expression of `it`, the JSON in $output.
json() {
  python3 -c "import json, sys; it = json.load(sys.stdin); print($1)" <<<"$output"
}

# project LINE...: a package whose [tool.wheelyard] has these lines.
project() {
  printf '%s\n' '[build-system]' 'requires = ["setuptools"]' 'build-backend = "setuptools.build_meta"' \
    '[project]' 'name = "subject"' 'version = "1.0"' >pyproject.toml
  if (($#)); then
    printf '%s\n' '[tool.wheelyard]' "$@" >>pyproject.toml
  fi
}
