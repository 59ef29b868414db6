# The Cython modules, which see only felloe.h.
set(package ${PROJECT_SOURCE_DIR}/python/felloe)
file(GLOB declarations CONFIGURE_DEPENDS ${package}/*.pxd ${package}/*.pxi)

foreach(module _core _flow _files _transport)
  add_custom_command(
    OUTPUT ${module}.c
    COMMAND
      ${Python_EXECUTABLE} -m cython -3 --no-c-in-traceback -X
      binding=False,auto_pickle=False,freethreading_compatible=True felloe/${module}.pyx -o
      ${PROJECT_BINARY_DIR}/${module}.c
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/python
    DEPENDS ${package}/${module}.pyx ${declarations}
    DEPENDS_EXPLICIT_ONLY # or it would wait for libfelloe
    VERBATIM
  )
  python_add_library(${module} MODULE WITH_SOABI ${PROJECT_BINARY_DIR}/${module}.c)
  target_link_libraries(${module} PRIVATE felloe)
  target_include_directories(${module} SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
  # Only _core is on the path of a tiny op.
  target_compile_options(
    ${module}
    PRIVATE -fno-plt $<$<AND:$<CONFIG:Release>,$<NOT:$<STREQUAL:${module},_core>>>:-O1>
  )
  set_target_properties(${module} PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
  install(TARGETS ${module} LIBRARY DESTINATION felloe)
endforeach()
