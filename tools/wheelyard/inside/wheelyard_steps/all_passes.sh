#!/bin/sh
# Runs clang for the compiler cache. clang compiles a GPU file once for each architecture and once for the host,
# and each pass overwrites the list of files that the cache goes by. This adds those of the other passes.
headers=$TMPDIR/$$.headers
: >"$headers"
CC_PRINT_HEADERS=1 CC_PRINT_HEADERS_FILE=$headers "$@" || exit

list='' object='' previous=''
for argument; do
  case $previous,$argument in
    -MF,*) list=$argument ;;
    -o,*) object=$argument ;;
    *,-MF?*) list=${argument#-MF} ;;
    *,-o?*) object=${argument#-o} ;;
  esac
  previous=$argument
done
list=${list:-${object%.*}.d}
if [ -f "$list" ]; then
  target=$(sed -n '/:/{s/:.*//p;q}' "$list")
  {
    printf '%s:' "$target"
    sort -u "$headers" | sed 's/[ #]/\\&/g; s/\$/$$/g; s/^/ /' | tr -d '\n'
    echo
  } >>"$list"
fi
