#pragma once

// Each language reports the MARK that it was compiled with.
#ifndef MARK
#define MARK 0
#endif
#define OFFSET 0

#ifdef __cplusplus
extern "C" {
#endif
int c_mark(void);
int cxx_mark(void);
int device_mark(void);
#ifdef __cplusplus
}
#endif
