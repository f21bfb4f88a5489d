#pragma once
#include <string>
#include <vector>

namespace kvsift {

struct ParameterInfo {
  std::string name;
  std::string summary;
  std::string accepts;        ///< For example "a whole number from 1 to 4096".
  std::string default_value;  ///< As written in an expression. Empty if the parameter is required.
  std::string kvpress_value;  ///< The default under Compat::kKvpress.
};

struct MethodInfo {
  std::string name;
  std::string summary;
  std::string arxiv;  ///< The paper's identifier, if it has one.
  std::vector<ParameterInfo> parameters;
  std::string class_name;        ///< As kvpress spells it, such as "SnapKVPress"; a registered scorer's own name.
  std::string calibration = {};  ///< ".json" or ".safetensors", if it reads such a file of Calibrate's.
};

/// Every method that an expression can name, with registered scorers last.
std::vector<MethodInfo> ListMethods();

/// The expression that is used where none is given; the same for an endless text; and one that shows how they
/// are written.
std::string DefaultMethod();
std::string DefaultEvictingMethod();
std::string ExampleMethod();

}  // namespace kvsift
