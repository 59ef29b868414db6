load helpers

@test "--version names the program" {
  exits 0 --version
  [[ $output =~ ^wheelyard\ [0-9]+\.[0-9]+ ]]
}

@test "no command is bad usage" {
  exits 2
  says "COMMAND"
}

@test "a misspelt command gets a suggestion" {
  exits 2 marge
  says "did you mean \`merge\`"
}
