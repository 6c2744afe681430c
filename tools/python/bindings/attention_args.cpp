#include "tools/python/bindings/attention_args.h"

#include <nanobind/stl/optional.h>

#include <functional>
#include <vector>

#include "tools/python/bindings/scalars.h"

namespace lockstep::python {
namespace {

struct Keyword {
  const char* name;
  std::function<void(const Call&, nb::handle, AttentionArgs&)> set;
  std::function<nb::object(const AttentionArgs&)> get;
};

Keyword tensor_keyword(const AttentionTensor& field) {
  const bool is_cache = field.member == &AttentionArgs::k_cache || field.member == &AttentionArgs::v_cache;
  return {field.name,
          [=](const Call& call, nb::handle value, AttentionArgs& args) {
            args.*field.member = is_cache ? call.tensor(value, field.name) : call.rows(value, field.name);
          },
          [field](const AttentionArgs& args) { return to_torch(args.*field.member); }};
}

template <class T, class Member>
Keyword scalar_keyword(const char* name, Member AttentionArgs::* member) {
  return {
      name,
      [=](const Call&, nb::handle value, AttentionArgs& args) { args.*member = scalar_from<T>(value, name); },
      [=](const AttentionArgs& args) { return nb::cast(args.*member); }};
}

void set_window(const Call& /*call*/, nb::handle value, AttentionArgs& args) {
  if (!(nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value)) || nb::len(value) != 2) {
    refuse("window_size is {}; it must be a pair (left, right)", nb::repr(value).c_str());
  }
  const auto side = [&](int index) {
    const nb::object radius = value[index];
    return radius.is_none() ? -1 : scalar_from<int64_t>(radius, "window_size");
  };
  args.window_left = side(0);
  args.window_right = side(1);
}

constexpr std::array kKeyParts{"all", "listed", "tail"};

void set_key_part(const Call& /*call*/, nb::handle value, AttentionArgs& args) {
  const nb::str text(value);
  const auto* found = std::ranges::find(kKeyParts, std::string_view(text.c_str()));
  require(found != kKeyParts.end(), "key_part is '{}'; it must be 'all', 'listed' or 'tail'", text.c_str());
  args.key_part = static_cast<KeyPart>(found - kKeyParts.begin());
}

struct Keywords {
  std::vector<Keyword> all{
      scalar_keyword<double>("softmax_scale", &AttentionArgs::softmax_scale),
      scalar_keyword<bool>("causal", &AttentionArgs::causal),
      scalar_keyword<int64_t>("attention_chunk", &AttentionArgs::attention_chunk),
      scalar_keyword<double>("softcap", &AttentionArgs::softcap),
      scalar_keyword<int64_t>("xai_temperature_len", &AttentionArgs::xai_temperature_len),
      scalar_keyword<int64_t>("num_splits", &AttentionArgs::num_splits),
      scalar_keyword<int64_t>("max_seqlen_q", &AttentionArgs::max_seqlen_q),
      {"window_size", set_window,
       [](const AttentionArgs& args) { return nb::make_tuple(args.window_left, args.window_right); }},
      {"key_part", set_key_part,
       [](const AttentionArgs& args) { return nb::str(kKeyParts[static_cast<int>(args.key_part)]); }}};
  nb::dict index_by_name;

  Keywords() {
    for (const AttentionTensor& field : kAttentionTensors) all.push_back(tensor_keyword(field));
    for (size_t i = 0; i < all.size(); ++i) index_by_name[all[i].name] = i;
  }

  static const Keywords& get() {
    static const auto* const keywords = new Keywords;
    return *keywords;
  }
};

}  // namespace

AttentionArgs attention_args_from(const Call& call, const nb::tuple& names, const nb::tuple& values) {
  const Keywords& known = Keywords::get();
  AttentionArgs args;
  args.q = call.leader_rows();
  const auto count = static_cast<Py_ssize_t>(std::min(names.size(), values.size()));
  for (Py_ssize_t i = 0; i < count; ++i) {
    const nb::handle value = PyTuple_GetItem(values.ptr(), i);
    if (value.is_none()) continue;
    const nb::handle name = PyTuple_GetItem(names.ptr(), i);
    const nb::handle index = PyDict_GetItem(known.index_by_name.ptr(), name.ptr());
    if (!index) refuse("{} is not an argument of attention", nb::str(name).c_str());
    known.all[nb::cast<size_t>(index)].set(call, value, args);
  }
  return args;
}

nb::dict to_keywords(const AttentionArgs& host) {
  nb::dict keywords;
  for (const Keyword& keyword : Keywords::get().all) {
    const nb::object value = keyword.get(host);
    const nb::object standard = keyword.get({});
    if (standard.is_none() ? !value.is_none() : value.not_equal(standard)) keywords[keyword.name] = value;
  }
  return keywords;
}

}  // namespace lockstep::python
