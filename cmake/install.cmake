include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

option(KVSIFT_BUNDLE "Install copies of the libraries that are not the system's" ON)
find_program(KVSIFT_PATCHELF patchelf)

# Takes a folder for the libraries, one for the licences, and the installed files that need the libraries.
function(bundle_libraries libraries licences)
  install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${licences}/kvsift)
  install(CODE "set(PREFIXES [[${CMAKE_PREFIX_PATH}]])
                set(LLAMA_SOURCE [[${LLAMA_SOURCE}]])
                set(LLAMA_BUILD [[${KVSIFT_LLAMA}]])
                include([[${PROJECT_SOURCE_DIR}/cmake/licences.cmake]])
                install_licences_of_sources(\"\${CMAKE_INSTALL_PREFIX}/${licences}\")")
  # An application shares its libstdc++ with the library, but Python shares none with a module.
  if(SKBUILD)
    set(own_runtime ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/own_cxx_runtime.py)
  endif()
  if(KVSIFT_BUNDLE)
    install(CODE "set(PATCHELF [[${KVSIFT_PATCHELF}]])
                  set(BACKENDS [[${LLAMA_BACKENDS}]])
                  set(OWN_RUNTIME [[${own_runtime}]])
                  include([[${PROJECT_SOURCE_DIR}/cmake/bundle$<$<PLATFORM_ID:Darwin>:_macos>.cmake]])
                  set(arguments [[${ARGV}]])
                  bundle(\${arguments})")
  endif()
endfunction()

# Where an installed target finds the bundle on a Mac. On Linux, bundle.cmake writes that.
function(look_for_bundle target folder)
  if(APPLE AND KVSIFT_BUNDLE)
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "@loader_path/${folder};${CMAKE_INSTALL_RPATH}")
  endif()
endfunction()

if(SKBUILD)
  return()
endif()

# Shared, so that an application needs none of kvsift's dependencies to link it.
add_library(kvsift_shared SHARED $<TARGET_OBJECTS:kvsift> $<TARGET_OBJECTS:kvsift_untuned>)
target_link_libraries(kvsift_shared PRIVATE ${dependencies})
target_compile_features(kvsift_shared INTERFACE cxx_std_20)
target_include_directories(kvsift_shared INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
if(APPLE)
  target_link_options(kvsift_shared PRIVATE LINKER:-exported_symbols_list,${PROJECT_SOURCE_DIR}/cmake/exports.txt)
else()
  target_link_options(kvsift_shared PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
endif()
look_for_bundle(kvsift_shared kvsift)
look_for_bundle(kvsift_cli ../${CMAKE_INSTALL_LIBDIR}/kvsift)
set_target_properties(kvsift_shared PROPERTIES OUTPUT_NAME kvsift EXPORT_NAME kvsift LINKER_LANGUAGE CXX
                                               VERSION ${PROJECT_VERSION}
                                               SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kvsift)
write_basic_package_version_file(kvsiftConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS kvsift_cli)
install(TARGETS kvsift_shared EXPORT kvsiftConfig)
install(DIRECTORY include/kvsift TYPE INCLUDE)
install(EXPORT kvsiftConfig NAMESPACE kvsift:: DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/kvsiftConfigVersion.cmake DESTINATION ${package_folder})
install(FILES LICENSE TYPE DOC)
bundle_libraries(${CMAKE_INSTALL_LIBDIR}/kvsift ${CMAKE_INSTALL_DOCDIR}/licences ${CMAKE_INSTALL_BINDIR}/kvsift
                 ${CMAKE_INSTALL_LIBDIR}/$<TARGET_FILE_NAME:kvsift_shared>)

set(completion ${PROJECT_BINARY_DIR}/completion/kvsift)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/completion)
add_custom_command(OUTPUT ${completion} ${completion}.fish DEPENDS kvsift_cli
                   COMMAND kvsift_cli completion bash > ${completion}
                   COMMAND kvsift_cli completion fish > ${completion}.fish)
add_custom_target(kvsift_installable ALL DEPENDS ${completion} kvsift_shared)
install(FILES ${completion} DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES ${completion}.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
