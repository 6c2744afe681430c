# A project that uses Lockstep: installed, or from the sources at LOCKSTEP_SOURCE.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(LOCKSTEP_SOURCE)
  add_subdirectory(${LOCKSTEP_SOURCE} lockstep)
else()
  find_package(lockstep 0.1 CONFIG REQUIRED)
endif()

add_library(consumer_code OBJECT main.cpp)
set_target_properties(consumer_code PROPERTIES OPTIMIZE_DEPENDENCIES ON)
target_link_libraries(consumer_code PUBLIC lockstep::backend)

add_executable(consumer)
target_link_libraries(consumer PRIVATE consumer_code)
