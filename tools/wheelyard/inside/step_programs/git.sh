#!/bin/sh
# shellcheck disable=SC2154
# Stands in for git in a build, whose sources have no history unless it is known to ask for it.
# build.py sets real, given, sources, checkout, asked and the function `unwatched` at the mark below.
# `given` is the top of the sources, if they came with their history.
# @variables@

folder=$PWD
if [ "${1:-}" = -C ]; then
  folder=$(cd "$2" 2>/dev/null && pwd) || exec "$real" "$@"
fi
asks='' compares='' repository=''
for word; do
  case $word in
    describe | log | rev-list | tag) asks=version ;;
    HEAD | show) asks=${asks:-commit} ;;
  esac
  case $word in
    describe | status | diff | diff-index | diff-files | update-index) compares=1 ;;
  esac
done
if [ -z "$asks" ] || repository=$("$real" -C "$folder" rev-parse --absolute-git-dir 2>/dev/null); then
  if [ "$asks" = version ] && [ -n "$given" ]; then
    case $repository in "$given"/*) : >"$asked" ;; esac
  fi
  # git opens the edited files to see whether the checkout is dirty, which takes nothing of them into a wheel.
  [ -z "$compares" ] || unwatched "$real" "$@"
  exec "$real" "$@"
fi

# Backends ask for the commit just to learn whether there is a repository, so that alone does not count.
if [ "$asks" = version ]; then
  : >"$asked"
fi
if [ -d "$checkout" ]; then
  twin=$checkout${folder#"$sources"}
  [ -d "$twin" ] || twin=$checkout
  twin=$("$real" -C "$twin" rev-parse --show-toplevel)
  export GIT_DIR="$twin/.git" GIT_WORK_TREE="$twin"
fi
exec "$real" "$@"
