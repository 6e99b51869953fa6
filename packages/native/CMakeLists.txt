cmake_minimum_required(VERSION 3.18...3.31)
project(graphlift_native LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

# Both extensions read CPython's private structures, so an unknown layout must not be built.
if(Python_INTERPRETER_ID MATCHES "PyPy|IronPython"
   OR Python_VERSION VERSION_LESS 3.11
   OR Python_VERSION VERSION_GREATER_EQUAL 3.16)
  message(FATAL_ERROR "graphlift supports CPython 3.11 to 3.15, not "
                      "${Python_INTERPRETER_ID} ${Python_VERSION}.")
endif()
if(Python_SOABI MATCHES "^cp(ython-)?[0-9]+t")
  message(FATAL_ERROR "graphlift does not support free-threaded builds of CPython. "
                      "Use a build that has the global interpreter lock.")
endif()

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

option(GRAPHLIFT_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
if(GRAPHLIFT_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O0 -g1 -DNDEBUG -D_GLIBCXX_ASSERTIONS")
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
  set(symbols NOSTRIP)
endif()

find_package(nanobind CONFIG REQUIRED)

# Every source file in cpp/NAME goes into the extension module _NAME.
foreach(name program runtime)
  file(GLOB sources CONFIGURE_DEPENDS cpp/${name}/*.cpp)
  if(sources)
    nanobind_add_module(_${name} NOMINSIZE ${symbols} NB_DOMAIN graphlift ${sources})
    target_include_directories(_${name} PRIVATE cpp)
    target_link_libraries(_${name} PRIVATE ${CMAKE_DL_LIBS})
    if(NOT MSVC)
      target_compile_options(_${name} PRIVATE -Wall -fno-strict-aliasing)
    endif()
    if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
      target_sources(_${name} PRIVATE cpp/daemons.cpp)
      target_link_options(_${name} PRIVATE LINKER:--wrap=__gxx_personality_v0)
    endif()
    install(TARGETS _${name} LIBRARY DESTINATION graphlift_native)
  endif()
endforeach()
