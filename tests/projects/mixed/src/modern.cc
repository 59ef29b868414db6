#include <marks.h>

#include <sstream>

// Streams need a newer libstdc++ than manylinux has, unless it is linked statically.
int cxx_mark() {
  std::stringstream text;
  int mark = -1;
  text << MARK + OFFSET;
  text >> mark;
  return mark;
}
