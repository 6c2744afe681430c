find_package(rapidcheck REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# An object library, because the linker would drop a self-registering file from an archive.
# A program must name it, and lockstep_io, directly.
lockstep_sources(sources *.cpp)
add_library(lockstep_properties OBJECT ${sources})
target_link_libraries(lockstep_properties PUBLIC lockstep_io rapidcheck OpenMP::OpenMP_CXX)

# Known answers are built in, so that `lockstep check` has them wherever it is installed. Each file becomes
# NAME.inc, which holds a string literal.
foreach(path ${PROJECT_SOURCE_DIR}/golden/manifest.json ${CMAKE_CURRENT_SOURCE_DIR}/metadata/data/sglang.jsonl)
  file(READ ${path} text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  cmake_path(GET path FILENAME name)
  file(CONFIGURE OUTPUT ${name}.inc CONTENT "R\"json(@text@)json\"\n" @ONLY)
endforeach()
target_include_directories(lockstep_properties PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
