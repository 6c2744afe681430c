// What every test file includes. It works with Catch2 2 and 3.
//
// A test case that needs a GPU has the tag [gpu]. Without a GPU it is reported as skipped.
#pragma once

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <functional>
#include <string>

#include "metadata/tensor.h"

/// Two test cases from one body, which sees `device`: "NAME (cpu)", and "NAME (cuda)" with the tag [gpu].
#define DEVICE_TEST_CASE(name, tags) \
  LOCKSTEP_DEVICE_TEST_CASE(name, tags, INTERNAL_CATCH_UNIQUE_NAME(on_device))
#define LOCKSTEP_DEVICE_TEST_CASE(name, tags, body)                           \
  static void body(::lockstep::Device device);                                \
  TEST_CASE(name " (cpu)", tags) { body(::lockstep::Device::cpu); }           \
  TEST_CASE(name " (cuda)", tags "[gpu]") { body(::lockstep::Device::cuda); } \
  static void body(::lockstep::Device device)

namespace lockstep::test {

/// Checks that `text` holds `part`.
void check_contains(const std::string& text, const std::string& part);

/// Checks that `action` throws InputError with a message that holds `part`.
void check_refused(const std::function<void()>& action, const std::string& part);

}  // namespace lockstep::test
