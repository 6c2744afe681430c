// `lockstep audit`.
#include "reference/audit/audit.h"

#include "backend/transforms.h"
#include "metadata/error.h"
#include "tools/cli/command.h"
#include "tools/io/metadata/transform_case.h"

namespace lockstep::cli {
namespace {

/// Refuses an invalid batch, which has no right keys.
void check_batch(const std::string& op, Fields batch) {
  // Any chunk has a meaning, even one that is no multiple of the page.
  const int64_t chunk = integer_field(batch, "attention_chunk_size", 1);
  require(chunk >= 1, "attention_chunk_size is {}; it must be at least 1", chunk);
  batch.erase("attention_chunk_size");
  // The number of splits changes no key.
  for (const char* name : {"num_head", "num_kv_head", "max_kv_splits", "device_core_count"}) batch[name] = 1;
  allocate_outputs(op, batch, Device::cpu);
  check_transform(op, batch);
}

/// out_cache_loc is the engine's work too. If it breaks the branches' layout, req_to_token is the truth.
Fields valid_batch(const std::string& op, Fields batch) {
  const bool drafts = integer_field(batch, "is_draft_decode", 0) != 0;
  require(!drafts || find_field(batch, "speculative_step_id") != nullptr,
          "speculative_step_id is missing; each case audits one draft step");
  try {
    check_batch(op, batch);
  } catch (const InputError& error) {
    if (!std::string_view(error.what()).starts_with("out_cache_loc[")) throw;
    batch.erase("out_cache_loc");
    check_batch(op, batch);
  }
  return batch;
}

class Audit : public Command {
 public:
  std::vector<Option> options() override {
    return {{"FILE", R"(Files whose lines hold a batch as "in" and an engine's metadata as "out")", &paths_,
             true},
            {"--limit", "The most findings to list", &limit_}};
  }

  Exit run(const Context& context) override {
    require(limit_ >= 0, "--limit is {}; it must not be negative", limit_);
    for (const std::string& path : paths_) {
      io::for_each_case(path, [&](const io::TransformCase& one, const std::string& place) {
        require(one.has_out(), "\"out\" is missing; it must hold the metadata that the engine built");
        const int64_t known = wrong_queries_ + wrong_fields_;
        if (one.op() == "fa_metadata" || one.op() == "triton_metadata") {
          audit_keys(one, place);
        } else {
          audit_arrays(one, place);
        }
        ++cases_;
        wrong_cases_ += wrong_queries_ + wrong_fields_ > known ? 1 : 0;
      });
    }
    io::Report report{{{"cases", cases_},
                       {"wrong_cases", wrong_cases_},
                       {"queries", checked_},
                       {"wrong_queries", wrong_queries_},
                       {"wrong_arrays", wrong_fields_}}};
    for (const io::Table& table : {queries_, arrays_}) {
      if (!table.rows.empty()) report.tables.push_back(table);
    }
    Context{Device::cpu, context.json}.print(report);
    return wrong_cases_ > 0 ? Exit::found : Exit::ok;
  }

 private:
  void audit_keys(const io::TransformCase& one, const std::string& place) {
    const std::vector<io::JsonFields> batches = one.inputs();
    const std::vector<io::JsonFields> records = one.recorded();
    require(records.size() == batches.size(), "\"out\" has {} replays, but \"in\" has {}", records.size(),
            batches.size());
    const auto engine = one.op() == "fa_metadata" ? audit::Engine::flash : audit::Engine::triton;
    for (size_t i = 0; i < batches.size(); ++i) {
      Fields batch;
      batches[i].explain([&] { batch = valid_batch(one.op(), batches[i].fields); });
      records[i].explain([&] {
        add(audit::audit_metadata(engine, batch, records[i].fields, limit_ - std::ssize(queries_.rows)),
            one.is_replay() ? fmt::format("{} replay {}", place, i) : place);
      });
    }
  }

  void add(const audit::Audit& result, const std::string& place) {
    checked_ += result.checked;
    wrong_queries_ += result.wrong;
    for (const audit::Finding& finding : result.findings) {
      queries_.rows.push_back({place, name_of(finding.layer), int64_t{finding.query.request},
                               int64_t{finding.query.index}, audit::to_string(finding.seen),
                               audit::to_string(finding.expected), to_string(finding)});
    }
  }

  /// The other ops have no queries, and one right result.
  void audit_arrays(const io::TransformCase& one, const std::string& place) {
    for (const std::string& difference : one.run(Device::cpu).differences) {
      if (wrong_fields_++ < limit_) arrays_.rows.push_back({place, difference});
    }
  }

  std::vector<std::string> paths_;
  int64_t limit_ = 50;
  int64_t cases_ = 0, wrong_cases_ = 0, checked_ = 0, wrong_queries_ = 0, wrong_fields_ = 0;
  io::Table queries_{"findings", {"case", "layer", "request", "query", "sees", "should_see", "fault"}};
  io::Table arrays_{"arrays", {"case", "difference"}};
};

const Registered<CommandEntry> entry{
    {"audit", "Say which queries an engine's metadata leads to the wrong keys", make_command<Audit>}};

}  // namespace
}  // namespace lockstep::cli
