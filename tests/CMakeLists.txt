find_package(Catch2 REQUIRED)

lockstep_sources(sources *.cpp)
add_executable(lockstep_tests ${sources})
add_dependencies(lockstep_tests lockstep)
target_link_libraries(lockstep_tests PRIVATE lockstep_io lockstep_properties Catch2::Catch2)
set_source_files_properties(support/files.cpp PROPERTIES
  COMPILE_DEFINITIONS LOCKSTEP_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# Test bodies are slow to optimise, and spend their time in the libraries.
target_compile_options(lockstep_tests PRIVATE -O0)

# Each test case is a ctest test. One that is tagged [gpu] exits with 77 where there is no GPU.
list(APPEND CMAKE_MODULE_PATH ${Catch2_DIR})
include(Catch)
catch_discover_tests(lockstep_tests PROPERTIES SKIP_RETURN_CODE 77)
