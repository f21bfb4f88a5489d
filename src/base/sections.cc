#include "base/sections.h"

#include "base/arithmetic.h"

namespace kvsift {

const ByteWriter& SectionWriter::Open(const std::string& name, const std::string& type, size_t bytes) {
  if (bytes == 0) return out_;
  // Pages start where they can be mapped, or read past the system's own cache.
  const size_t begin = RoundUp(offset_, type.ends_with("pages") ? 4096 : 64);
  out_.Bytes(std::string(begin - offset_, '\0').data(), begin - offset_);
  offset_ = begin + bytes;
  sections_[prefix + name] = {type, begin, offset_};
  return out_;
}

ByteReader SectionReader::Open(const std::string& name, const std::string& type, size_t unit,
                               std::optional<size_t> count) const {
  const Section section = sections.contains(name) ? sections.at(name) : Section{type, 0, 0};
  const size_t bytes = section.end - section.begin;
  RequireSound((section.type.empty() || section.type == type) && (count ? bytes == *count * unit : bytes % unit == 0),
               name);
  return {file, section.begin, section.end};
}

SectionReader SectionReader::Under(const std::string& prefix) const {
  SectionReader some{file, {}};
  for (const auto& [name, section] : sections) {
    if (name.starts_with(prefix)) some.sections[name.substr(prefix.size())] = section;
  }
  return some;
}

uint64_t SectionReader::Number(const std::string& name, uint64_t most) const {
  const uint64_t value = sections.contains(name) ? Array<uint64_t>(name, 1)[0] : 0;
  RequireSound(value <= most, name);
  return value;
}

}  // namespace kvsift
