load helpers

suite() {
  mkdir tests
  echo 'def test_one(): pass' >tests/test_a.py
  echo 'def test_two(): pass' >tests/test_b.py
}

@test "shards and merge end with a plain count" {
  suite
  exits 0 pytest --shard 1/2 --out shards/1
  exits 0 pytest --shard 2/2 --out shards/2
  exits 0 merge shards
  [[ ${lines[-1]} == "2 passed, 0 failed" ]]
  for file in run.log report.json report.html junit.xml timings.json .gitignore; do
    [[ -s wheelyard-out/$file ]]
  done
  exits 1 merge shards/1
  says "shard 2/2 is missing"
}

@test "a shard outside its range is bad usage" {
  for shard in 0/2 3/2 1 one/two; do
    exits 2 pytest --shard "$shard"
    says "counts from 1"
  done
}

@test "bad numbers are bad usage" {
  exits 2 pytest --timeout nan
  exits 2 pytest -j 0
  exits 2 pytest --retries -1
}

@test "paths that do not exist are bad usage" {
  exits 2 pytest -- nowhere
  says "not found: nowhere"
  exits 2 pytest --timings nowhere.json
  says "nowhere.json does not exist"
  exits 2 merge nowhere
}

@test "an empty suite fails" {
  exits 1 pytest
  says "no tests were collected"
}
