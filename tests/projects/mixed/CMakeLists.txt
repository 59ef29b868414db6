cmake_minimum_required(VERSION 3.26)
project(mixed LANGUAGES C CXX)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

if(DEFINED ENV{CUDAARCHS})
  set(device CUDA)
elseif(DEFINED ENV{AMDGPU_TARGETS})
  set(device HIP)
endif()
enable_language(C ${device})

set(bindings ${CMAKE_SOURCE_DIR}/python/mixed/_marks.pyx)
add_custom_command(
  OUTPUT _marks.c
  COMMAND Python::Interpreter -m cython -3 ${bindings} -o _marks.c
)
file(GLOB sources src/*.c src/*.cc)
python_add_library(_marks MODULE WITH_SOABI _marks.c ${sources})
target_include_directories(_marks PRIVATE src/override src/include)

if(device)
  target_sources(_marks PRIVATE src/device.cu)
  set_source_files_properties(src/device.cu PROPERTIES LANGUAGE ${device})
else()
  target_compile_definitions(_marks PRIVATE NO_DEVICE)
endif()

install(TARGETS _marks DESTINATION mixed)
