#pragma once
#include <cstddef>
#include <map>
#include <string>
#include <vector>

namespace kvsift {

using TensorShape = std::vector<size_t>;

/// Whether a path is that of a folder, or ends in ".safetensors".
bool NamesTensorFile(const std::string& path);

/// A safetensors file of floats. Every member throws InputError if it is damaged or lacks what is asked for.
class TensorFile {
 public:
  /// A folder stands for its "model.safetensors".
  explicit TensorFile(const std::string& path);

  std::vector<std::string> Names() const;
  bool Has(const std::string& name) const { return tensors_.contains(name); }
  size_t Length(const std::string& name, size_t dimension) const;
  /// The values, all finite, of a tensor that must have this shape.
  std::vector<float> Read(const std::string& name, const TensorShape& shape) const;
  /// Catches a file for a model with more layers.
  void RequireNoneStartWith(const std::string& prefix) const;

 private:
  struct Place {
    std::string type;
    TensorShape shape;
    size_t begin;
    size_t end;
  };

  const Place& Find(const std::string& name) const;

  std::string path_;
  size_t data_offset_ = 0;
  std::map<std::string, Place> tensors_;
};

struct NamedTensor {
  std::string name;
  TensorShape shape;
  std::vector<float> values;
};

/// The bytes of a safetensors file.
std::string SerializeTensors(const std::vector<NamedTensor>& tensors);

/// The values, all finite, of a .npy file that must have this shape. Throws InputError.
std::vector<float> ReadNumPyArray(const std::string& path, const TensorShape& shape);

}  // namespace kvsift
