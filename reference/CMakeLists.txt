find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(hwy REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

lockstep_sources(sources *.cpp)
add_library(lockstep_reference STATIC ${sources})
target_link_libraries(lockstep_reference
  PUBLIC lockstep_metadata
  PRIVATE Eigen3::Eigen hwy::hwy OpenMP::OpenMP_CXX)
# Lets loops with a choice in them be vectorised. It changes no result.
target_compile_options(lockstep_reference PRIVATE -fno-trapping-math)
