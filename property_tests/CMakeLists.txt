find_package(rapidcheck REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# An object library, because the linker would drop a self-registering file from an archive.
# A program must name it, and lockstep_io, directly.
lockstep_sources(sources *.cpp)
add_library(lockstep_properties OBJECT ${sources})
target_link_libraries(lockstep_properties PUBLIC lockstep_io rapidcheck OpenMP::OpenMP_CXX)
