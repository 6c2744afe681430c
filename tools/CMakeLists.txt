find_package(CLI11 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# An object library, because the linker would drop a self-registering file from an archive.
# A program must name it directly.
lockstep_sources(sources io/*.cpp)
add_library(lockstep_io OBJECT ${sources})
target_include_directories(lockstep_io SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(lockstep_io PUBLIC lockstep_backend nlohmann_json::nlohmann_json)

lockstep_sources(sources cli/*.cpp bench/*.cpp debug/*.cpp)
add_executable(lockstep ${sources})
target_compile_definitions(lockstep PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
target_link_libraries(lockstep PRIVATE lockstep_io lockstep_properties CLI11::CLI11)

option(LOCKSTEP_FUZZ "Link the fuzzers, which needs Clang" OFF)
if(LOCKSTEP_TESTS)
  add_subdirectory(fuzz)
endif()
