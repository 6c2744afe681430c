#include "tools/io/golden.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "gpu/runtime.h"
#include "reference/arithmetic.h"

namespace lockstep::io {
namespace {

namespace fs = std::filesystem;

constexpr const char* kExtension = ".safetensors";

std::string manifest_path(const std::string& directory) { return fs::path(directory) / "manifest.json"; }
std::string case_path(const std::string& directory, const std::string& name) {
  return fs::path(directory) / (name + kExtension);
}

/// Covers every tensor and every note but the checksum itself, whatever their order in the file.
std::string checksum_of(const TensorFile& file) {
  uint64_t hash = 0;
  const auto add = [&](std::string_view bytes) { hash = XXH64(bytes.data(), bytes.size(), hash); };
  for (const auto& [key, value] : file.metadata) {
    if (key != "checksum") add(fmt::format("{}={}", key, value));
  }
  for (const auto& [name, tensor] : file.tensors) {
    if (!tensor) continue;
    const Tensor packed = tensor.is_contiguous() ? tensor : tensor.clone();
    add(fmt::format("{} {} {}", name, name_of(tensor.dtype), to_string(tensor.shape)));
    add({packed.as<char>(), static_cast<size_t>(packed.bytes())});
  }
  return fmt::format("{:016x}", hash);
}

Cases cases_in(const std::string& directory) {
  Cases cases;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
    if (entry.path().extension() == kExtension) cases[entry.path().stem()] = read_safetensors(entry.path());
  }
  return cases;
}

void write_manifest(const std::string& directory, const Cases& cases) {
  nlohmann::json manifest{{"format_version", kFormatVersion}};
  for (const auto& [name, file] : cases) {
    for (const char* key : {"card", "checksum"}) manifest["cases"][name][key] = file.metadata.at(key);
  }
  write_file(manifest_path(directory), {manifest.dump(2), "\n"});
}

/// Everything is written aside first, so that a full disk or an interrupt leaves a directory that passes.
void write_recorded(const std::string& directory, const Cases& cases,
                    const std::vector<GoldenEntry>& entries) {
  const std::string aside = fs::path(directory) / "recording.partial";
  fs::remove_all(aside);
  fs::create_directories(aside);
  try {
    for (const GoldenEntry& entry : entries) {
      if (entry.recorded) write_safetensors(case_path(aside, entry.name), cases.at(entry.name));
    }
    write_manifest(aside, cases);
  } catch (const InputError&) {
    fs::remove_all(aside);
    throw;
  }
  for (const GoldenEntry& entry : entries) {
    if (entry.recorded) fs::rename(case_path(aside, entry.name), case_path(directory, entry.name));
  }
  fs::rename(manifest_path(aside), manifest_path(directory));
  fs::remove(aside);
}

bool is_current(const TensorFile& file) {
  CaseReader reader(file);
  return reader.has_scalar("checksum") && reader.integer("arithmetic_version") == kArithmeticVersion;
}

/// Adds the device's outputs, and the notes of a golden file.
void stamp(TensorFile& file, Device device, const std::string& card) {
  CaseReader reader(file);
  for (const auto& [output, tensor] : kind_of(reader).run(reader, device)) file.tensors[output] = tensor;
  file.metadata["format_version"] = std::to_string(kFormatVersion);
  file.metadata["arithmetic_version"] = std::to_string(kArithmeticVersion);
  file.metadata["card"] = card;
  file.metadata["checksum"] = checksum_of(file);
}

GoldenEntry compare(const std::string& name, const TensorFile& file, Device device) {
  CaseReader reader(file);
  const std::string stated = reader.text("checksum").value_or("missing");
  const std::string checksum = checksum_of(file);
  require(stated == checksum, "the file is corrupt: its checksum is {:.20}, but its contents give {}", stated,
          checksum);
  const Tensors recorded = stored_outputs(reader);
  const Tensors computed = kind_of(reader).run(reader, device);
  for (const auto& [output, tensor] : computed) require(recorded.contains(output), "{} is missing", output);
  GoldenEntry entry{name, reader.text("card").value_or(""), differences(reader, computed, recorded)};
  const int64_t version = reader.integer("arithmetic_version").value_or(0);
  if (!entry.differences.empty() && version != kArithmeticVersion) {
    entry.differences.push_back(
        fmt::format("its arithmetic_version is {}, and this release's is {}", version, kArithmeticVersion));
  }
  return entry;
}

GoldenEntry record(const std::string& name, TensorFile& file, Device device) {
  if (is_current(file)) return compare(name, file, device);
  stamp(file, device, device == Device::cuda ? gpu::device_info().name : "cpu");
  return {name, file.metadata["card"], {}, true};
}

template <class Step>
std::vector<GoldenEntry> for_each_case(const std::string& directory, Cases& cases, Step step, Device device,
                                       const std::function<void()>& on_case) {
  std::vector<GoldenEntry> entries;
  for (auto& [name, file] : cases) {
    try {
      entries.push_back(step(name, file, device));
    } catch (const InputError& error) {
      refuse("{}: {}", case_path(directory, name), error.what());
    }
    on_case();
  }
  return entries;
}

}  // namespace

Manifest parse_manifest(std::string_view text, const std::string& name) {
  require(text.size() <= kMaxHeaderBytes, "{} has {} bytes; the limit is {}", name, text.size(),
          kMaxHeaderBytes);
  try {
    const auto json = nlohmann::json::parse(text);
    const auto version = json.at("format_version").get<double>();
    require(version >= 1 && version <= kFormatVersion, "{}: format_version is {}; this release reads 1 to {}",
            name, version, kFormatVersion);
    Manifest manifest;
    for (const auto& [key, entry] : json.at("cases").items())
      manifest[key] = {entry.at("card").get<std::string>(), entry.at("checksum").get<std::string>()};
    require(!manifest.empty(), "{} lists no case", name);
    return manifest;
  } catch (const nlohmann::json::exception& error) {
    refuse("{} is not a manifest: {:.200}", name, error.what());
  }
}

bool reproduces(TensorFile inputs, const Listing& listing, Device device) {
  stamp(inputs, device, listing.card);
  return inputs.metadata["checksum"] == listing.checksum;
}

std::vector<GoldenEntry> diff_golden(const std::string& directory, Device device,
                                     const std::function<void()>& on_case) {
  const Manifest listed = parse_manifest(map_file(manifest_path(directory)).view, manifest_path(directory));
  Cases cases = cases_in(directory);
  for (const auto& [name, listing] : listed) {
    require(cases.contains(name), "{} is in the manifest, but is missing", case_path(directory, name));
    require(CaseReader(cases.at(name)).text("checksum") == listing.checksum,
            "{} is not the file that the manifest lists: its checksum is not {:.20}",
            case_path(directory, name), listing.checksum);
  }
  for (const auto& [name, file] : cases) {
    require(listed.contains(name), "{} is not in the manifest; `golden record` adds it",
            case_path(directory, name));
  }
  return for_each_case(directory, cases, compare, device, on_case);
}

std::vector<GoldenEntry> record_golden(const std::string& directory, Cases cases, Device device,
                                       const std::function<void()>& on_case) {
  Cases all = fs::exists(directory) ? cases_in(directory) : Cases{};
  for (auto& [name, file] : cases) {
    file.metadata.erase("checksum");  // A case that was recorded elsewhere is new to this directory.
    if (!all.contains(name) || !is_current(all.at(name))) all[name] = file;
  }
  require(!all.empty(), "there is no case to record");
  std::vector<GoldenEntry> entries = for_each_case(directory, all, record, device, on_case);
  if (std::ranges::any_of(entries, [](const GoldenEntry& entry) { return !entry.differences.empty(); })) {
    std::erase_if(entries, [](const GoldenEntry& entry) { return entry.recorded; });
    return entries;
  }
  write_recorded(directory, all, entries);
  return entries;
}

}  // namespace lockstep::io
