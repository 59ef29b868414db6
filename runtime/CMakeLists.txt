cmake_minimum_required(VERSION 3.27)
project(felloe VERSION 0.1.0 LANGUAGES C CXX)

include(cmake/settings.cmake)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# -O3 would cost much compile time and gain nothing.
string(REPLACE "-O3" "-O2" CMAKE_C_FLAGS_RELEASE "${CMAKE_C_FLAGS_RELEASE}")
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# The libraries and the header go inside the Python package.
set(FELLOE_LIBRARY_DIR felloe/lib)

include(cmake/core.cmake)
if(NOT FELLOE_BACKEND STREQUAL "cpu")
  include(cmake/gpu.cmake)
endif()
if(FELLOE_BLAS OR FELLOE_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module)
endif()
if(FELLOE_BLAS)
  include(cmake/blas.cmake)
endif()
if(FELLOE_PYTHON)
  include(cmake/python.cmake)
endif()

list(JOIN FELLOE_GPU_ARCHITECTURES "," architectures)
set_property(
  SOURCE src/api/build_info.cc
  PROPERTY
    COMPILE_DEFINITIONS
      FELLOE_VERSION="${PROJECT_VERSION}"
      FELLOE_BACKEND="${FELLOE_BACKEND}"
      FELLOE_GPU_ARCHITECTURES="${architectures}"
      FELLOE_GPU_COMPILER="${FELLOE_GPU_COMPILER}"
      "FELLOE_COMPILER=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}\""
      FELLOE_BLAS=${FELLOE_BLAS}
      FELLOE_FILESYSTEM=${FELLOE_FILESYSTEM}
)
