# libfelloe. Its objects depend on neither Python nor the backend, so a compiler cache shares them between variants.
find_path(XSIMD_INCLUDE_DIR xsimd/xsimd.hpp REQUIRED)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

add_library(felloe_options INTERFACE)
target_include_directories(felloe_options INTERFACE include src)
target_include_directories(felloe_options SYSTEM INTERFACE ${XSIMD_INCLUDE_DIR} ${DLPACK_INCLUDE_DIR})
# Without contraction, arithmetic rounds alike on every processor.
target_compile_options(
  felloe_options
  INTERFACE -Wall -Wextra -ffp-contract=off -fno-plt -ffunction-sections -fdata-sections
)

function(felloe_add_loops table)
  add_library(${table} OBJECT src/cpu/loops.cc)
  target_link_libraries(${table} PRIVATE felloe_options)
  target_compile_definitions(${table} PRIVATE FL_LOOPS=${table})
  target_compile_options(${table} PRIVATE -fno-math-errno -fno-trapping-math ${ARGN})
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # The parts of -O3 that these loops need, at two thirds of its compile time.
    target_compile_options(
      ${table}
      PRIVATE -ftree-vectorize -fvect-cost-model=dynamic -fpeel-loops --param=vect-epilogues-nomask=0
    )
  endif()
  target_link_libraries(felloe PRIVATE $<TARGET_OBJECTS:${table}>)
  add_dependencies(felloe ${table})
endfunction()

file(GLOB sources CONFIGURE_DEPENDS src/*/*.cc)
list(FILTER sources EXCLUDE REGEX "/src/(fs/[a-z_]+|cpu/loops)\\.cc$")
if(FELLOE_FILESYSTEM)
  list(APPEND sources src/fs/block_cache.cc src/fs/local.cc src/fs/registry.cc)
else()
  list(APPEND sources src/fs/absent.cc)
endif()

# Each folder is compiled as one unit: file by file, half of the time would go on the standard library's headers.
foreach(source ${sources})
  if(NOT source MATCHES "build_info" AND source MATCHES "src/([a-z]+)/[a-z_]+\\.cc$")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${CMAKE_MATCH_1})
  endif()
endforeach()

add_library(felloe SHARED ${sources})
set_target_properties(felloe PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
target_link_libraries(felloe PRIVATE felloe_options -pthread ${CMAKE_DL_LIBS})
target_include_directories(felloe INTERFACE include)
# The baseline comes first: where several hold a copy of an inline function, the linker keeps the first.
felloe_add_loops(kBaselineLoops)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_link_libraries(felloe PRIVATE mvec)
  felloe_add_loops(kAvx2Loops -mavx2 -mfma)
  felloe_add_loops(kAvx512Loops -mavx512f -mavx512cd -mavx512dq -mavx512bw -mfma)
endif()

# nodelete: the thread pool's code must stay mapped.
set(exports ${PROJECT_SOURCE_DIR}/src/api/exports.map)
target_link_options(felloe PRIVATE LINKER:--version-script=${exports},--gc-sections,-Bsymbolic,-z,nodelete)
set_target_properties(felloe PROPERTIES LINK_DEPENDS ${exports})

install(TARGETS felloe LIBRARY DESTINATION ${FELLOE_LIBRARY_DIR})
install(FILES include/felloe.h DESTINATION felloe/include)
