rules:
  # It asks for `uses: $/…` in place of `./…`, which actionlint and act do not accept yet.
  self-repository:
    disable: true
