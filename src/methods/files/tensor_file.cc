#include "methods/files/tensor_file.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <filesystem>

#include "base/files.h"
#include "base/json.h"
#include "base/strings.h"
#include "kernels/entries.h"

namespace kvsift {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t kMaxHeaderBytes = size_t{1} << 20;

[[noreturn]] void RefuseTensors(const std::string& path, std::string_view fault) {
  throw InputError(Cat("the side file ", Quote(path), " ", fault, "."));
}

/// Checks the file's size first, so that a damaged length allocates nothing.
std::string ReadBytes(const std::string& path, size_t offset, size_t count) {
  const File file = OpenForReading(path, "side file");
  std::error_code fault;
  const size_t size = std::filesystem::file_size(path, fault);
  if (fault || offset > size || count > size - offset)
    RefuseTensors(path, "is cut off, damaged or another kind of file");
  std::string bytes(count, '\0');
  if (fseeko(file.get(), static_cast<off_t>(offset), SEEK_SET) != 0 ||
      std::fread(bytes.data(), 1, count, file.get()) != count) {
    RefuseTensors(path, "cannot be read");
  }
  return bytes;
}

template <typename T>
T At(const std::string& bytes, size_t index) {
  T value;
  std::memcpy(&value, &bytes[index * sizeof value], sizeof value);
  return value;
}

std::string ShapeText(const TensorShape& shape) { return Json(shape).dump(); }

/// Stops growing at 2^48, where no file can match it.
size_t Elements(const TensorShape& shape) {
  double count = 1;
  for (const size_t length : shape) count = std::min(count * static_cast<double>(length), 0x1p48);
  return static_cast<size_t>(count);
}

/// 0 for a type that is no float.
size_t BytesOf(const std::string& type) {
  const std::map<std::string, size_t> sizes = {{"F16", 2}, {"BF16", 2}, {"F32", 4}, {"F64", 8}};
  return sizes.contains(type) ? sizes.at(type) : 0;
}

std::vector<float> ReadFloats(const std::string& path, size_t offset, size_t count, const std::string& type) {
  const std::string bytes = ReadBytes(path, offset, count * BytesOf(type));
  std::vector<float> values(count);
  if (type == "F64") {
    for (size_t i = 0; i < count; ++i) values[i] = static_cast<float>(At<double>(bytes, i));
  } else if (type == "BF16") {
    for (size_t i = 0; i < count; ++i) values[i] = std::bit_cast<float>(uint32_t{At<uint16_t>(bytes, i)} << 16);
  } else if (count > 0) {
    DecodeFloats(reinterpret_cast<const std::byte*>(bytes.data()), type == "F16" ? CacheType::kF16 : CacheType::kF32,
                 values);
  }
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    RefuseTensors(path, "holds a number that is not finite");
  return values;
}

}  // namespace

bool NamesTensorFile(const std::string& path) {
  std::error_code ignored;
  return Lowercase(path).ends_with(".safetensors") || std::filesystem::is_directory(path, ignored);
}

TensorFile::TensorFile(const std::string& path) : path_(path) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) path_ += "/model.safetensors";
  const auto header_bytes = At<uint64_t>(ReadBytes(path_, 0, sizeof(uint64_t)), 0);
  if (header_bytes > kMaxHeaderBytes) RefuseTensors(path_, "is not in the safetensors format");
  data_offset_ = sizeof(uint64_t) + header_bytes;
  try {
    const Json header = ParseJson(ReadBytes(path_, sizeof(uint64_t), header_bytes), 3);
    for (const auto& [name, tensor] : header.items()) {
      if (name == "__metadata__") continue;
      const Json& offsets = tensor.at("data_offsets");
      tensors_[name] = {tensor.at("dtype").get<std::string>(), tensor.at("shape").get<TensorShape>(),
                        offsets.at(0).get<size_t>(), offsets.at(1).get<size_t>()};
    }
  } catch (const JsonPastLimit&) {
    RefuseTensors(path_, "is not in the safetensors format");
  } catch (const Json::exception&) {
    RefuseTensors(path_, "is not in the safetensors format");
  }
}

std::vector<std::string> TensorFile::Names() const {
  std::vector<std::string> names;
  names.reserve(tensors_.size());
  for (const auto& [name, place] : tensors_) names.push_back(name);
  return names;
}

const TensorFile::Place& TensorFile::Find(const std::string& name) const {
  if (!Has(name)) RefuseTensors(path_, Cat("has no tensor ", Quote(name), ", so it is for another method or model"));
  return tensors_.at(name);
}

size_t TensorFile::Length(const std::string& name, size_t dimension) const {
  const TensorShape& shape = Find(name).shape;
  if (dimension >= shape.size() || shape[dimension] == 0)
    RefuseTensors(path_, Cat("has the wrong shape for ", Quote(name)));
  return shape[dimension];
}

std::vector<float> TensorFile::Read(const std::string& name, const TensorShape& shape) const {
  const Place& place = Find(name);
  if (place.shape != shape) {
    RefuseTensors(path_, Cat("does not fit this model: ", Quote(name), " has the shape ", ShapeText(place.shape),
                             ", not ", ShapeText(shape)));
  }
  if (BytesOf(place.type) == 0)
    RefuseTensors(path_, Cat("holds ", Quote(name), " as ", Quote(place.type), ", not as floats"));
  if (place.end < place.begin || place.end - place.begin != Elements(shape) * BytesOf(place.type) ||
      place.begin > SIZE_MAX - data_offset_) {
    RefuseTensors(path_, Cat("is damaged at ", Quote(name)));
  }
  return ReadFloats(path_, data_offset_ + place.begin, Elements(shape), place.type);
}

void TensorFile::RequireNoneStartWith(const std::string& prefix) const {
  const auto next = tensors_.lower_bound(prefix);
  if (next != tensors_.end() && next->first.starts_with(prefix))
    RefuseTensors(path_, "does not fit this model: it has more layers");
}

std::string SerializeTensors(const std::vector<NamedTensor>& tensors) {
  Json header;
  std::string data;
  for (const NamedTensor& tensor : tensors) {
    const size_t begin = data.size();
    data.append(reinterpret_cast<const char*>(tensor.values.data()), tensor.values.size() * sizeof(float));
    header[tensor.name] = {{"dtype", "F32"}, {"shape", tensor.shape}, {"data_offsets", {begin, data.size()}}};
  }
  std::string text = header.dump();
  text.resize(RoundUp(text.size(), sizeof(uint64_t)), ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text + data;
}

std::vector<float> ReadNumPyArray(const std::string& path, const TensorShape& shape) {
  constexpr size_t kPreamble = 10;
  const std::string start = ReadBytes(path, 0, kPreamble);
  if (!start.starts_with("\x93NUMPY\x01")) RefuseTensors(path, "is not in version 1 of NumPy's .npy format");
  const size_t header_bytes = At<uint16_t>(start, 4);
  std::string header = ReadBytes(path, kPreamble, header_bytes);
  std::erase(header, ' ');
  const auto says = [&](const std::string& words) { return header.find(words) != std::string::npos; };
  const std::string lengths = ShapeText(shape);
  if (!says("'shape':(" + lengths.substr(1, lengths.size() - 2) + ")"))
    RefuseTensors(path, Cat("does not fit this model, which needs the shape ", lengths));
  if (!says("'fortran_order':False")) RefuseTensors(path, "is in Fortran order; save it in C order");
  for (const auto& [code, type] : {std::pair{"<f2", "F16"}, {"<f4", "F32"}, {"<f8", "F64"}}) {
    if (says(Cat("'descr':'", code, "'"))) return ReadFloats(path, kPreamble + header_bytes, Elements(shape), type);
  }
  RefuseTensors(path, "does not hold little-endian floats");
}

}  // namespace kvsift
