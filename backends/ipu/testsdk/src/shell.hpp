// Running the C++ compiler or popc.
#pragma once

#include <cstdlib>
#include <stdexcept>
#include <string>
#include <unistd.h>

namespace testsdk {

inline std::string shellQuote(const std::string &word) {
  std::string text = "'";
  for (char c : word) text += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return text + "'";
}

inline bool runShell(const std::string &command) { return std::system(command.c_str()) == 0; }

struct TemporaryFile {
  TemporaryFile() {
    const char *directory = std::getenv("TMPDIR");
    path = std::string(directory && *directory ? directory : "/tmp") + "/popc-XXXXXX";
    const int descriptor = mkstemp(path.data());
    if (descriptor < 0) throw std::runtime_error("cannot create " + path);
    close(descriptor);
  }
  TemporaryFile(const TemporaryFile &) = delete;
  ~TemporaryFile() { unlink(path.c_str()); }

  std::string path;
};

} // namespace testsdk
