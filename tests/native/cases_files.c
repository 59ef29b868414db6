/* These load ./echo.so, which is built from plugin.c. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>

#include "check.h"

static void check_reads(const char* uri) {
  char buffer[16];
  FL_File* file = FL_OpenFile(uri, status);
  CHECK(FL_FileRead(file, 2, 8, buffer, status) == 8 && memcmp(buffer, "23456789", 8) == 0);
  CHECK_OK();
  CHECK(FL_FileRead(file, 7, 8, buffer, status) == 3 && FL_GetCode(status) == FL_OUT_OF_RANGE &&
        *buffer == '7');
  CHECK(FL_FileRead(file, 99, 1, buffer, status) == 0 && FL_GetCode(status) == FL_OUT_OF_RANGE);
  CHECK(FL_FileRead(file, INT64_MAX, 1, buffer, status) == -1 && FL_GetCode(status) == FL_INVALID_ARGUMENT);
  FL_CloseFile(file);
}

static void files_local(void) {
  FL_FileInfo info;
  FL_WriteFile("digits.txt", "0123456789", 10, status);
  FL_StatFile("file://digits.txt", &info, status);
  CHECK(FL_GetCode(status) == FL_OK && info.size == 10);
  check_reads("digits.txt");
  FL_SaveNpy(number(2.5), "number.npy", status);
  CHECK(value_of(keep(FL_LoadNpy(context, "number.npy", NULL, status))) == 2.5);
}

static void files_plugin(void) {
  char byte;
  FL_LoadFilesystemPlugin("./echo.so", status);
  CHECK_OK();
  check_reads("echo://0123456789");
  FL_WriteFile("echo://x", "y", 1, status);
  CHECK_ERROR(FL_UNIMPLEMENTED, "read-only");
  FL_File* broken = FL_OpenFile("echo://broken", status);
  FL_UnregisterFilesystem("echo", status);
  CHECK(FL_FileRead(broken, 0, 1, &byte, status) == -1);
  CHECK_ERROR(FL_UNAVAILABLE, "it is broken");
  puts("closing");
  FL_CloseFile(broken);
}

static double ticking_clock(void* ticks) { return __atomic_add_fetch((int*)ticks, 1, __ATOMIC_RELAXED); }

static void* read_digits(void* file) {
  FL_Status* own = FL_NewStatus();
  for (int step = 0; step < 3000; ++step) {
    char digits[3];
    const int offset = step * 5 % 8;
    CHECK(FL_FileRead(file, offset, 3, digits, own) == 3 && digits[2] == '2' + offset);
  }
  FL_DeleteStatus(own);
  return NULL;
}

static void files_cache(void) {
  int ticks = 0;
  pthread_t threads[4];
  FL_BlockCacheStats stats;
  FL_LoadFilesystemPlugin("./echo.so", status);
  FL_BlockCache* cache = FL_NewBlockCache("echo", 4, 8, 50, ticking_clock, &ticks, status);
  check_reads("echo://0123456789");
  FL_BlockCacheGetStats(cache, &stats);
  CHECK(stats.fetches == 3 && stats.hits == 2 && stats.blocks == 2 && stats.bytes == 6);

  /* Eviction, staleness and then the cache's deletion all race with the readers. */
  FL_File* file = FL_OpenFile("echo://0123456789", status);
  for (int index = 0; index < 4; ++index) pthread_create(&threads[index], NULL, read_digits, file);
  while (stats.fetches < 500) FL_BlockCacheGetStats(cache, &stats);
  FL_DeleteBlockCache(cache);
  const int ticks_at_deletion = ticks;
  for (int index = 0; index < 4; ++index) pthread_join(threads[index], NULL);
  CHECK(ticks == ticks_at_deletion);
  FL_CloseFile(file);
}

const Case kFileCases[] = {
    {"files_local", files_local},
    {"files_plugin", files_plugin},
    {"files_cache", files_cache},
    {NULL, NULL},
};
