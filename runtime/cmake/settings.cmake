# Each setting comes from -DNAME=..., else the environment, else its default, which is the first choice.
function(felloe_setting name)
  if(NOT DEFINED ${name})
    set(${name} "$ENV{${name}}")
  endif()
  if(${name} STREQUAL "")
    set(${name} "${ARGV1}")
  endif()
  if(NOT ${name} IN_LIST ARGN)
    list(JOIN ARGN ", " choices)
    message(FATAL_ERROR "${name} is '${${name}}', but must be one of: ${choices}")
  endif()
  set(${name} "${${name}}" PARENT_SCOPE)
endfunction()

felloe_setting(FELLOE_BACKEND cpu cuda hip)
felloe_setting(FELLOE_BLAS 1 0)
felloe_setting(FELLOE_FILESYSTEM 1 0)
felloe_setting(FELLOE_PYTHON 1 0)

if(FELLOE_BACKEND STREQUAL "hip" AND NOT "$ENV{HIP_PLATFORM}" MATCHES "^(amd)?$")
  message(
    FATAL_ERROR
    "HIP_PLATFORM is '$ENV{HIP_PLATFORM}', but felloe builds HIP only for 'amd'. "
    "On other platforms HIP is a layer over CUDA, which felloe uses directly: set FELLOE_BACKEND=cuda."
  )
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
