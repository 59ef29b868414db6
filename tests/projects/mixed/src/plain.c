#include <marks.h>

int c_mark(void) { return MARK + OFFSET; }

#ifdef NO_DEVICE
int device_mark(void) { return -1; }
#endif
