load helpers

WHEEL=subject-1.0-py3-none-any.whl

pure_wheel() {
  local info=subject-1.0.dist-info file
  mkdir "$info"
  echo 'answer = 42' >subject.py
  printf 'Metadata-Version: 2.1\nName: subject\nVersion: 1.0\n' >"$info/METADATA"
  printf 'Wheel-Version: 1.0\nGenerator: bats\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >"$info/WHEEL"
  for file in subject.py "$info/METADATA" "$info/WHEEL"; do
    python3 - "$file" <<'PYTHON'
import base64, hashlib, pathlib, sys
content = pathlib.Path(sys.argv[1]).read_bytes()
digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
print(f"{sys.argv[1]},sha256={digest},{len(content)}")
PYTHON
  done >"$info/RECORD"
  echo "$info/RECORD,," >>"$info/RECORD"
  python3 -m zipfile --create "$WHEEL" subject.py "$info"
}

@test "a sound wheel passes, with no project" {
  pure_wheel
  exits 0 audit --json "$WHEEL"
  [[ $(json 'it["format"], it["ok"], it["wheels"][0]["file"]') == "1 True $WHEEL" ]]
}

@test "a GPU variant with no device code fails" {
  pure_wheel
  exits 1 audit --json --variant cuda12 "$WHEEL"
  [[ $(json 'it["ok"], bool(it["wheels"][0]["findings"])') == "False True" ]]
}

@test "a wheel exactly at its size limit passes" {
  pure_wheel
  size=$(wc -c <"$WHEEL")
  exits 0 audit --max-size "${size}B" "$WHEEL"
  exits 1 audit --max-size "$((size - 1))B" "$WHEEL"
}

@test "a corrupt wheel fails, and a missing one is bad usage" {
  exits 2 audit "$WHEEL"
  echo "not a zip file" >"$WHEEL"
  exits 1 audit "$WHEEL"
  says "$WHEEL"
}

@test "a malformed architecture is bad usage" {
  pure_wheel
  exits 2 audit --archs 7x5 "$WHEEL"
  says 7x5
}
