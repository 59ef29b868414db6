#include <Python.h>

#define ANSWER 42

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "plain"};

PyMODINIT_FUNC PyInit_plain(void) {
  PyObject* module = PyModule_Create(&definition);
  if (module) PyModule_AddIntConstant(module, "answer", ANSWER);
  return module;
}
