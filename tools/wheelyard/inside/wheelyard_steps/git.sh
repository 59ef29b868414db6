#!/bin/sh
# shellcheck disable=SC2154
# Stands in for git in a build, whose sources have no history unless it is known to ask for it.
# build.py sets real, sources, checkout and asked at the mark below.
# @variables@

folder=$PWD
if [ "${1:-}" = -C ]; then
  folder=$(cd "$2" 2>/dev/null && pwd) || exec "$real" "$@"
fi
asks=''
for word; do
  case $word in
    describe | log | rev-list | tag) asks=version ;;
    HEAD | show) asks=${asks:-commit} ;;
  esac
done
if [ -z "$asks" ] || "$real" -C "$folder" rev-parse --git-dir >/dev/null 2>&1; then
  exec "$real" "$@"
fi

# Backends ask for the commit just to learn whether there is a repository, so that alone does not count.
if [ "$asks" = version ]; then
  : >"$asked"
fi
if [ -d "$checkout" ]; then
  twin=$checkout${folder#"$sources"}
  [ -d "$twin" ] || twin=$checkout
  top=$("$real" -C "$twin" rev-parse --show-toplevel)
  export GIT_DIR="$top/.git" GIT_WORK_TREE="$top"
fi
exec "$real" "$@"
