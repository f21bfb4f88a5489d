find_package(CLI11 2.5 REQUIRED)
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)
find_path(EDIT_INCLUDE_DIR editline/readline.h REQUIRED)
find_library(EDIT_LIBRARY edit REQUIRED)

foreach(name index.html page.css page.js markdown.js)
  file(READ server/page/${name} page_${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS server/page/${name})
endforeach()
configure_file(server/page_files.h.in page_files.h @ONLY)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_executable(kvsift_cli ${sources})
target_include_directories(kvsift_cli PRIVATE . ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(kvsift_cli SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR} ${EDIT_INCLUDE_DIR})
target_link_libraries(kvsift_cli PRIVATE kvsift::kvsift CLI11::CLI11 ${EDIT_LIBRARY} nlohmann_json::nlohmann_json
                                         OpenSSL::Crypto Threads::Threads)
target_compile_definitions(kvsift_cli PRIVATE KVSIFT_VERSION="${PROJECT_VERSION}")
unite_by_folder(kvsift_cli)
set_source_files_properties(cli/arguments.cc server/listener.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# The time goes in the library, and these compile twice as fast untuned.
target_compile_options(kvsift_cli PRIVATE $<$<CONFIG:Release>:-O1>)
set_target_properties(kvsift_cli PROPERTIES OUTPUT_NAME kvsift RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
