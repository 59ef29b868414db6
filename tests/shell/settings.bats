load helpers

targets() {
  json '*(target["id"] for target in it["targets"])'
}

@test "plan lists every Python of every variant, with no engine" {
  project 'python = ["3.11", "3.13"]' 'variants = ["cpu", "cuda12"]'
  exits 0 plan --json
  [[ $(targets | tr ' ' '\n' | sort | xargs) == "py311-cpu py311-cuda12 py313-cpu py313-cuda12" ]]
  [[ ! -e wheelyard-out ]]
}

@test "--with selects however it is typed, and wins over the variable" {
  project 'python = ["3.11", "3.13"]' 'variants = ["cpu", "cuda12"]'
  export WHEELYARD=py313,cuda12
  exits 0 plan --json
  [[ $(targets) == py313-cuda12 ]]
  exits 0 plan --json --with " PY311, cpu,"
  [[ $(targets) == py311-cpu ]]
}

@test "settings saved on Windows mean the same" {
  project
  printf '\xef\xbb\xbfpython = ["3.12"]\r\nvariants = ["cuda13"]\r\n' >wheelyard.toml
  exits 0 plan --json
  [[ $(targets) == py312-cuda13 ]]
}

@test "all mistakes in the settings are reported together" {
  project 'python = [3.10]' 'varients = ["cpu"]'
  exits 2 plan
  says pyproject.toml
  says quote
  says "\`variants\`"
}

@test "an unknown profile lists the valid ones" {
  project
  exits 2 plan --with nonsense
  says asan
  says offline
}

@test "config says where a value came from" {
  project '[tool.wheelyard.profile.loud]' 'build.env = { VOLUME = "eleven" }'
  exits 0 config --with loud
  grep eleven <<<"$output" | grep -q loud
}

@test "init writes settings that plan accepts, and keeps comments" {
  project
  echo '# keep me' >>pyproject.toml
  exits 0 init --yes --python 3.12 --variants cpu --no-workflows
  grep -q '# keep me' pyproject.toml
  [[ -s noxfile.py ]]
  exits 0 plan --json
  [[ $(targets) == py312-cpu ]]
}

@test "the cache is where WHEELYARD_CACHE_DIR says" {
  exits 0 cache dir
  [[ $output == "$(realpath "$WHEELYARD_CACHE_DIR")" ]]
}

@test "a missing engine that was asked for is an unusable environment" {
  project
  exits 3 image --engine docker
  says engine
}
