// Every file that the bench tool and the tests read comes in here: plain or compressed with gzip, on a disk or from a
// pipe. Failures are BadInput, and give the cause without the path.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

struct gzFile_s;

namespace problems {

class InputFile {
  public:
    explicit InputFile(const std::string& path);

    // The next bytes; fewer only at the end. Memory grows with what the file holds, not with `most`.
    std::string take(size_t most = SIZE_MAX);
    // As `take`, but they are left to be read.
    std::string peek(size_t most);

  private:
    void read_ahead(size_t bytes);

    std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
    std::string ahead_;
};

// Without its byte-order mark, and in UTF-8 if that was UTF-16's.
std::string as_text(std::string bytes);

} // namespace problems
