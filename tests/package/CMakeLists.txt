# A project that uses weir. check.sh builds a copy of it outside the checkout.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

if(WEIR_URL)
  include(FetchContent)
  FetchContent_Declare(weir GIT_REPOSITORY ${WEIR_URL} GIT_TAG ${WEIR_COMMIT})
  FetchContent_MakeAvailable(weir)
else()
  find_package(weir 0.1 REQUIRED)
endif()

add_executable(consumer consumer.cpp)
target_compile_options(consumer PRIVATE -Wall -Wextra -Werror)
target_link_libraries(consumer PRIVATE weir::weir)
