lockstep_sources(sources *.cpp)
add_library(lockstep_backend STATIC ${sources})
target_link_libraries(lockstep_backend PUBLIC lockstep_reference lockstep_gpu)
