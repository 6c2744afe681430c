find_package(rapidcheck REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# An object library, because the linker would drop a self-registering file from an archive.
# A program must name it, and lockstep_io, directly.
lockstep_sources(sources *.cpp)
add_library(lockstep_properties OBJECT ${sources})
target_link_libraries(lockstep_properties PUBLIC lockstep_io rapidcheck OpenMP::OpenMP_CXX)

# The manifest's checksums are built in, so that `lockstep check` has known answers wherever it is installed.
file(GLOB manifest CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/golden/manifest.json)
set(manifest_text "")
if(manifest)
  file(READ ${manifest} manifest_text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${manifest})
endif()
file(CONFIGURE OUTPUT golden_manifest.inc CONTENT "R\"json(@manifest_text@)json\"\n" @ONLY)
target_include_directories(lockstep_properties PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
