find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

lockstep_sources(sources bindings/*.cpp)
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE lockstep_io $<$<BOOL:${LOCKSTEP_CUDA}>:CUDA::cudart_static>)
target_compile_definitions(_core PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
# The static CUDA runtime must stay apart from PyTorch's.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)

if(SKBUILD)
  # The wheel carries the shared libraries that a bare machine lacks.
  set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  set_target_properties(lockstep PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
  install(TARGETS _core lockstep RUNTIME_DEPENDENCY_SET bundled
    LIBRARY DESTINATION lockstep_attn COMPONENT python
    RUNTIME DESTINATION lockstep_attn/bin COMPONENT python)
  install(RUNTIME_DEPENDENCY_SET bundled DESTINATION lockstep_attn/lib COMPONENT python
    PRE_INCLUDE_REGEXES "^lib(fmt|gomp|hwy|omp)" PRE_EXCLUDE_REGEXES ".*")
  install(FILES lockstep_command.py DESTINATION . COMPONENT python)
else()
  # For development, PYTHONPATH=build/python imports the sources in place.
  set(package ${PROJECT_BINARY_DIR}/python/lockstep_attn)
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package})
  file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/lockstep_command.py ${package}/../lockstep_command.py SYMBOLIC)
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/lockstep_attn lockstep_attn/*)
  foreach(entry IN LISTS entries)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/lockstep_attn/${entry} ${package}/${entry} SYMBOLIC)
  endforeach()
endif()
