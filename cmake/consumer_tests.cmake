# Builds cmake/consumer as a separate project, in both of the ways that it can take Lockstep.
set(scratch ${PROJECT_BINARY_DIR}/consumer)

function(add_consumer_test name)
  add_test(NAME consumer/${name} COMMAND ${CMAKE_CTEST_COMMAND}
    --build-and-test ${PROJECT_SOURCE_DIR}/cmake/consumer ${scratch}/${name}
    --build-generator ${CMAKE_GENERATOR} ${ARGN})
endfunction()

set(same_toolchain -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} "-DCMAKE_CXX_FLAGS=${CMAKE_CXX_FLAGS}"
  "-DCMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH}")

add_test(NAME consumer/install
  COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${scratch}/prefix)
add_consumer_test(find_package --build-options ${same_toolchain} -Dlockstep_ROOT=${scratch}/prefix
  --test-command consumer)
set_tests_properties(consumer/install PROPERTIES FIXTURES_SETUP installed)
set_tests_properties(consumer/find_package PROPERTIES FIXTURES_REQUIRED installed)

# This one stops before linking, which would build the libraries a second time.
add_consumer_test(add_subdirectory --build-target consumer_code
  --build-options ${same_toolchain} -DLOCKSTEP_SOURCE=${PROJECT_SOURCE_DIR} -DLOCKSTEP_CUDA=${LOCKSTEP_CUDA})
