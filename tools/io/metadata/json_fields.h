// A transform's fields as JSON, and back.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "metadata/transform/fields.h"

namespace lockstep::io {

using Json = nlohmann::ordered_json;

struct JsonFields {
  Fields fields;
  /// Why a value is no field. That is an error only if something asks for it: see `explain`.
  std::map<std::string, std::string> problems;

  /// Adds an object's members. Those of a member object get its name and a dot before theirs.
  void add(const Json& object, const std::string& prefix = "");
  /// Runs `action`. If that refuses a field which has a problem, the problem is the message.
  void explain(const std::function<void()>& action) const;
};

/// The members of a case's "in" or of one replay, with those of "config" and "batch" among them.
JsonFields input_fields(const Json& in);

/// Nested lists, or a number for a tensor with no axes. An absent tensor is null.
Json to_json(const Tensor& tensor);

/// An integer, true or false, or a number with no fraction.
std::optional<int64_t> integer_of(const Json& value);

}  // namespace lockstep::io
