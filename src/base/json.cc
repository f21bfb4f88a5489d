#include "base/json.h"

namespace kvsift {
namespace {

/// Looks only at nesting. The parser's own callback takes time quadratic in the objects of a list.
class DepthCheck final : public Json::json_sax_t {
 public:
  explicit DepthCheck(int depth) : room_(depth) {}

  bool start_object(size_t /*size*/) override { return Enter(); }
  bool start_array(size_t /*size*/) override { return Enter(); }
  bool end_object() override { return Leave(); }
  bool end_array() override { return Leave(); }
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool key(string_t& /*name*/) override { return true; }
  bool parse_error(size_t /*byte*/, const std::string& /*token*/, const Json::exception& /*error*/) override {
    return false;
  }

 private:
  bool Enter() {
    if (--room_ < 0) throw JsonTooDeep();
    return true;
  }
  bool Leave() { return ++room_ > 0; }

  int room_;
};

}  // namespace

Json ParseJson(std::string_view text, int depth) {
  DepthCheck check(depth);
  Json::sax_parse(text, &check);
  return Json::parse(text);
}

std::string DumpJson(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace kvsift
