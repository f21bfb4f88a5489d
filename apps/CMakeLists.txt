find_package(CLI11 2.5 REQUIRED)
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)
find_path(EDIT_INCLUDE_DIR editline/readline.h REQUIRED)
find_library(EDIT_LIBRARY edit REQUIRED)

foreach(name index.html page.css page.js markdown.js api.js chats.js clipboard.js dom.js settings.js store.js turn.js)
  file(READ server/page/${name} page_${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS server/page/${name})
endforeach()
configure_file(server/page_files.h.in page_files.h @ONLY)

# A library, so that the fuzzer can call the routes.
file(GLOB sources CONFIGURE_DEPENDS common/*.cc server/*.cc)
add_library(kvsift_server STATIC ${sources})
target_include_directories(kvsift_server PUBLIC . PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(kvsift_server SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})
target_link_libraries(kvsift_server PUBLIC kvsift::kvsift nlohmann_json::nlohmann_json OpenSSL::Crypto Threads::Threads)
target_compile_definitions(kvsift_server PUBLIC KVSIFT_VERSION="${PROJECT_VERSION}")

file(GLOB sources CONFIGURE_DEPENDS cli/*.cc)
add_executable(kvsift_cli ${sources})
target_include_directories(kvsift_cli SYSTEM PRIVATE ${EDIT_INCLUDE_DIR})
target_link_libraries(kvsift_cli PRIVATE kvsift_server CLI11::CLI11 ${EDIT_LIBRARY})

foreach(target kvsift_server kvsift_cli)
  unite_by_folder(${target} ${CMAKE_CURRENT_SOURCE_DIR})
  # The time goes in the library, and these compile twice as fast untuned.
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()
set_source_files_properties(cli/arguments.cc server/listener.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# It runs once, for milliseconds.
set_source_files_properties(cli/arguments.cc PROPERTIES COMPILE_OPTIONS -O0)
set_target_properties(kvsift_cli PROPERTIES OUTPUT_NAME kvsift RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
