# Bundles the OpenBLAS of the scipy-openblas32 package. Its symbols have a prefix, so it cannot clash with another BLAS.
execute_process(
  COMMAND
    ${Python_EXECUTABLE} -c
    "from importlib.metadata import files; print(*(f.locate() for f in files('scipy-openblas32')), sep=';', end='')"
  OUTPUT_VARIABLE blas_files
  RESULT_VARIABLE failed
)
set(blas_library ${blas_files})
set(blas_licences ${blas_files})
list(FILTER blas_library INCLUDE REGEX "/libscipy_openblas\\.so$")
list(FILTER blas_licences INCLUDE REGEX "dist-info/licenses/")
if(failed OR NOT blas_library)
  message(
    FATAL_ERROR
    "OpenBLAS was not found: install the Python package scipy-openblas32, or set FELLOE_BLAS=0."
  )
endif()

install(PROGRAMS ${blas_library} DESTINATION ${FELLOE_LIBRARY_DIR})
install(FILES ${blas_licences} DESTINATION felloe/licenses/openblas)
