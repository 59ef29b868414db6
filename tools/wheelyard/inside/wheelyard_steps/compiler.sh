#!/bin/sh
# shellcheck disable=SC2034,SC2154
# Stands in for a compiler, so that the settings' flags and the cache work under every build system.
# compilers.py puts each compiler's own functions at the mark below.
# @functions@

mode=query source='' dependencies='' has_arch='' has_output='' has_seed=''
for argument; do
  case $argument in
    -c | -dc | -dw | --compile | --device-c) mode=compile ;;
    -E | -S | -M | -MM | -fsyntax-only | -dlink | --device-link | -r) mode=other && break ;;
    -o* | --output-file*) has_output=1 ;;
    -MD | --generate-dependencies-with-compile) dependencies=all ;;
    -MMD) dependencies=partial ;;
    -arch* | -gencode* | --gpu-architecture* | --generate-code* | --offload-arch* | --amdgpu-target*) has_arch=1 ;;
    *frandom-seed*) has_seed=1 ;;
    -*) ;;
    *.c | *.cc | *.cpp | *.cxx | *.c++ | *.C | *.cu | *.hip) source=$argument ;;
  esac
done
if [ "$mode" = query ] && [ -n "$has_output$source" ]; then
  mode=program
fi

case $mode in
  program)
    WHEELYARD_NESTED=1 with_flags linker "$@"
    ;;
  compile)
    # nvcc runs the host compiler through this script too, and has had the flags itself.
    if [ -n "${WHEELYARD_NESTED:-}" ]; then
      real "$@"
    fi
    export WHEELYARD_NESTED=1
    if [ -z "$cached" ]; then
      with_flags real "$@"
    fi
    # The cache goes by the files that were read, never by preprocessed text: that shows only one of a GPU
    # file's passes, and would miss an edit to the others. So the list of files must be there, and whole.
    if [ "$dependencies" = partial ]; then
      for argument; do
        shift
        [ "$argument" = -MMD ] && argument=-MD
        set -- "$@" "$argument"
      done
    elif [ -z "$dependencies" ]; then
      set -- "$@" -MD -MF "$TMPDIR/$$.d"
    fi
    with_flags through_cache "$@"
    ;;
  *) real "$@" ;;
esac
