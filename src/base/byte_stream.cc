#include "base/byte_stream.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

#include "base/strings.h"

namespace kvsift {
namespace {

constexpr size_t kBlockBytes = size_t{256} << 10;

[[noreturn]] void FailWithErrno() { throw std::system_error(errno, std::generic_category()); }

}  // namespace

void RequireSound(bool holds, std::string_view subject) {
  if (!holds) throw DamagedData(Cat(subject, " is out of range"));
}

void ByteWriter::Bytes(const void* data, size_t size) const {
  if (size > 0 && std::fwrite(data, 1, size, file_) != size) FailWithErrno();
}

void ByteWriter::Flush() const {
  if (std::fflush(file_) != 0) FailWithErrno();
}

std::span<const char> ByteReader::Block() {
  if (!waiting_.empty() || next_ == end_) return std::exchange(waiting_, {});
  buffer_.resize(std::min(kBlockBytes, end_ - next_));
  const size_t count = ReadAt(file_, next_, buffer_);
  if (count == 0) throw DamagedData("it shrank while it was read");
  next_ += count;
  return std::span(buffer_).first(count);
}

void ByteReader::Bytes(void* data, size_t size) {
  if (size > remaining()) throw DamagedData("its parts run past its end");
  for (auto* to = static_cast<char*>(data); size > 0;) {
    const std::span<const char> block = Block();
    const size_t count = std::min(size, block.size());
    std::memcpy(to, block.data(), count);
    waiting_ = block.subspan(count);
    to += count;
    size -= count;
  }
}

uint64_t ByteReader::Number(uint64_t most, std::string_view subject) {
  uint64_t value = 0;
  Bytes(&value, sizeof value);
  RequireSound(value <= most, subject);
  return value;
}

void ByteReader::Skip(size_t size) {
  const size_t buffered = std::min(size, waiting_.size());
  waiting_ = waiting_.subspan(buffered);
  next_ += size - buffered;
}

void ByteReader::CopyTo(const ByteWriter& out) {
  for (auto block = Block(); !block.empty(); block = Block()) out.Bytes(block.data(), block.size());
}

}  // namespace kvsift
