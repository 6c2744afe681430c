find_package(fmt REQUIRED)

lockstep_sources(sources *.cpp)
add_library(lockstep_metadata STATIC ${sources})
target_include_directories(lockstep_metadata PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_link_libraries(lockstep_metadata PUBLIC fmt::fmt)
target_compile_features(lockstep_metadata PUBLIC cxx_std_20)
