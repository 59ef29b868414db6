/* A filesystem plugin: "echo://TEXT" is a file that holds TEXT, and reading "echo://broken" fails.
 * ABI_VERSION, SIZE and CLEANUP can be defined to spoil its table. */
#include <felloe.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef ABI_VERSION
#define ABI_VERSION FL_FILESYSTEM_ABI_VERSION
#endif
#ifndef SIZE
#define SIZE sizeof(FL_Filesystem)
#endif
#ifndef CLEANUP
#define CLEANUP echo_cleanup
#endif

static const char* text_of(const char* uri) { return uri + strlen("echo://"); }

void echo_cleanup(void* state) { fputs(state, stdout); }

static void echo_stat(void* state, const char* uri, FL_FileInfo* info, FL_Status* status) {
  (void)state, (void)status;
  info->size = (int64_t)strlen(text_of(uri));
  info->signature = 0;
}

static void* echo_open(void* state, const char* uri, FL_Status* status) {
  (void)state, (void)status;
  return strcpy(malloc(strlen(uri)), text_of(uri));
}

static int64_t echo_read(void* file, int64_t offset, int64_t count, void* buffer, FL_Status* status) {
  const int64_t size = (int64_t)strlen(file), left = offset < size ? size - offset : 0;
  if (strcmp(file, "broken") == 0) {
    FL_SetStatus(status, FL_UNAVAILABLE, "it is broken");
    return -1;
  }
  if (left < count) {
    FL_SetStatus(status, FL_OUT_OF_RANGE, "the text ended");
    count = left;
  }
  if (count > 0) memcpy(buffer, (char*)file + offset, (size_t)count);
  return count;
}

const FL_Filesystem* FL_InitFilesystemPlugin(FL_Status* status) {
  static const FL_Filesystem table = {ABI_VERSION, SIZE,      "echo",    "cleaned up\n", CLEANUP,
                                      echo_stat,   echo_open, echo_read, free,           NULL};
  (void)status;
  return &table;
}
