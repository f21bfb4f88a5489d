find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# The package as it will be installed, made of links, so that it can be imported from the build.
set(site ${PROJECT_BINARY_DIR}/site)
file(MAKE_DIRECTORY ${site}/kvsift/bin)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} kvsift/*.py kvsift/py.typed)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${site}/${module} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/kvsift ${site}/kvsift/bin/kvsift SYMBOLIC)

file(GLOB sources CONFIGURE_DEPENDS native/*.cc)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_native PRIVATE kvsift::kvsift)
if(APPLE)
  target_link_options(_native PRIVATE LINKER:-exported_symbol,_PyInit__native)
else()
  target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
endif()
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${site}/kvsift)
set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)
target_compile_options(nanobind-static PRIVATE -Wno-shadow)
unite_by_folder(_native ${CMAKE_CURRENT_SOURCE_DIR})

set(stubs ${site}/kvsift/_native.pyi ${site}/kvsift/presses.pyi)
set(python ${CMAKE_COMMAND} -E env --modify PYTHONPATH=path_list_prepend:${site} ${Python_EXECUTABLE})
add_custom_command(
  OUTPUT ${stubs}
  COMMAND ${python} -P ${CMAKE_CURRENT_SOURCE_DIR}/write_stubs.py
  DEPENDS _native write_stubs.py kvsift/_press.py VERBATIM)
add_custom_target(kvsift_python ALL DEPENDS ${stubs} kvsift_cli)

if(SKBUILD)
  look_for_bundle(_native lib)
  look_for_bundle(kvsift_cli ../lib)
  install(TARGETS _native DESTINATION kvsift)
  install(TARGETS kvsift_cli DESTINATION kvsift/bin)
  install(FILES ${stubs} DESTINATION kvsift)
  file(GLOB_RECURSE nanobind_licence ${NB_DIR}/../nanobind-*.dist-info/LICENSE*)
  install(FILES ${nanobind_licence} DESTINATION kvsift/licences/nanobind)
  include(${PROJECT_SOURCE_DIR}/cmake/licences.cmake)
  licence_in_source(${NB_DIR}/ext/robin_map/include/tsl/robin_map.h "MIT License" robin_map_licence)
  file(WRITE ${PROJECT_BINARY_DIR}/robin-map/LICENSE "${robin_map_licence}")
  install(DIRECTORY ${PROJECT_BINARY_DIR}/robin-map DESTINATION kvsift/licences)
  bundle_libraries(kvsift/lib kvsift/licences kvsift/$<TARGET_FILE_NAME:_native> kvsift/bin/kvsift)
endif()
